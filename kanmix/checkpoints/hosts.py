"""A pretrained model of timm or transformers as plain settings, which a config and a checkpoint can hold."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from timm.models import resolve_model_input_args
from torch import nn

from ..errors import KanmixError, check_size
from . import hugging_face

SOURCES = ("hf-hub:", "hf_hub:", "local-dir:")
_KEPT_KEYS = ("input_size", "mean", "std", "interpolation", "crop_pct", "crop_mode", "label_names")


def check_timm_model(name: str) -> None:
    """Refuse all but the models that timm builds with no network and no file."""
    if not re.fullmatch(r"[\w.-]+", name) or not timm.is_model(name):
        nearest = difflib.get_close_matches(name.partition(".")[0], timm.list_models(), n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise KanmixError(f"timm has no model {name!r}.{hint}")


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Around a call of timm that may download."""
    if not name.startswith(SOURCES):
        check_timm_model(name)
    try:
        yield
    except Exception as error:  # timm, the hub's client and the file readers each have their own
        raise KanmixError(
            f"timm cannot load {name!r}: {str(error).strip().partition(chr(10))[0]}\nWithout a network, copy the "
            "model's folder from huggingface.co and name it as local-dir:FOLDER. Or name the architecture, and "
            "give its weights with --init FILE, or to `kanmix swap` with --checkpoint FILE."
        ) from error


def full_name(name: str) -> str:
    """With its source in front, unless it is timm's own name; and for a folder, from any working directory."""
    source, colon, place = name.partition(":")
    if not colon and "/" in name:
        source, place = "local-dir" if os.path.isdir(os.path.expanduser(name)) else "hf-hub", name
    if source == "local-dir":
        return f"local-dir:{Path(place).expanduser().resolve()}"
    return f"{source}:{place}" if place else name


def named_settings(name: str) -> dict[str, Any]:
    """Of the model of this `full_name`, with its own classifier."""
    with fetching(name):
        is_theirs = ":" in name and hugging_face.holds_their_model(name.partition(":")[2])
        arguments = {} if is_theirs else resolve_model_input_args(name)
    if is_theirs:
        return hugging_face.settings(name.partition(":")[2])
    arguments.pop("pretrained_model_args", None)
    arguments.setdefault("num_classes", arguments["pretrained_cfg"].get("num_classes", 0))
    return timm_settings(**{**arguments, "model_name": arguments["model_name"] if ":" in name else name})


def timm_settings(model_name: str, pretrained_cfg: Mapping[str, Any], **arguments: Any) -> dict[str, Any]:
    """Of the model that these arguments of `timm.create_model` give. They need no file and no network."""
    check_timm_model(model_name)
    channels, *size = pretrained_cfg.get("input_size", (3, 224, 224))
    arguments["img_size"] = check_size("img_size", arguments.get("img_size") or size)
    arguments["in_channels"] = arguments.pop("in_chans", channels)
    usual = resolve_model_input_args(model_name)["pretrained_cfg"]
    unusual = [key for key in _KEPT_KEYS if key in pretrained_cfg and pretrained_cfg[key] != usual.get(key)]
    if unusual:
        arguments["pretrained_cfg_overlay"] = {key: pretrained_cfg[key] for key in unusual}
    return {"type": "TimmBackbone", "model_name": model_name} | {
        key: value for key, value in arguments.items() if key not in ("type", "_scope_", "init_cfg")
    }


def published_config(host: Mapping[str, Any]) -> dict[str, Any]:
    """What timm calls `pretrained_cfg`: how its images are prepared, and perhaps its `label_names`."""
    overlay = dict(host.get("pretrained_cfg_overlay") or {})
    if host["type"] == "TransformersBackbone":
        return overlay
    return resolve_model_input_args(host["model_name"], pretrained_cfg_overlay=overlay)["pretrained_cfg"]


def class_names(host: Mapping[str, Any]) -> dict[str, list[str]]:
    """The names that its own classifier's classes go by, under a description of each list."""
    count = host.get("num_classes", 0)
    imagenet = infer_imagenet_subset(dict(num_classes=count))
    lists = {
        "the model's label names": published_config(host).get("label_names") or [],
        "ImageNet ids": ImageNetInfo(imagenet).label_names() if imagenet else [],
    }
    return {kind: list(map(str, names)) for kind, names in lists.items() if count and len(names) == count}


def plain_host(host: Mapping[str, Any]) -> nn.Module:
    """The library's own model, with random weights."""
    size = check_size("img_size", host["img_size"])
    if host["type"] == "TransformersBackbone":
        return hugging_face.build(json.loads(host["config"]), size)
    if host["type"] != "TimmBackbone":
        raise KanmixError(f"A {host['type']} is no model of timm or transformers. Use kanmix.load_model.")
    check_timm_model(host["model_name"])
    arguments = {key: host[key] for key in host.keys() - {"type", "img_size", "in_channels"}}
    overlay = {**(host.get("pretrained_cfg_overlay") or {}), "input_size": (host["in_channels"], *size)}
    arguments.update(pretrained_cfg_overlay=overlay, pretrained=False, checkpoint_path=None)
    return timm.create_model(**arguments)
