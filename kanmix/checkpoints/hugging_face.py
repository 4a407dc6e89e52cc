"""Describing, building and filling a model of transformers. Nothing from its folder runs."""

import importlib
import inspect
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
from PIL import Image
from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv
from torch import Tensor, nn

from ..errors import KanmixError, check_size, listing
from ..extras import require

#: A config could name code on the hub under these.
_CODE_KEYS = ("_implementation", "_implementation_internal", "trust_remote_code", "auto_map")
_POSITION_TABLES = ("position_embeddings", "position_embedding.weight")


def library() -> Any:
    require("transformers", "A model of transformers")
    return importlib.import_module("transformers")


def _config_of(place: str) -> dict[str, Any]:
    is_local = os.path.isabs(place)
    repository, _, revision = place.partition("@")
    file = (
        Path(place, "config.json")
        if is_local
        else Path(huggingface_hub.hf_hub_download(repository, "config.json", revision=revision or None))
    )
    return json.loads(file.read_bytes())


def holds_their_model(place: str) -> bool:
    """Whether a folder, or a repository on the hub, holds a model of transformers and not one of timm."""
    config = _config_of(place)
    return "model_type" in config and "architecture" not in config


def model_class(config: Mapping[str, Any]) -> Any:
    transformers, name = library(), (config.get("architectures") or [None])[0]
    kind = getattr(transformers, str(name), None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise KanmixError(
            f"transformers has no model {name!r}, and kanmix runs no code from a model's folder."
        )
    return kind


def without_code(config: Any) -> Any:
    if not isinstance(config, Mapping):
        return config
    return {key: without_code(value) for key, value in config.items() if not key.endswith(_CODE_KEYS)}


def settings(place: str) -> dict[str, Any]:
    """For a TransformersBackbone, with what its image processor does in timm's terms."""
    config = _config_of(place)
    kind = model_class(config)
    if "kanmix_swap" in json.dumps(config):
        raise KanmixError(f"{place} has new mixers already. Open it with kanmix.load_swapped.")
    try:
        processor = library().AutoImageProcessor.from_pretrained(place, trust_remote_code=False).to_dict()
    except (OSError, ValueError) as error:
        raise KanmixError(
            f"{place} holds a model of transformers, and no image processor that says how to prepare its images. "
            "Save one beside it, with save_pretrained."
        ) from error
    channels = config.get("vision_config", config).get("num_channels", 3)
    size, published = _input_of(processor, channels)
    labels = kind.config_class.from_dict(without_code(config)).id2label
    classifies = "ForImageClassification" in kind.__name__
    if classifies and not str(labels[0]).startswith("LABEL_"):
        published["label_names"] = [labels[index] for index in range(len(labels))]
    return dict(
        type="TransformersBackbone",
        config=json.dumps(config),
        img_size=size,
        in_channels=channels,
        num_classes=len(labels) if classifies else 0,
        pretrained_cfg_overlay=published,
    )


def _input_of(processor: Mapping[str, Any], channels: int) -> tuple[tuple[int, int], dict[str, Any]]:
    def sides(size: Mapping[str, int]) -> tuple[int, int]:
        return check_size("size", size.get("shortest_edge") or (size.get("height"), size.get("width")))

    resized = sides(processor["size"])
    size = sides(processor["crop_size"]) if processor.get("do_center_crop") else resized
    normalises = processor.get("do_normalize", True)
    return size, dict(
        input_size=(channels, *size),
        mean=list(processor["image_mean"]) if normalises else [0.0] * channels,
        std=list(processor["image_std"]) if normalises else [1.0] * channels,
        interpolation=Image.Resampling(int(processor.get("resample", 2))).name.lower(),
        crop_pct=size[0] / resized[0],
        crop_mode="center" if processor["size"].get("shortest_edge") else "squash",
    )


def build(config: Mapping[str, Any], size: tuple[int, int]) -> nn.Module:
    """With random weights, for images of this size."""
    kind = model_class(config)
    built = kind.config_class.from_dict(without_code(config))
    # Only a model that is made for one size has this argument.
    if "interpolate_pos_encoding" in inspect.signature(kind.forward).parameters:
        getattr(built, "vision_config", built).image_size = size[0] if size[0] == size[1] else size
    return kind(built)


def published_weights(model: Any, place: str) -> dict[str, Tensor]:
    """In the model's keys, with the position tables fitted to its size and the stem to its channels."""
    config = _config_of(place)
    kind = model_class(config)
    original, info = kind.from_pretrained(
        place, config=kind.config_class.from_dict(without_code(config)), output_loading_info=True
    )
    if info["missing_keys"]:
        raise KanmixError(f"{place} lacks the weights {listing(info['missing_keys'])}.")
    weights, own = original.state_dict(), model.state_dict()
    for key, table in weights.items():
        if key.endswith(_POSITION_TABLES) and table.shape != own[key].shape:
            vision = getattr(model.config, "vision_config", model.config)
            grid = [side // vision.patch_size for side in check_size("image_size", vision.image_size)]
            extra_tokens = own[key].shape[-2] - math.prod(grid)
            rows = table.reshape(1, -1, table.shape[-1])
            weights[key] = resample_abs_pos_embed(rows, grid, None, extra_tokens).reshape(own[key].shape)
        elif table.ndim == 4 and table.shape[1] != own[key].shape[1]:  # the stem, for other bands
            weights[key] = adapt_input_conv(own[key].shape[1], table, base_chans=table.shape[1])
    return weights
