"""Classifying, with mmpretrain."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from ...data.description import Description
from ...errors import KanmixError, check_int
from ...exporting.graphs import Graph
from ...openmmlab.config import LOADERS
from ...openmmlab.export.classifier import ClassifierGraph
from ..backbones import Backbone, Host
from ..images import pipeline_for_host, scale_images
from ..parts import image_file_pipeline, source_dataset
from ..plans.base import Plan, Request
from ..plans.classes import plan_classes
from .base import Metainfo, Task

NO_CLASSES = (
    "This model gives features, and no classes. Export it, or give it a head with `kanmix train --init`."
)


class Classes(Task):
    name, exported_name, scope, is_dense = "classes", "classification", "mmpretrain", False
    metrics = ("top1", "f1", "balanced")

    def plan(self, request: Request) -> Plan:
        return plan_classes(request)

    def _complete_loader(self, cfg: Config, loader: str, description: Description, labels: Metainfo) -> None:
        dataset = source_dataset(cfg[loader])
        pipeline = image_file_pipeline(cfg, dataset.get("pipeline", []))
        self._decode_our_way(pipeline)
        dataset.update(type="ImageFolder", classes=list(labels["classes"]), pipeline=pipeline)

    def _decode_our_way(self, steps: list[Any]) -> None:
        for index, step in enumerate(steps):
            if not str(step["type"]).endswith("LoadImageFromFile"):
                continue
            if step.get("to_float32"):
                step["backend_args"] = dict(backend="kanmix")
            else:
                is_grey = step.get("color_type") == "grayscale"
                steps[index] = dict(type="LoadImage", channels="grey" if is_grey else "bgr")

    def _measuring(self, cfg: Config, name: str, metrics: list[Any]) -> list[Any]:
        needed: Any = dict(type="Accuracy", topk=(1,)) if name == "top1" else dict(type="SingleLabelMetric")
        if name == "top1" and any(metric.get("topk") == (1, 5) for metric in metrics):
            return metrics
        return [
            *(metric for metric in metrics if not str(metric.get("type")).endswith(needed["type"])),
            needed,
        ]

    def set_class_count(self, cfg: Config, count: int) -> None:
        if "num_classes" not in (cfg.model.get("head") or {}):
            raise KanmixError("The config's model.head has no num_classes to set to the number of classes.")
        cfg.model.head.num_classes = count
        for preprocessor in (cfg.get("data_preprocessor"), cfg.model.get("data_preprocessor")):
            if preprocessor and "num_classes" in preprocessor:
                preprocessor.num_classes = count
        for evaluator in (cfg.get("val_evaluator"), cfg.get("test_evaluator")):
            for metric in [
                cfg.model.head,
                *(evaluator if isinstance(evaluator, list) else [evaluator or {}]),
            ]:
                if isinstance(metric.get("topk"), list | tuple):
                    metric["topk"] = tuple(k for k in metric["topk"] if k <= count) or (1,)

    def fit_heads(self, cfg: Config, new: Backbone, old: Backbone) -> None:
        if "in_channels" not in (cfg.model.get("head") or {}):
            raise KanmixError(f"Another backbone needs a head with in_channels, and {cfg.filename} has none.")
        cfg.model.head.in_channels = new.widths[-1]
        if new.host:  # it pools its features itself
            cfg.model.neck = None

    def fit_images(self, cfg: Config, host: Host) -> None:
        for loader in filter(cfg.get, LOADERS):
            dataset = source_dataset(cfg[loader])
            dataset.pipeline = pipeline_for_host(dataset.pipeline, host, loader == "train_dataloader")

    def resize(self, cfg: Config, backbone: Backbone, size: Any) -> Backbone:
        resized = backbone.with_size(size)
        if not backbone.host:  # a host's own resizing follows its size
            scale_images(cfg, check_int("--size", size) / max(backbone.size))
        return resized

    def average_over_flips(self, cfg: Config) -> None:
        dataset = source_dataset(cfg.test_dataloader)
        *steps, pack = dataset.pipeline
        flips = [dict(type="RandomFlip", prob=1.0), dict(type="RandomFlip", prob=0.0)]
        both_ways = [*steps, dict(type="TestTimeAug", transforms=[flips, [pack]])]
        dataset.pipeline = cfg.get("tta_pipeline") or both_ways
        cfg.model = dict(**cfg.get("tta_model", dict(type="AverageClsScoreTTA")), module=cfg.model)

    def facts(self, cfg: Config, metainfo: Metainfo) -> dict[str, Any]:
        if not cfg.model.get("head"):
            raise KanmixError(NO_CLASSES)
        known = metainfo.get("classes")
        return dict(classes=class_names(known, cfg.model.head.get("num_classes") or len(known or ())))

    def predict(self, model: Any, items: Sequence[Any]) -> Any:
        images = model.data_preprocessor(dict(inputs=torch.stack([item["inputs"] for item in items])))
        return torch.stack([sample.pred_score for sample in model(images["inputs"], mode="predict")]).cpu()

    def graph(self, model: Any) -> Graph:
        return ClassifierGraph(model)

    def measured_part(self, model: Any) -> Callable[[Tensor], Any]:
        return model


def class_names(known: Sequence[object] | None, count: int) -> list[str]:
    """The labels' numbers, unless there is a name for each."""
    return [str(name) for name in (known if known and len(known) == count else range(count))]
