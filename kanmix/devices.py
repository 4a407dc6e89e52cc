"""Choosing the device to run on, and its precision."""

import torch

from .errors import KanmixError


def _default_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def check_device(name: str | torch.device | None = None) -> torch.device:
    """The named device, or else a GPU if there is one."""
    try:
        return torch.empty(0, device=name or _default_device()).device
    except (RuntimeError, AssertionError) as error:
        raise KanmixError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from error


def has_fast_bfloat16(device: torch.device) -> bool:
    """True of NVIDIA's cards from Ampere on."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def mixed_dtype(device: torch.device) -> torch.dtype:
    """What mixed precision computes in: bfloat16, which cannot overflow, or float16 on a card that lacks it."""
    return torch.float16 if device.type == "cuda" and not has_fast_bfloat16(device) else torch.bfloat16


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return "CPU, 1 thread" if threads == 1 else f"CPU, {threads} threads"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
