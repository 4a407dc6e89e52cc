"""`kanmix export --format timm`: a run's classifier as a model that timm opens with no OpenMMLab."""

import math
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from ..checkpoints import load_weights
from ..checkpoints.settings import nested_dicts, safe_backbone
from ..errors import KanmixError
from ..exporting.timm_folder import FILES, write_timm_folder
from ..openmmlab.building import in_scope
from ..openmmlab.export.preprocessing import Preprocessing
from ..recipes.backbones import backbone_of
from ..recipes.trained import Trained
from ..swap.loading import build_backbone

#: ViK's arguments that are for training or for a neck, and that its timm model lacks.
_NOT_IN_TIMM = ("type", "out_indices", "frozen_stages", "with_cp", "drop_path_rate")
_CROP_MODES = dict(short_side="center", exactly="squash")


def export_timm(trained: Trained, preprocessing: Preprocessing, folder: Path) -> str:
    if trained.task.is_dense:
        raise KanmixError("timm has no detectors or segmenters. Export this run as .onnx or .pt2.")
    settings = safe_backbone(trained.cfg.model.to_dict().get("backbone"))
    host = backbone_of(settings).host
    if not settings or not (settings["type"] == "ViK" or (host and host.settings.type == "TimmBackbone")):
        raise KanmixError(
            "--format timm is for a ViK or a host from timm. "
            "For a swapped model of transformers, use kanmix.load_swapped(RUN).save_pretrained(FOLDER)."
        )
    model = trained.model("cpu")
    own_size = host.size if host else settings.get("img_size", 224)
    data_config = _data_config(
        preprocessing, (host or backbone_of(settings)).settings.get("in_channels", 3), own_size
    )
    images = torch.randn(2, *data_config["input_size"], generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        outputs = model(images)
    has_head = torch.is_tensor(outputs)
    about = "It gives features."
    if has_head:
        about = (
            f"It gives logits, which a {trained.task.graph(model).settings['activation']} turns into scores."
        )
    if host:
        about += f" It started from {host.name}, whose licence applies to its weights."
    classes = trained.facts.get("classes") or [] if has_head else []
    with in_scope(trained.cfg):  # a plug-in may hold its mixers
        converted = _host_in_timm(model, settings) if host else _vik_in_timm(model, settings)
        expected = outputs if has_head else outputs[-1]
        gap = write_timm_folder(converted, folder, data_config, classes, about, images, expected)
    return (
        f"Wrote {', '.join(FILES)} to {folder}. The model differs from the run's by {gap:.1e}.\n"
        f"After `import kanmix`, open it with timm.create_model({f'local-dir:{folder}'!r}, pretrained=True)."
    )


def _new_head(model: Any) -> nn.Linear | None:
    """The layer that the run put after its backbone, if it did."""
    head = getattr(model, "head", None)
    if head is None or next(head.parameters(), None) is None:
        return None
    if not isinstance(getattr(head, "fc", None), nn.Linear):
        raise KanmixError(f"timm's classifier is one linear layer, and this run has a {type(head).__name__}.")
    return head.fc


def _vik_in_timm(model: Any, settings: dict[str, Any]) -> nn.Module:
    arguments: dict[str, Any] = {"arch": "small", "img_size": 224} | {
        k: v for k, v in settings.items() if k not in _NOT_IN_TIMM
    }
    head = _new_head(model)
    arguments.update(in_chans=arguments.pop("in_channels", 3), num_classes=head.out_features if head else 0)
    converted = timm.create_model("vik_small", **arguments)
    load_weights(converted, model.state_dict())
    return converted


def _host_in_timm(model: Any, settings: dict[str, Any]) -> nn.Module:
    host = next(part for part in nested_dicts(settings) if part.get("type") == "TimmBackbone")
    head = _new_head(model)
    host["num_classes"] = head.out_features if head else host.get("num_classes", 0)
    converted: Any = build_backbone(settings)
    state = model.backbone.state_dict()
    if head:
        names = converted.pretrained_cfg["classifier"]
        for name in [names] if isinstance(names, str) else names:  # a distilled DeiT averages two
            for key, value in head.state_dict().items():
                state[f"{name}.{key}"] = value.view_as(converted.get_parameter(f"{name}.{key}"))
    load_weights(converted, state)
    return converted


def _data_config(preprocessing: Preprocessing, channels: int, own_size: Any) -> dict[str, Any]:
    """The run's preprocessing in timm's terms: one resize, and perhaps a central crop."""
    preprocessing.check_known("timm can only resize and crop.")
    size = preprocessing.fixed_size or ((own_size,) * 2 if isinstance(own_size, int) else tuple(own_size))
    resizes = [step for step in preprocessing.steps if step["step"] == "resize"]
    resize = resizes[0] if resizes else dict(fit="exactly", size=size, interpolation="bilinear")
    is_cropped_alone = preprocessing.steps and not resizes
    if (
        preprocessing.channel_order in ("BGR", "stored")
        or resizes[1:]
        or is_cropped_alone
        or resize["fit"] not in _CROP_MODES
    ):
        raise KanmixError(
            f"timm cannot prepare images as this run does: {'; '.join(preprocessing.described())}."
        )
    side = resize["size"] if isinstance(resize["size"], int) else resize["size"][0]
    crop_pct = size[0] / side
    if math.floor(size[0] / crop_pct) < side:  # timm rounds down
        crop_pct = math.nextafter(crop_pct, 0)
    mean, std = (
        tuple(value / 255 for value in values) * (channels // len(values))
        for values in (preprocessing.mean, preprocessing.std)
    )
    how = dict(interpolation=resize["interpolation"], crop_pct=crop_pct, crop_mode=_CROP_MODES[resize["fit"]])
    return dict(input_size=(channels, *size), mean=mean, std=std, **how)
