"""x + scale · branch, and both gradients of the product, each in one pass over maps of any dtypes."""
# mypy: disable-error-code="no-untyped-def"

import torch
import triton.language as tl
from torch import Tensor

from ..dispatch import channels_last
from .maps import divide, map_kernel, own_part, read, store_sum, tile, write


@map_kernel
def _add(
    x, branch, scale, out, sets, channels, positions, span, pieces, WIDTH: tl.constexpr, ROWS: tl.constexpr
):
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    scales = read(scale + image % sets * channels + columns, columns < channels)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        write(out + at, read(x + at, inside) + scales * read(branch + at, inside), inside)


@map_kernel
def _gradients(
    grad,
    branch,
    scale,
    d_branch,
    sums,
    sets,
    channels,
    positions,
    span,
    pieces,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    scales = read(scale + image % sets * channels + columns, columns < channels)
    d_scale = tl.zeros((ROWS, WIDTH), tl.float32)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        grads = read(grad + at, inside)
        write(d_branch + at, grads * scales, inside)
        d_scale = tl.fma(grads, read(branch + at, inside), d_scale)
    store_sum(sums, 0, 1, d_scale, columns, channels)


def forward(x: Tensor, branch: Tensor, scale: Tensor) -> Tensor:
    dtype = torch.promote_types(torch.promote_types(x.dtype, branch.dtype), scale.dtype)
    out = torch.empty_like(x, dtype=dtype)
    divide(x.shape).run(_add, x, branch, scale.contiguous(), out, scale.shape[0])
    return out


def backward(grad: Tensor, branch: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of a map, and of the (1 or B, C, 1, 1) scale that multiplied it."""
    branch = channels_last(branch)  # a hook on saved tensors may have changed its format
    division, d_branch, sets = divide(grad.shape), torch.empty_like(branch), scale.shape[0]
    sums = division.new_sums(grad, 1)
    division.run(_gradients, channels_last(grad), branch, scale.contiguous(), d_branch, sums, sets)
    return d_branch, sums.view(sets, -1, *scale.shape[1:]).sum(1)
