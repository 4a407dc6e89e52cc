"""Reading a checkpoint file, without running anything that is in it."""

import argparse
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.error import URLError

import numpy as np
import safetensors.torch
import torch

from ..errors import KanmixError
from . import upgrade
from .settings import FORMAT_KEY, checkpoint_meta

try:
    from mmengine.logging import HistoryBuffer
except Exception:  # absent or broken

    class HistoryBuffer:  # type: ignore[no-redef]
        """Takes the log that mmengine saves beside the weights, so that they can be read without mmengine."""

        min = max = mean = current = None


#: Raise it, with a migration in `upgrade`, when a change would keep an older checkpoint from loading as it is.
FORMAT_VERSION = 1


def _history_statistic(owner: Any, name: str) -> Any:
    """Stands in for getattr, by which a pickled HistoryBuffer names its statistics."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise KanmixError(f"it asks for the attribute {name!r} of {owner!r}")
    return getattr(HistoryBuffer, name)


def allow_training_state() -> None:
    """Let `torch.load(weights_only=True)` read the plain data that mmengine and timm save beside weights."""
    allowed: list[Any] = [
        argparse.Namespace,
        (HistoryBuffer, "mmengine.logging.history_buffer.HistoryBuffer"),
        (_history_statistic, "builtins.getattr"),
    ]
    codes = "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]
    allowed += [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in codes}]
    for name, value in [("_reconstruct", np.empty(0)), ("scalar", np.float64(0))]:
        # NumPy 1 and 2 keep these in different modules.
        allowed += [(value.__reduce__()[0], f"numpy.{core}.multiarray.{name}") for core in ("core", "_core")]
    torch.serialization.add_safe_globals(allowed)


def read_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The dict in a PyTorch or safetensors file, on the CPU, as this release would have saved it."""
    is_url = str(path).startswith(("http://", "https://"))
    file = str(path) if is_url else os.path.expanduser(path)
    if not (is_url or os.path.isfile(file)):
        raise KanmixError(f"There is no checkpoint file {file}.")
    allow_training_state()  # again: a `safe_globals` block elsewhere, such as timm's, takes its entries away
    try:
        if is_url:
            content = torch.hub.load_state_dict_from_url(file, map_location="cpu", weights_only=True)
        elif file.lower().endswith(".safetensors"):
            content = safetensors.torch.load_file(file)
        else:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except (PermissionError, URLError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise KanmixError(f"Cannot read the checkpoint {file}: {_reason(error)}.") from error
    if not isinstance(content, Mapping):
        raise KanmixError(f"{file} holds a {type(content).__name__}, not a checkpoint.")
    version = checkpoint_meta(content).get(FORMAT_KEY, FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise KanmixError(
            f"{file} has format {version}; this kanmix reads up to {FORMAT_VERSION}. Upgrade kanmix."
        )
    return upgrade.checkpoint(content if isinstance(content, dict) else dict(content), file)


def _reason(error: Exception) -> str:
    # torch's own message advises switching weights_only off, so it is not passed on.
    if isinstance(error, KanmixError):
        return f"{error}, and kanmix runs no code from a file"
    if found := re.search(r"GLOBAL (\S+)", str(error)):
        return f"it holds the Python object {found[1]}, and kanmix runs no code from a file"
    return "it is cut short, damaged, or neither a PyTorch nor a safetensors file"


def checkpoint_classes(checkpoint: Mapping[str, Any]) -> list[str] | None:
    """The class names that a checkpoint was trained on, if it records them."""
    classes = (checkpoint_meta(checkpoint).get("dataset_meta") or {}).get("classes")
    return None if classes is None else [str(name) for name in classes]


def select_weights(checkpoint: Mapping[str, Any], ema: bool) -> Mapping[str, Any]:
    """The state dict in a checkpoint: with `ema`, the averaged one if there are two."""
    if not ema and "ema_state_dict" in checkpoint:  # mmengine swaps the two as it saves
        return {name: value for name, value in checkpoint["ema_state_dict"].items() if name != "steps"}
    averaged = ("state_dict_ema", "model_ema") if ema else ()
    for key in (*averaged, "state_dict", "model"):
        if isinstance(checkpoint.get(key), Mapping):
            return checkpoint[key]
    return checkpoint
