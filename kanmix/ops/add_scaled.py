"""A residual connection with a layer scale. On a CPU, `norm.py` has its kernels."""

from typing import Any

import torch
from torch import Tensor

from .dispatch import (
    is_small_for_a_gpu,
    kernels_for,
    needs_plain_gradients,
    suit_gpu_kernels,
)


def branch_scale(layer_scale: Tensor, keep: Tensor | None = None) -> Tensor:
    """A (C,) layer scale, times drop path's (B, 1, 1, 1) factors, in the shape that `add_scaled` takes."""
    scale = layer_scale.view(1, -1, 1, 1)
    return scale if keep is None else scale * keep


def add_scaled(x: Tensor, branch: Tensor, scale: Tensor) -> Tensor:
    """x + scale · branch, in one pass.

    Args:
        x, branch: (B, C, H, W).
        scale: (1 or B, C, 1, 1).
    """
    if (
        not (torch.compiler.is_compiling() or is_small_for_a_gpu(x))
        and suit_gpu_kernels((x, branch), scale)
        and scale.shape[1:] == (x.shape[1], 1, 1)
        and scale.shape[0] in (1, x.shape[0])
    ):
        return _AddScaled.apply(x, branch, scale)
    return torch.addcmul(x, scale, branch)


class _AddScaled(torch.autograd.Function):
    """The backward pass of `addcmul` takes four passes over the map, and a fifth under autocast."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, branch: Tensor, scale: Tensor) -> Tensor:
        ctx.save_for_backward(branch, scale)
        return kernels_for("triton", "add_scaled").forward(x, branch, scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        branch, scale = ctx.saved_tensors
        if needs_plain_gradients(grad):
            return grad, grad * scale, (grad * branch).sum_to_size(scale.shape)
        return grad, *kernels_for("triton", "add_scaled").backward(grad, branch, scale)
