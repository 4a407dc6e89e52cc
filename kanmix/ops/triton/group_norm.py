"""GroupNorm with one group. PyTorch's takes only contiguous float32 maps, and gives each image one program.

In either pass, one kernel leaves a few `parts` for each program, and in the next each program joins its image's.
"""
# mypy: disable-error-code="no-untyped-def"

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..dispatch import channels_last
from .maps import MOST_FOR_AN_IMAGE, divide, map_kernel, own_part, read, store_sum, tile, write


@triton.jit
def _parts_of(parts, image, index, channels, pieces, WIDTH: tl.constexpr):
    count, programs = pieces * tl.cdiv(channels, WIDTH), tl.arange(0, MOST_FOR_AN_IMAGE)
    return read(parts + (image * count + programs) * 3 + index, programs < count)


@map_kernel
def _measure(x, parts, channels, positions, span, pieces, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    """A program's parts are the count of its values, their mean, and the sum of their squares about it."""
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    at, inside = tile(image, columns, first, stop, channels, positions, ROWS)
    level = tl.sum(read(x + at, inside)) / tl.sum(
        inside.to(tl.float32)
    )  # or a large mean would cancel the spread
    total, squares = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        values = tl.where(inside, read(x + at, inside) - level, 0.0)
        total, squares = total + values, tl.fma(values, values, squares)
    count = (stop - first) * tl.sum((columns < channels).to(tl.float32))
    offset, parts = tl.sum(total) / count, parts + 3 * tl.program_id(0)
    tl.store(parts, count)
    tl.store(parts + 1, level + offset)
    tl.store(parts + 2, tl.maximum(tl.sum(squares) - count * offset * offset, 0.0))


@triton.jit
def _mean_and_inverse_spread(parts, image, eps, channels, pieces, WIDTH: tl.constexpr):
    counts = _parts_of(parts, image, 0, channels, pieces, WIDTH)
    means = _parts_of(parts, image, 1, channels, pieces, WIDTH)
    shares = counts / tl.sum(counts)
    mean = tl.sum(shares * means)
    within = _parts_of(parts, image, 2, channels, pieces, WIDTH) / tl.sum(counts)
    return mean, 1 / tl.sqrt(tl.sum(within + shares * (means - mean) * (means - mean)) + eps)


@map_kernel
def _normalise(
    x,
    weight,
    bias,
    parts,
    out,
    moments,
    eps,
    channels,
    positions,
    span,
    pieces,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    mean, inverse = _mean_and_inverse_spread(parts, image, eps, channels, pieces, WIDTH)
    tl.store(moments + 2 * image, mean)  # every program of the image writes the same
    tl.store(moments + 2 * image + 1, inverse)
    scale, shift = (
        inverse * read(weight + columns, columns < channels),
        read(bias + columns, columns < channels),
    )
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        write(out + at, (read(x + at, inside) - mean) * scale + shift, inside)


@map_kernel
def _sum_gradients(
    x,
    grad,
    weight,
    moments,
    parts,
    sums,
    channels,
    positions,
    span,
    pieces,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    """`sums` are the gradients of the weight and the bias, and a program's parts are those times the weight."""
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    mean, inverse = tl.load(moments + 2 * image), tl.load(moments + 2 * image + 1)
    d_weight, d_bias = tl.zeros((ROWS, WIDTH), tl.float32), tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        grads = read(grad + at, inside)
        d_weight, d_bias = tl.fma(grads, (read(x + at, inside) - mean) * inverse, d_weight), d_bias + grads
    weights, parts = read(weight + columns, columns < channels), parts + 3 * tl.program_id(0)
    tl.store(parts, tl.sum(weights * store_sum(sums, 0, 2, d_weight, columns, channels)))
    tl.store(parts + 1, tl.sum(weights * store_sum(sums, 1, 2, d_bias, columns, channels)))


@map_kernel
def _input_gradient(
    x,
    grad,
    weight,
    moments,
    parts,
    d_x,
    channels,
    positions,
    span,
    pieces,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    mean, inverse = tl.load(moments + 2 * image), tl.load(moments + 2 * image + 1)
    slope = tl.sum(_parts_of(parts, image, 0, channels, pieces, WIDTH)) / positions / channels
    level = tl.sum(_parts_of(parts, image, 1, channels, pieces, WIDTH)) / positions / channels
    weights = read(weight + columns, columns < channels)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        normed = (read(x + at, inside) - mean) * inverse
        write(d_x + at, inverse * (read(grad + at, inside) * weights - level - normed * slope), inside)


def forward(x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The normed map, and each image's mean and inverse spread."""
    division, out = divide(x.shape), torch.empty_like(x, dtype=dtype)
    parts = x.new_empty(division.programs, 3, dtype=torch.float32)
    moments = parts.new_empty(division.images, 2)
    division.run(_measure, x, parts)
    division.run(_normalise, x, weight.contiguous(), bias.contiguous(), parts, out, moments, float(eps))
    return out, moments


def backward(x: Tensor, weight: Tensor, moments: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    """The gradients of the map, the weight and the bias."""
    x = channels_last(x)  # a hook on saved tensors may have changed its format
    division, d_x = divide(x.shape), torch.empty_like(x)
    shared = x, channels_last(grad), weight.contiguous(), moments, moments.new_empty(division.programs, 3)
    division.run(_sum_gradients, *shared, sums := division.new_sums(x, 2))
    division.run(_input_gradient, *shared, d_x)
    return d_x, *sums.sum((0, 1)).unbind()
