"""GELU, then a 1×1 convolution, keeping only GELU's input for the backward pass."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .dispatch import block_kernels, suits_block_kernels


def _plain(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.conv2d(F.gelu(hidden), weight, bias)


def gelu_projection(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        return checkpoint(_plain, hidden, weight, bias, use_reentrant=False)
    # Under autocast, `hidden` already has the dtype that the convolution would cast to.
    return _GeluProjection.apply(hidden, weight.to(hidden.dtype), bias.to(hidden.dtype))


class _GeluProjection(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(hidden, weight)
        activated = block_kernels().gelu(hidden) if suits_block_kernels(hidden) else F.gelu(hidden)
        return F.conv2d(activated, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight = ctx.saved_tensors

        def convolution_gradients(x: Tensor, wanted: list[bool]) -> tuple[Tensor, ...]:
            geometry = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
            return torch.ops.aten.convolution_backward(grad, x, weight, [len(weight)], *geometry, wanted)

        d_hidden = convolution_gradients(hidden, [True, False, False])[
            0
        ]  # of `hidden` it takes only the shape
        if suits_block_kernels(hidden) and suits_block_kernels(d_hidden) and not torch.is_grad_enabled():
            activated = block_kernels().gelu(hidden, d_hidden)
        else:  # these have derivatives of their own
            activated, d_hidden = F.gelu(hidden), torch.ops.aten.gelu_backward(d_hidden, hidden)
        if not any(ctx.needs_input_grad[1:]):
            return d_hidden, None, None
        return d_hidden, *convolution_gradients(activated, [False, True, True])[1:]
