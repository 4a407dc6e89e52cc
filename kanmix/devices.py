"""Choosing the device to run on, and its precision."""

import platform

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


def has_bfloat16_instructions(device: torch.device) -> bool:
    """True of processors such as Zen 4, Sapphire Rapids and Graviton 3. Others emulate them, many times slower."""
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if platform.machine() == "aarch64":
        return torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.cpu._is_avx512_bf16_supported()  # oneDNN's own answer is yes for any AVX-512


def mixed_dtype(device: torch.device) -> torch.dtype:
    """What mixed precision computes in: bfloat16, which cannot overflow, or float16 on a card that lacks it."""
    return torch.float16 if device.type == "cuda" and not has_fast_bfloat16(device) else torch.bfloat16


def device_name(device: torch.device) -> str:
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return "CPU, 1 thread" if threads == 1 else f"CPU, {threads} threads"
    return torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
