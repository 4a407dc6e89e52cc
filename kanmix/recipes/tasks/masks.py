"""Giving each pixel a class, with mmseg."""

import importlib
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from torch import Tensor

from ...checkpoints.settings import nested_dicts
from ...data.description import Description
from ...data.mask_files import MaskScheme
from ...data.mask_values import training_scheme
from ...exporting.graphs import Graph
from ...models.windows import ALIGNMENT
from ...openmmlab.config import add_import
from ..backbones import Backbone, Host, ViK
from ..parts import configured_metainfo
from ..plans.base import Plan, Request
from ..plans.masks import plan_masks
from .base import Metainfo
from .dense import DenseTask

_DICE_MODULE = "kanmix.openmmlab.dense.dice"


def _is_u_shaped(cfg: Config) -> bool:
    return cfg.model.get("type") == "UShapedSegmenter"


class Masks(DenseTask):
    name, exported_name, scope, extra = "masks", "segmentation", "mmseg", "seg"
    metrics = ("miou", "dice", "mdice")
    dataset, dataset_module = "MaskFolder", "kanmix.openmmlab.dense.mask_dataset"

    def plan(self, request: Request) -> Plan:
        return plan_masks(request)

    def take_backbone(self, cfg: Config, new: Backbone, old: Backbone) -> Backbone:
        """A U-shaped decoder takes every map that a backbone has."""
        if _is_u_shaped(cfg) and new.host:
            deepest = max(old.strides[-1] * (1 if old.host else 2), 8)
            planned = [stride for stride in (4, 8, 16, 32) if stride <= deepest]
            # A run's host has lost the stages that its own strides did not need.
            old = Host(dict(strides=new.host.settings.get("strides") or planned))
        elif _is_u_shaped(cfg) and isinstance(new, ViK):
            old = old.changed(arch=new.settings.get("arch"), out_indices=tuple(range(len(new.arch.dims))))
        return super().take_backbone(cfg, new, old)

    def fit_heads(self, cfg: Config, new: Backbone, old: Backbone) -> None:
        if not _is_u_shaped(cfg):  # which measures its backbone itself
            super().fit_heads(cfg, new, old)

    def training_labels(self, cfg: Config, description: Description) -> Metainfo:
        configured = configured_metainfo(cfg, "train_dataloader")
        offered = MaskScheme.from_metainfo(configured) if configured.get("classes") else None
        return training_scheme(description, offered).as_metainfo()

    def tested_labels(self, cfg: Config, classes: Sequence[str], saved: Metainfo) -> Metainfo:
        """The checkpoint's scheme. The config fills in what that lacks, if it has the same classes."""
        configured = configured_metainfo(cfg, "test_dataloader")
        if saved and list(configured.get("classes", ())) != list(classes):
            configured = {}
        return MaskScheme.from_metainfo({"classes": tuple(classes), **configured, **saved}).as_metainfo()

    def default_metric(self, cfg: Config) -> str | None:
        """With one class against a background, the background would carry a mean."""
        has_two_classes = any(
            head.get("num_classes") == 2 for head in nested_dicts(cfg.model.get("decode_head"))
        )
        is_usual = any(metric.get("type") == "IoUMetric" for metric in nested_dicts(cfg.get("val_evaluator")))
        return "dice" if has_two_classes and is_usual else None

    def _measuring(self, cfg: Config, name: str, metrics: list[Any]) -> list[Any]:
        add_import(cfg, _DICE_MODULE)
        importlib.import_module(_DICE_MODULE)
        others = [metric for metric in metrics if metric.get("type") not in ("IoUMetric", "DiceMetric")]
        own: Any = next((metric for metric in metrics if metric not in others), {})
        kinds = list(dict.fromkeys([*own.get("iou_metrics", ()), "mIoU", "mDice"]))
        return [*others, {**own, "type": "DiceMetric", "iou_metrics": kinds}]

    def _pad_to_divisor(self, preprocessor: Any) -> None:
        preprocessor["test_cfg"] = preprocessor.get("test_cfg") or dict(size_divisor=ALIGNMENT)
        if preprocessor.get("size"):
            preprocessor["size"] = tuple(side + -side % ALIGNMENT for side in preprocessor["size"])

    def facts(self, cfg: Config, metainfo: Metainfo) -> dict[str, Any]:
        return MaskScheme.from_metainfo({**metainfo, **super().facts(cfg, metainfo)}).as_metainfo()

    def _result(self, sample: Any) -> Tensor:
        return sample.pred_sem_seg.data[0]

    def graph(self, model: Any) -> Graph:
        from ...openmmlab.export.segmenter import SegmenterGraph  # it imports mmseg

        return SegmenterGraph(model)
