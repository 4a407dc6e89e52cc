"""Giving each pixel a class, with mmseg."""

from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from torch import Tensor

from ...data.description import Description
from ...data.mask_files import MaskScheme
from ...data.mask_values import training_scheme
from ...exporting.graphs import Graph
from ..parts import configured_metainfo
from .base import Metainfo
from .dense import DIVISOR, DenseTask


class Masks(DenseTask):
    name, exported_name, scope, metric, extra = "masks", "segmentation", "mmseg", "mIoU", "seg"
    dataset, dataset_module = "MaskFolder", "kanmix.openmmlab.dense.mask_dataset"
    vik_recipe, host_recipe = "fpn_vik-plus-tiny_masks", "fpn_convnext-atto_masks"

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

    def _pad_to_divisor(self, preprocessor: Any) -> None:
        preprocessor["test_cfg"] = preprocessor.get("test_cfg") or dict(size_divisor=DIVISOR)
        if preprocessor.get("size"):
            preprocessor["size"] = tuple(side + -side % DIVISOR for side in preprocessor["size"])

    def facts(self, cfg: Config, metainfo: Metainfo) -> dict[str, Any]:
        return MaskScheme.from_metainfo({**metainfo, **super().facts(cfg, metainfo)}).as_metainfo()

    def _result(self, sample: Any) -> Tensor:
        return sample.pred_sem_seg.data[0]

    def graph(self, model: Any) -> Graph:
        from ...openmmlab.export.segmenter import SegmenterGraph  # it imports mmseg

        return SegmenterGraph(model)
