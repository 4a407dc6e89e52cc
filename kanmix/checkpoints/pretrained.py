"""Pretrained weights for a host: timm's by their name, or those of a file or a run."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

import timm
from torch import nn

from ..errors import KanmixError
from .file import read_checkpoint, select_weights
from .hosts import SOURCES, fetching
from .run_folder import checkpoint_file
from .weights import load_weights


def load_pretrained(backbone: Any, source: str | os.PathLike[str], prefix: str | None = None) -> None:
    """`load_weights`, from a run's folder too; and for a TimmBackbone, from any name that timm knows."""
    if not hasattr(backbone, "timm_arguments"):
        return load_weights(backbone, checkpoint_file(source), prefix=prefix)
    name = str(source)
    if name.startswith(SOURCES) or (re.fullmatch(r"[\w.-]+", name) and _is_timm_name(name)):
        with fetching(name):
            weights = timm.create_model(name, pretrained=True, **backbone.timm_arguments).state_dict()
    else:
        weights = _in_timm_keys(
            select_weights(read_checkpoint(checkpoint_file(source)), True), backbone, prefix
        )
    try:
        load_weights(backbone, {k: v for k, v in weights.items() if not k.startswith(backbone.spare_keys)})
    except KanmixError as error:
        raise KanmixError(str(error).replace("The checkpoint", name, 1)) from error


def _is_timm_name(name: str) -> bool:
    return timm.is_model(name) and not name.endswith((".pth", ".pt", ".bin", ".safetensors", ".tar"))


def _in_timm_keys(weights: Mapping[str, Any], model: nn.Module, prefix: str | None) -> dict[str, Any]:
    named = {re.sub(r"^(module\.)+|_orig_mod\.", "", str(key)): value for key, value in weights.items()}
    start = (prefix or "backbone").removesuffix(".") + "."
    named = {key.removeprefix(start): value for key, value in named.items() if key.startswith(start)} or named
    if all(getattr(named.get(key), "shape", None) == own.shape for key, own in model.state_dict().items()):
        return named
    # What timm does to published weights: it renames a source's keys, and fits position tables to the size.
    family = next(kind.__module__ for kind in type(model).__mro__ if kind.__module__.startswith("timm."))
    try:
        return dict(sys.modules[family].checkpoint_filter_fn(named, model))
    except (AssertionError, AttributeError, KeyError, RuntimeError, TypeError, ValueError):
        return named  # for `load_weights` to say what misfits
