"""Finding the parts of a config, wherever OpenMMLab lets them stand."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

from ..errors import KanmixError, check_size
from ..openmmlab.building import in_scope


def require(cfg: Config, *keys: str) -> None:
    for key in keys:
        if not cfg.get(key):
            raise KanmixError(f"The config {cfg.filename} has no {key}.")


def source_dataset(loader: ConfigDict) -> ConfigDict:
    """The dataset inside wrappers such as RepeatDataset."""
    dataset = loader.dataset
    while "dataset" in dataset:
        dataset = dataset.dataset
    if "datasets" in dataset:
        raise KanmixError(
            f"The config reads several datasets through {dataset.type}; this needs a single one."
        )
    return dataset


def configured_metainfo(cfg: Config, loader: str) -> dict[str, Any]:
    """The metainfo that a loader's dataset would have, without reading its files."""
    if not cfg.get(loader):
        return {}
    dataset = source_dataset(cfg[loader])
    with in_scope(cfg), DATASETS.switch_scope_and_registry(None) as known:
        kind = known.get(dataset.type) if isinstance(dataset.type, str) else dataset.type
    if kind is None:
        return dict(dataset.get("metainfo") or {})
    default = inspect.signature(kind).parameters.get("reduce_zero_label")
    skips_zero = dataset.get("reduce_zero_label", default is not None and default.default is True)
    return {**kind.METAINFO, "reduce_zero_label": skips_zero, **(dataset.get("metainfo") or {})}


def named_classes(dataset: Mapping[str, Any]) -> list[str]:
    named = dataset.get("classes") or (dataset.get("metainfo") or {}).get("classes")
    return [str(name) for name in named] if isinstance(named, list | tuple) else []


def preprocessor_of(settings: Any) -> Any:
    """The data preprocessor, which stands in the model or beside it. Empty if there is none."""
    return (settings.get("model") or {}).get("data_preprocessor") or settings.get("data_preprocessor") or {}


def image_file_pipeline(cfg: Config, pipeline: Sequence[Mapping[str, Any]]) -> list[Any]:
    """The pipeline, starting from a file. One for images in memory, such as CIFAR's, gains the steps it lacks."""
    if any(str(step["type"]).split(".")[-1].startswith("LoadImage") for step in pipeline):
        return list(pipeline)
    backbone = cfg.model.get("backbone", {})
    order = "bgr" if preprocessor_of(cfg).get("to_rgb") else "rgb"
    steps: list[Any] = [
        dict(type="LoadImage", channels="grey" if backbone.get("in_channels") == 1 else order)
    ]
    if "img_size" in backbone and not any("Resize" in str(step["type"]) for step in pipeline):
        steps.append(dict(type="Resize", scale=check_size("img_size", backbone["img_size"])[::-1]))
    return [*steps, *pipeline]
