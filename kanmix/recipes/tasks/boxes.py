"""Finding objects, with mmdet."""

from typing import Any

from mmengine.config import Config
from torch import Tensor

from ...checkpoints.settings import nested_dicts
from ...data.description import Description
from ...data.splits import own_split
from ...errors import KanmixError
from ...exporting.graphs import Graph
from ...models.windows import ALIGNMENT
from ..backbones import Backbone
from ..parts import source_dataset
from ..plans.base import Plan, Request
from ..plans.boxes import plan_boxes
from .base import Metainfo
from .dense import DenseTask


def _learns_outlines(cfg: Config, loader: str) -> bool:
    return any(step.get("with_mask") for step in nested_dicts(cfg[loader]))


class Boxes(DenseTask):
    name, exported_name, scope, extra, metrics = "boxes", "detection", "mmdet", "det", ("ap50", "ap")
    dataset, dataset_module = "BoxFolder", "kanmix.openmmlab.dense.coco_dataset"

    def plan(self, request: Request) -> Plan:
        return plan_boxes(request)

    def _complete_loader(self, cfg: Config, loader: str, description: Description, labels: Metainfo) -> None:
        super()._complete_loader(cfg, loader, description, labels)
        dataset = source_dataset(cfg[loader])
        if _learns_outlines(cfg, loader):
            for sample in own_split(description, dataset.split, dataset.get("split_seed", 0)).samples:
                if not all(found.get("segmentation") for found in sample.objects or ()):
                    raise KanmixError(
                        f"An object in {description.tree.path(sample.file)} has no segmentation, and this model "
                        "learns masks. For boxes alone, use a RetinaNet config."
                    )
        if loader != "train_dataloader":
            self.score_from_dataset(cfg, loader)

    def score_from_dataset(self, cfg: Config, loader: str) -> None:
        key = loader.replace("dataloader", "evaluator")
        own = [
            part
            for part in nested_dicts(cfg.get(key))
            if part.get("type") in ("CocoMetric", "CocoFileMetric")
        ]
        kept = own[0] if own else dict(metric=["bbox", "segm"] if _learns_outlines(cfg, loader) else "bbox")
        cfg[key] = {**{name: kept[name] for name in kept if name != "ann_file"}, "type": "CocoFileMetric"}

    def _measuring(self, cfg: Config, name: str, metrics: list[Any]) -> list[Any]:
        if not any(str(metric.get("type")).startswith("Coco") for metric in metrics):
            raise KanmixError(
                f"{name} is measured by CocoMetric, and the evaluator of {cfg.filename} is another."
            )
        return metrics

    def fit_heads(self, cfg: Config, new: Backbone, old: Backbone) -> None:
        super().fit_heads(cfg, new, old)
        factor = new.strides[0] / old.strides[0]
        if factor != 1:  # the anchors keep their size in pixels
            anchors = cfg.model.bbox_head.anchor_generator
            anchors.strides = [round(factor * stride) for stride in anchors.strides]
            anchors.octave_base_scale /= factor

    def _pad_to_divisor(self, preprocessor: Any) -> None:
        preprocessor["pad_size_divisor"] = max(ALIGNMENT, preprocessor.get("pad_size_divisor", 1))

    def _result(self, sample: Any) -> list[Tensor]:
        found = sample.pred_instances
        return [found[key] for key in ("bboxes", "scores", "labels", "masks") if key in found]

    def graph(self, model: Any) -> Graph:
        from ...openmmlab.export.retinanet import RetinaNetGraph  # it imports mmdet

        return RetinaNetGraph(model)
