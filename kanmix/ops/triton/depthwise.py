"""Depthwise convolutions with taps for each image, which cuDNN lacks. `cpu/depthwise.py` describes the arguments."""
# mypy: disable-error-code="no-untyped-def, assignment, var-annotated"

import functools
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from ..depthwise import Boxes
from ..dispatch import channels_last
from .maps import divide, map_kernel, own_part, read, shifted, store_sum, tile, write


@triton.jit
def _neighbours(x, at, inside, start, across, channels, positions, STEPS: tl.constexpr):
    """The tile under each tap."""
    tiles = ()
    for tap in tl.static_range(len(STEPS)):
        near, in_map = shifted(at, inside, start, STEPS[tap][0], STEPS[tap][1], across, channels, positions)
        tiles += (read(x + near, in_map),)
    return tiles


@map_kernel
def _convolve(
    x,
    taps,
    out,
    sets,
    across,
    channels,
    positions,
    span,
    pieces,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    taps, weights = taps + image % sets * (len(STEPS) + 1) * channels + columns, ()
    for tap in tl.static_range(len(STEPS) + 1):
        weights += (read(taps + tap * channels, columns < channels),)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        tiles = _neighbours(x, at, inside, start, across, channels, positions, STEPS)
        total = tl.broadcast_to(weights[len(STEPS)], (ROWS, WIDTH))
        for tap in tl.static_range(len(STEPS)):
            total = tl.fma(tiles[tap], tl.broadcast_to(weights[tap], (ROWS, WIDTH)), total)
        write(out + at, total, inside)


@map_kernel
def _sum_for_taps(
    x,
    grad,
    sums,
    across,
    channels,
    positions,
    span,
    pieces,
    STEPS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    totals = (tl.zeros((ROWS, WIDTH), tl.float32),) * (len(STEPS) + 1)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        tiles = _neighbours(x, at, inside, start, across, channels, positions, STEPS)
        grads, added = read(grad + at, inside), ()
        for tap in tl.static_range(len(STEPS)):
            added += (tl.fma(tiles[tap], grads, totals[tap]),)
        totals = added + (totals[len(STEPS)] + grads,)  # noqa: RUF005 - Triton cannot unpack
    for tap in tl.static_range(len(STEPS) + 1):
        store_sum(sums, tap, len(STEPS) + 1, totals[tap], columns, channels)


@functools.cache
def _steps(boxes: Boxes) -> tuple[Any, ...]:
    """How far down and across each tap lies."""
    return tuple(
        (y - height // 2, x - width // 2)
        for height, width in boxes
        for y in range(height)
        for x in range(width)
    )


def convolution(x: Tensor, taps: Tensor, boxes: Boxes, dtype: torch.dtype, mirrored: bool = False) -> Tensor:
    x, taps = channels_last(x), F.pad(taps[:, :-1].flip(1), (0, 0, 0, 1)) if mirrored else taps
    out = torch.empty_like(x, dtype=dtype)
    divide(x.shape).run(_convolve, x, taps.contiguous(), out, taps.shape[0], x.shape[3], STEPS=_steps(boxes))
    return out


def tap_gradient(x: Tensor, grad: Tensor, taps: Tensor, boxes: Boxes) -> Tensor:
    sums = (division := divide(x.shape)).new_sums(x, taps.shape[1])
    division.run(_sum_for_taps, channels_last(x), channels_last(grad), sums, x.shape[3], STEPS=_steps(boxes))
    return sums.view(taps.shape[0], -1, *taps.shape[1:]).sum(1)
