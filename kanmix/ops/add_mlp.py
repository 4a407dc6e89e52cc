"""The second half of a block: the MLP, its layer scale and the residual connection.

The plain form keeps ten maps of the block's size for the backward pass: the MLP's input and output, and the hidden
layer before and after GELU. On every device GELU is recomputed. The CPU kernels keep at most the four before it.
"""

import math
import sys
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .add_scaled import add_scaled, branch_scale
from .dispatch import (
    is_channels_last,
    kernels_for,
    needs_plain_gradients,
    plain_gradients,
    product_dtype,
    suit_cpu_kernels,
    without_autocast,
)
from .group_norm import GroupNorm, torch_group_norm

#: Up to this width, a CPU computes the hidden layer again about as fast as it would store and fetch it.
RECOMPUTED_WIDTH = 64


def plain_mlp(normed: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    return _narrow(_widen(normed, w1, b1), w2, b2)


def _widen(normed: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # As linear layers: a GPU's convolution would add each bias in a pass of its own.
    return F.linear(normed.permute(0, 2, 3, 1), weight.flatten(1), bias)


def _narrow(hidden: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(F.gelu(hidden), weight.flatten(1), bias).permute(0, 3, 1, 2)


def _lean_mlp(normed: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """`plain_mlp`, keeping the hidden layer only as it is before GELU."""
    if not torch.is_grad_enabled():
        return plain_mlp(normed, w1, b1, w2, b2)
    if not torch.compiler.is_compiling():
        return _Mlp.apply(normed, w1, b1, w2, b2)
    return checkpoint(_narrow, _widen(normed, w1, b1), w2, b2, use_reentrant=False, preserve_rng_state=False)


def add_mlp(
    x: Tensor,
    normed: Tensor,
    fc1: tuple[Tensor, Tensor],
    fc2: tuple[Tensor, Tensor],
    scale: Tensor,
    keep: Tensor | None = None,
    norm: GroupNorm | None = None,
) -> Tensor:
    """x + keep · scale · fc2(gelu(fc1(normed))).

    Args:
        x, normed: (B, C, H, W).
        fc1: a (F, C, 1, 1) weight and a (F,) bias.
        fc2: a (C, F, 1, 1) weight and a (C,) bias.
        scale: (C,).
        keep: (B, 1, 1, 1), drop path's factor for each image. It gets no gradient.
        norm: what made `normed` of `x`, if a GroupNorm did. Then the kernels need not keep `normed`.
    """
    features, channels = fc1[0].shape[:2]
    if (
        suit_cpu_kernels(math.gcd(features, channels), x, normed, *fc1, *fc2, scale)
        and x.shape == normed.shape  # a misfit is PyTorch's to report
        and x.shape[1:2] == scale.shape == fc2[1].shape == (channels,)
        and (*fc1[1].shape, *fc2[0].shape) == (features, channels, features, 1, 1)
        and sys.platform != "darwin"  # Apple's own products run on a matrix unit
    ):
        out = _AddMlp.apply(x, normed, *fc1, *fc2, scale, keep, norm, torch.is_grad_enabled())
        return out if is_channels_last(x) else out.contiguous()
    # CUDA's own GroupNorm gives a contiguous float32 map. This one copy both casts and transposes it.
    normed = normed.to(product_dtype(normed), memory_format=torch.channels_last)
    return add_scaled(x, _lean_mlp(normed, *fc1, *fc2), branch_scale(scale, keep))


def _rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def _map(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.shape[0], *like.shape[2:], rows.shape[1]).permute(0, 3, 1, 2)


def _flat(w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> list[Tensor]:
    return [tensor.contiguous() for tensor in (w1.flatten(1), b1, w2.flatten(1), b2)]


class _Mlp(torch.autograd.Function):
    """In PyTorch's own operations. `checkpoint` does the same, in Python that takes longer than a GPU's work."""

    @staticmethod
    def forward(ctx: Any, normed: Tensor, *layers: Tensor) -> Tensor:
        w1, b1, w2, b2 = _flat(*(tensor.to(product_dtype(tensor)) for tensor in layers))
        hidden = torch.addmm(b1, _rows(normed), w1.t())
        ctx.save_for_backward(normed, *layers, hidden, w1, w2)
        return _map(torch.addmm(b2, F.gelu(hidden), w2.t()), normed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        normed, *layers, hidden, w1, w2 = ctx.saved_tensors
        if needs_plain_gradients(grad):
            return plain_gradients(
                lambda *inputs: plain_mlp(*(each.to(grad.dtype) for each in inputs)), (normed, *layers), grad
            )
        with without_autocast():  # the dtypes are those of the forward pass
            grad, trains = _rows(grad), any(ctx.needs_input_grad[1:])
            d_w2 = (grad.t() @ F.gelu(hidden)).view_as(layers[2]) if trains else None
            d_hidden = torch.ops.aten.gelu_backward(grad @ w2, hidden)
            d_normed = _map(d_hidden @ w1, normed)
            if not trains:
                return d_normed, None, None, None, None
            d_w1 = (d_hidden.t() @ _rows(normed)).view_as(layers[0])
            return d_normed, d_w1, d_hidden.sum(0), d_w2, grad.sum(0)


class _AddMlp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, normed: Tensor, *arguments: Any) -> Tensor:
        *layers, scale, keep, norm, with_grad = arguments
        rows, hidden = _rows(x), None
        if with_grad and any(ctx.needs_input_grad) and x.shape[1] > RECOMPUTED_WIDTH:
            hidden = x.new_empty(rows.shape[0], layers[1].shape[0])
        out = torch.empty_like(x, memory_format=torch.channels_last)
        kernels_for("cpu", "mlp").forward(
            rows, _rows(normed), *_flat(*layers), branch_scale(scale, keep).contiguous(), hidden, _rows(out)
        )
        ctx.norm = norm and partial(torch_group_norm, num_groups=norm.groups, eps=norm.eps)
        source = (x, norm.weight, norm.bias) if norm else (normed, None, None)
        ctx.save_for_backward(*source, *layers, scale, keep, hidden)
        return out

    @staticmethod
    @torch.autocast("cpu", enabled=False)  # as it was in the forward pass
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        source, norm_weight, norm_bias, *layers, scale, keep, hidden = ctx.saved_tensors
        normed = ctx.norm(source, weight=norm_weight, bias=norm_bias) if ctx.norm else source
        kept = grad if keep is None else grad * keep
        if needs_plain_gradients(grad):
            found = plain_gradients(
                lambda scale, *rest: branch_scale(scale) * plain_mlp(*rest), (scale, normed, *layers), kept
            )
            return grad, *found[1:], found[0], None, None, None
        trains = any(ctx.needs_input_grad[2:])
        d_normed, *rest = kernels_for("cpu", "mlp").backward(
            _rows(kept), _rows(normed), *_flat(*layers), scale, hidden, trains
        )
        rest = [d if d is None else d.view_as(p) for d, p in zip(rest, [*layers, scale], strict=True)]
        return grad, _map(d_normed, grad), *rest, None, None, None
