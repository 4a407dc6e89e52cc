"""Launching a kernel: tuned at first use, and from then on past Triton's checks, which outlast a small kernel."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton
from torch import Tensor

from . import interpreting

#: What a kernel may be launched with, as (rows, warps, stages of loading ahead). The fastest is found at first
#: use, so within a tuple they must not differ in the order of any sum.
Settings = tuple[tuple[int, int, int], ...]


def cdiv(size: int, step: int) -> int:
    """Triton's own is made for kernels, and slow outside them."""
    return -(-size // step)


def block_size(size: int, most: int) -> int:
    return min(most, max(16, 1 << (size - 1).bit_length()))


@functools.cache
def tuned(kernel: Any, settings: Settings, *tuned_for: object) -> Any:
    # Without fusion by the compiler, the source alone says how a value is rounded. Without
    # leave to use every register, it may spill a few to fit one more program in.
    configs = [
        triton.Config(dict(ROWS=rows, enable_fp_fusion=False), warps, stages, maxnreg=255)
        for rows, warps, stages in settings
    ]
    return triton.autotune(configs[:1] if interpreting() else configs, key=[])(kernel)


def _described(value: Any) -> Any:
    """All that Triton specialises a kernel for. Only a tuple's first item may be a tensor."""
    if type(value) is tuple:
        return _described(value[0]), value[1:]
    return (value.dtype, value.data_ptr() % 16) if isinstance(value, Tensor) else value


@functools.lru_cache(4096)
def _earlier_launch(*description: Any) -> list[Any]:
    return []


def launch(
    tuner: Any,
    grid: Callable[[int], tuple[int, ...]],
    device: torch.device,
    *arguments: Any,
    **constants: Any,
) -> None:
    """Run a `tuned` kernel. `grid` is a function of its `ROWS`."""
    earlier = _earlier_launch(tuner, device, *map(_described, arguments), *constants.values())
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        if earlier:
            compiled, rows, last_arguments = earlier
            compiled[(*grid(rows), 1, 1)[:3]](*arguments, *last_arguments)
        elif compiled := tuner[lambda meta: grid(meta["ROWS"])](*arguments, **constants):  # not interpreted
            constants |= tuner.best_config.kwargs
            last_arguments = [constants[name] for name in tuner.arg_names[len(arguments) :]]
            earlier[:] = compiled, constants["ROWS"], last_arguments
