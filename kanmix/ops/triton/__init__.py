"""Kernels for NVIDIA GPUs, and whether they can run. Importing this does not load Triton."""

import functools
import importlib.util
import os

import torch

from ..trials import failure_of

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
    return _failure_to_start(device)


@functools.cache
def _failure_to_start(device: torch.device) -> str | None:
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    return failure_of("Triton", functools.partial(_start, device))


def _start(device: torch.device) -> None:
    """Triton needs a C compiler and Python's headers for its launcher, and only a launch shows their lack."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < OLDEST_CAPABILITY:
        raise RuntimeError(f"{torch.cuda.get_device_name(device)} is too old.")
    from .probe import try_kernel

    try_kernel(device)
