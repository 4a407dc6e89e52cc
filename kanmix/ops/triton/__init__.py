"""Kernels for NVIDIA GPUs, and whether they can run. Importing this does not load Triton."""

import functools
import importlib.util
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

#: On an older card the compiler may end the process instead of raising.
OLDEST_CAPABILITY = (7, 0)


def interpreting() -> bool:
    """Whether Triton's interpreter runs the kernels, which it does on CPU tensors."""
    return os.environ.get("TRITON_INTERPRET") == "1"


@torch.compiler.assume_constant_result
def triton_obstacle(device: torch.device) -> str | None:
    """Why Triton cannot run on `device`, or None if it can. An installed Triton that fails warns, once."""
    if not (device.type == "cuda" or (device.type == "cpu" and interpreting())):
        return f"the input is on {device}"
    return failure_of(_start, device) if _is_installed() else "Triton is not installed"


@functools.cache
def _is_installed() -> bool:
    return importlib.util.find_spec("triton") is not None


@functools.cache
def failure_of(trial: Callable[..., object], *arguments: Any) -> str | None:
    """Run `trial(*arguments)`, which launches kernels, once. If it fails: warn, and return the reason."""
    with ThreadPoolExecutor(1) as pool:  # a new thread is outside the caller's autocast, tracing and modes
        error = pool.submit(trial, *arguments).exception()
    if error is None:
        return None
    last_line = str(error).strip().rpartition("\n")[2]
    reason = f"Triton failed with {type(error).__name__}: {last_line}"
    warnings.warn(f"kanmix uses PyTorch's slower operations in place of a kernel. {reason}", stacklevel=2)
    return reason


def _start(device: torch.device) -> None:
    """Triton needs a C compiler and Python's headers for its launcher, and only a launch shows their lack."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < OLDEST_CAPABILITY:
        raise RuntimeError(f"{torch.cuda.get_device_name(device)} is too old.")
    from .probe import try_kernel

    try_kernel(device)
