"""A vertical and a horizontal depthwise convolution, blended by shares that differ from image to image.

That is one convolution with a cross of taps for each image: one pass, and no output of either to keep.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .dispatch import block_kernels, suits_block_kernels


def gated_axes(
    x: Tensor, shares: Tensor, down: tuple[Tensor, Tensor], across: tuple[Tensor, Tensor]
) -> Tensor:
    """`shares` is (B, 2); `down` and `across` are the weight and the bias of each convolution."""
    first, second = shares[:, 0, None, None], shares[:, 1, None, None]
    if not torch.compiler.is_compiling() and not suits_block_kernels(x):
        return checkpoint(_two_convolutions, x, first, second, *down, *across, use_reentrant=False)
    weights = first * down[0].flatten(1).t(), second * across[0].flatten(1).t()
    taps = torch.cat([*weights, first * down[1] + second * across[1]], dim=1)
    if torch.compiler.is_compiling():  # the compiler fuses the shifts into one kernel
        return checkpoint(_shifted_sum, x, taps, use_reentrant=False)
    return _CrossConvolution.apply(x, taps.float())


def _two_convolutions(x: Tensor, first: Tensor, second: Tensor, *parameters: Tensor) -> Tensor:
    reach, groups = parameters[0].shape[2] // 2, len(parameters[0])
    down = F.conv2d(x, parameters[0], parameters[1], padding=(reach, 0), groups=groups)
    across = F.conv2d(x, parameters[2], parameters[3], padding=(0, reach), groups=groups)
    return first[..., None] * down + second[..., None] * across


def _shifted_sum(x: Tensor, taps: Tensor) -> Tensor:
    """`taps` is (B, 2k + 1, C): k down, k across, then the bias."""
    size, (height, width) = taps.shape[1] // 2, x.shape[2:]
    reach, taps = size // 2, taps[..., None, None]
    tall, wide, total = F.pad(x, (0, 0, reach, reach)), F.pad(x, (reach, reach)), taps[:, -1]
    for step in range(size):
        total = total + taps[:, step] * tall[:, :, step : step + height]
        total = total + taps[:, size + step] * wide[..., step : step + width]
    return total


class _CrossConvolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor) -> Tensor:
        ctx.save_for_backward(x, taps)
        return block_kernels().cross_convolution(x, taps)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, taps = ctx.saved_tensors
        down, across, bias = taps.split([taps.shape[1] // 2] * 2 + [1], dim=1)
        mirrored = torch.cat([down.flip(1), across.flip(1), torch.zeros_like(bias)], dim=1)
        grad = grad.contiguous(memory_format=torch.channels_last)
        if not torch.is_grad_enabled() and suits_block_kernels(x):
            kernels = block_kernels()
            return kernels.cross_convolution(grad, mirrored), kernels.cross_tap_gradient(
                x, grad, taps.shape[1]
            )
        with torch.enable_grad():  # the output is linear in the taps, so any will do
            free = torch.zeros_like(taps, requires_grad=True)
            (d_taps,) = torch.autograd.grad(_shifted_sum(x, free), free, grad, create_graph=True)
        return _shifted_sum(grad, mirrored), d_taps
