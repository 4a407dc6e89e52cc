"""Giving a pretrained host its images as it was trained to get them."""

from typing import Any

from mmengine.config import Config
from timm.data import resolve_data_config

from ..checkpoints.hosts import published_config
from .backbones import Host
from .parts import preprocessor_of


def _published_input(host: Host) -> dict[str, Any]:
    return resolve_data_config(pretrained_cfg=published_config(host.settings))


def normalise_for_host(cfg: Config, host: Host) -> None:
    published = _published_input(host)
    preprocessor = preprocessor_of(cfg) or cfg.setdefault("data_preprocessor", {})
    for key in ("mean", "std"):
        values = published[key]
        if len(values) != host.channels:
            values = [sum(values) / len(values)] * host.channels
        preprocessor[key] = [round(255 * value, 6) for value in values]


def pipeline_for_host(pipeline: list[Any], host: Host, for_training: bool) -> list[Any]:
    """A classifier's steps, with the host's resize and crop in place of their own."""
    published, (height, width) = _published_input(host), host.size
    how = dict(backend="pillow", interpolation=published["interpolation"])
    wide, tall = int(width / published["crop_pct"]), int(height / published["crop_pct"])
    if for_training:
        own: Any = next((step for step in pipeline if step["type"] == "RandomResizedCrop"), {})
        steps = [{"crop_ratio_range": (0.35, 1.0), **own, **how}]
        steps[0].update(type="RandomResizedCrop", scale=(height, width))
    elif published["crop_mode"] == "center" and height == width:
        steps = [
            dict(type="ResizeEdge", scale=tall, edge="short", **how),
            dict(type="CenterCrop", crop_size=width),
        ]
    else:
        steps = [
            dict(type="Resize", scale=(wide, tall), **how),
            dict(type="CenterCrop", crop_size=(width, height)),
        ]
    loading = [step for step in pipeline if "LoadImage" in str(step["type"])]
    if host.channels == 1:
        loading = [dict(type="LoadImage", channels="grey") for _ in loading]
    others = [
        step for step in pipeline if not any(w in str(step["type"]) for w in ("LoadImage", "Resize", "Crop"))
    ]
    return [*loading, *steps, *others]
