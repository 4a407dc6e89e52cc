"""A depthwise convolution that keeps the size of the map."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from .dispatch import (
    empty_gradients,
    empty_map,
    is_channels_last,
    kernels_for,
    needs_plain_gradients,
    opaque,
    plain_gradients,
    product_dtype,
    suit_cpu_kernels,
)

Boxes = tuple[tuple[int, int], ...]


def plain_depthwise(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int = 1) -> Tensor:
    padding = [weight.shape[2] // 2 * dilation, weight.shape[3] // 2 * dilation]
    return F.conv2d(x, weight, bias, padding=padding, dilation=dilation, groups=weight.shape[0])


def depthwise(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int = 1) -> Tensor:
    """Convolve each channel with its own filter, padding with zeros.

    Args:
        x: (B, C, H, W).
        weight: (C, 1, h, w), with h and w odd.
        bias: (C,).
        dilation: the distance between two taps.
    """
    channels, parameters = weight.shape[0], [weight] if bias is None else [weight, bias]
    on_kernel = suit_cpu_kernels(x, *parameters) and is_channels_last(x)
    if not on_kernel or weight.shape[:2] != (x.shape[1], 1):  # a misfit is PyTorch's to report
        return plain_depthwise(x, weight, bias, dilation)
    if dilation > 1:
        return _on_each_lattice(partial(depthwise, weight=weight, bias=bias), x, dilation)
    last = weight.new_zeros(channels) if bias is None else bias
    taps = torch.cat([weight.flatten(1).t(), last[None]])
    return TapConvolution.apply(x, taps[None], list(weight.shape[2:]), "cpu")


def _on_each_lattice(convolve: Callable[[Tensor], Tensor], x: Tensor, step: int) -> Tensor:
    """Dilated taps join only positions that are whole steps apart, so each such lattice is an image of its own."""
    height, width = x.shape[2:]
    padded = F.pad(x, (0, -width % step, 0, -height % step))
    lattices = rearrange(padded, "b c (h i) (w j) -> (b i j) h w c", i=step, j=step).contiguous()
    joined = rearrange(
        convolve(lattices.permute(0, 3, 1, 2)), "(b i j) c h w -> b (h i) (w j) c", i=step, j=step
    )
    return joined[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _plain_taps(x: Tensor, taps: Tensor, boxes: Boxes) -> Tensor:
    dtype = torch.promote_types(x.dtype, taps.dtype)
    x, taps = x.to(dtype), taps.to(dtype)
    *filters, bias = taps.transpose(1, 2).flatten(0, 1).split([h * w for h, w in boxes] + [1], dim=1)
    maps = x.reshape(-1, len(bias), *x.shape[2:])  # images with taps of their own count as more channels
    parts = [
        plain_depthwise(maps, f.reshape(-1, 1, *box), None) for f, box in zip(filters, boxes, strict=True)
    ]
    return sum(parts, bias[..., None]).reshape(x.shape)


def _paired(sides: list[int]) -> Boxes:
    return tuple(zip(sides[::2], sides[1::2], strict=True))


@opaque("convolve_taps", lambda x, taps, sides, path, dtype, mirrored: [empty_map(x, dtype)])
def _convolve(
    x: Tensor, taps: Tensor, sides: list[int], path: str, dtype: torch.dtype, mirrored: bool
) -> list[Tensor]:
    boxes = _paired(sides)[:: -1 if mirrored else 1]
    return [kernels_for(path, "depthwise").convolution(x, taps, boxes, dtype, mirrored)]


@opaque("tap_gradient", lambda x, grad, taps, *_: empty_gradients(taps))
def _tap_gradient(x: Tensor, grad: Tensor, taps: Tensor, sides: list[int], path: str) -> list[Tensor]:
    return [kernels_for(path, "depthwise").tap_gradient(x, grad, taps, _paired(sides))]


class TapConvolution(torch.autograd.Function):
    """The kernels, for autograd. `cpu/depthwise.py` describes `taps` and the boxes, whose `sides` come in a row."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, sides: list[int], path: str) -> Tensor:
        ctx.save_for_backward(x, taps)
        ctx.sides, ctx.path = sides, path
        dtype = product_dtype(x) if path == "cpu" else torch.promote_types(x.dtype, taps.dtype)
        return _convolve(x, taps, sides, path, dtype, False)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, taps = ctx.saved_tensors
        if needs_plain_gradients(grad):
            return (
                *plain_gradients(partial(_plain_taps, boxes=_paired(ctx.sides)), (x, taps), grad),
                None,
                None,
            )
        d_x = d_taps = None
        if ctx.needs_input_grad[0]:
            (d_x,) = _convolve(grad, taps, ctx.sides, ctx.path, x.dtype, True)
        if ctx.needs_input_grad[1]:
            (d_taps,) = _tap_gradient(x, grad, taps, ctx.sides, ctx.path)
        return d_x, d_taps, None, None
