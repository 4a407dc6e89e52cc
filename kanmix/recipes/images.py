"""The size of a config's images, and giving them to a pretrained host as it was trained to get them."""

import math
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config
from timm.data import resolve_data_config

from ..checkpoints.hosts import published_config
from ..checkpoints.settings import nested_dicts
from ..errors import KanmixError, check_size
from ..openmmlab.config import LOADERS
from .backbones import Host
from .parts import preprocessor_of


def tested_scale(cfg: Config) -> tuple[int, int]:
    for step in nested_dicts([cfg.get(key) for key in LOADERS[::-1]]):
        if step.get("type") and step.get("scale"):
            return check_size("scale", step["scale"])
    raise KanmixError(f"--size needs a step with a scale in the pipelines of {cfg.filename}.")


def scale_images(cfg: Config, factor: float) -> None:
    """Every size that the pipelines resize, crop or pad to."""
    tested_scale(cfg)  # with no resizing, only the crops would change
    steps = [step for step in nested_dicts([cfg.get(key) for key in LOADERS]) if step.get("type")]
    for part in {id(part): part for part in [*steps, preprocessor_of(cfg)]}.values():  # pipelines share steps
        for key in filter(part.get, ("scale", "crop_size", "size", "padding")):
            old = part[key]
            part[key] = round(old * factor) if isinstance(old, int) else tuple(round(s * factor) for s in old)


def _published_input(host: Host) -> dict[str, Any]:
    return resolve_data_config(pretrained_cfg=published_config(host.settings))


def _per_channel(values: Sequence[float], channels: int) -> Sequence[float]:
    return values if len(values) == channels else [sum(values) / len(values)] * channels


def normalise_for_host(cfg: Config, host: Host) -> None:
    published = _published_input(host)
    preprocessor = preprocessor_of(cfg) or cfg.setdefault("data_preprocessor", {})
    for key in ("mean", "std"):
        preprocessor[key] = [round(255 * value, 6) for value in _per_channel(published[key], host.channels)]


def _test_steps(published: dict[str, Any], height: int, width: int, channels: int) -> list[Any]:
    """What timm's `transforms_imagenet_eval` does, in OpenMMLab's own steps wherever they can."""
    mode, interpolation = published["crop_mode"], published["interpolation"]
    tall, wide = (math.floor(side / published["crop_pct"]) for side in (height, width))
    resize: dict[str, Any]
    if mode == "squash":
        resize = dict(type="Resize", scale=(wide, tall), backend="pillow")
    elif mode != "border" and tall == wide:
        resize = dict(type="ResizeEdge", scale=tall, edge="short", backend="pillow")
    else:
        resize = dict(type="ResizeToBox", scale=(tall, wide), fit="inside" if mode == "border" else "cover")
    crop: dict[str, Any] = dict(type="CenterCropOrPad", crop_size=(height, width))
    if mode == "border":
        colour = [round(255 * value) for value in _per_channel(published["mean"], channels)]
        crop["pad_val"] = colour[::-1]  # images are BGR until the preprocessor
    elif tall >= height and wide >= width:
        crop = dict(type="CenterCrop", crop_size=width if height == width else (width, height))
    return [{**resize, "interpolation": interpolation}, crop]


def pipeline_for_host(pipeline: list[Any], host: Host, for_training: bool) -> list[Any]:
    """A classifier's steps, with the host's resize and crop in place of their own."""
    published, (height, width) = _published_input(host), host.size
    how = dict(backend="pillow", interpolation=published["interpolation"])
    if for_training:
        own: Any = next((step for step in pipeline if step["type"] == "RandomResizedCrop"), {})
        steps = [{"crop_ratio_range": (0.35, 1.0), **own, **how}]
        steps[0].update(type="RandomResizedCrop", scale=(height, width))
    else:
        steps = _test_steps(published, height, width, host.channels)
    loading = [step for step in pipeline if "LoadImage" in str(step["type"])]
    if host.channels == 1:
        loading = [dict(type="LoadImage", channels="grey") for _ in loading]
    others = [
        step for step in pipeline if not any(w in str(step["type"]) for w in ("LoadImage", "Resize", "Crop"))
    ]
    return [*loading, *steps, *others]
