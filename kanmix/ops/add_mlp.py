"""The second half of a block: the MLP, its layer scale and the residual connection.

The plain form keeps ten maps of the block's size for the backward pass: the MLP's input and output, and the hidden
layer before and after GELU. On every device GELU is recomputed. The CPU kernels keep at most the four before it.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .add_scaled import branch_scale
from .dispatch import (
    channels_last,
    empty_gradients,
    empty_map,
    is_channels_last,
    kernels_for,
    needs_plain_gradients,
    opaque,
    plain_gradients,
    product_dtype,
    suit_cpu_kernels,
    without_autocast,
)
from .norm import add_normed, normalize, plain_norm, run_norm, start_norm

#: Up to this width, a CPU computes the hidden layer again about as fast as it would store and fetch it.
RECOMPUTED_WIDTH = 64
#: Our products take whole vectors. With narrower ones, PyTorch's are faster.
_LEAST_LANES = 8


def plain_mlp(normed: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    return _narrow(_widen(normed, w1, b1), w2, b2)


def _widen(normed: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    # As linear layers: a GPU's convolution would add each bias in a pass of its own.
    return F.linear(normed.permute(0, 2, 3, 1), weight.flatten(1), bias)


def _narrow(
    hidden: Tensor, weight: Tensor, bias: Tensor, gelu: Callable[[Tensor], Tensor] = F.gelu
) -> Tensor:
    return F.linear(gelu(hidden), weight.flatten(1), bias).permute(0, 3, 1, 2)


@opaque("gelu", lambda hidden: [hidden.new_empty(hidden.shape)])
def _cpu_gelu(hidden: Tensor) -> list[Tensor]:
    """For inference, where it is faster than the compiler's own."""
    out = hidden.new_empty(hidden.shape)
    kernels_for("cpu", "mlp").gelu(hidden.contiguous().flatten(0, 2), out)
    return [out]


def _lean_mlp(normed: Tensor, *layers: Tensor) -> Tensor:
    """`plain_mlp`, keeping the hidden layer only as it is before GELU."""
    on_cpu, with_grad = suit_cpu_kernels(normed, *layers), torch.is_grad_enabled()
    if not torch.compiler.is_compiling() and (on_cpu or with_grad):
        return _Mlp.apply(normed, on_cpu, with_grad, *layers)
    hidden, (w2, b2) = _widen(normed, *layers[:2]), layers[2:]
    if with_grad:
        return checkpoint(_narrow, hidden, w2, b2, use_reentrant=False, preserve_rng_state=False)
    return _narrow(hidden, w2, b2, (lambda values: _cpu_gelu(values)[0]) if on_cpu else F.gelu)


def add_mlp(
    x: Tensor,
    norm: nn.Module,
    fc1: tuple[Tensor, Tensor],
    fc2: tuple[Tensor, Tensor],
    scale: Tensor,
    keep: Tensor | None = None,
) -> Tensor:
    """x + keep · scale · fc2(gelu(fc1(norm(x)))).

    Args:
        x: (B, C, H, W).
        norm: any module that keeps the shape.
        fc1: a (F, C, 1, 1) weight and a (F,) bias.
        fc2: a (C, F, 1, 1) weight and a (C,) bias.
        scale: (C,).
        keep: (B, 1, 1, 1), drop path's factor for each image. It gets no gradient.
    """
    features, channels = fc1[0].shape[:2]
    on_kernels = (
        suit_cpu_kernels(x, *fc1, *fc2, scale)
        and x.dtype is product_dtype(x) is torch.float32  # PyTorch's own products use bfloat16 instructions
        and math.gcd(features, channels) % _LEAST_LANES == 0
        and x.shape[1:2] == scale.shape == fc2[1].shape == (channels,)  # a misfit is PyTorch's to report
        and (*fc1[1].shape, *fc2[0].shape) == (features, channels, features, 1, 1)
        and sys.platform != "darwin"  # Apple's own products run on a matrix unit
    )
    layers = *fc1, *fc2, scale, keep, torch.is_grad_enabled()
    if on_kernels and not torch.compiler.is_compiling() and (own := start_norm(norm, x)):
        return _AddMlp.apply(x, None, own.weight, own.bias, *layers, own)
    normed = normalize(norm, x, for_product=True)
    if on_kernels and suit_cpu_kernels(normed) and (normed.shape, normed.dtype) == (x.shape, x.dtype):
        normed = x.view_as(x) if normed is x else normed  # the compiler refuses one tensor given twice
        out = _AddMlp.apply(x, normed, None, None, *layers, None)
        return out if is_channels_last(x) else out.contiguous()
    # CUDA's own GroupNorm gives a contiguous float32 map. This one copy both casts and transposes it.
    normed = normed.to(product_dtype(normed), memory_format=torch.channels_last)
    return add_normed(x, _lean_mlp(normed, *fc1, *fc2), None, scale, keep)


def _rows(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def _map(rows: Tensor, like: Tensor) -> Tensor:
    return rows.view(like.shape[0], *like.shape[2:], rows.shape[1]).permute(0, 3, 1, 2)


def _contiguous(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.contiguous() for tensor in tensors]


def _flat(w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> list[Tensor]:
    return _contiguous((w1.flatten(1), b1, w2.flatten(1), b2))


class _Mlp(torch.autograd.Function):
    """With PyTorch's own products. `checkpoint` does the same, in Python that takes longer than a GPU's work."""

    @staticmethod
    def forward(ctx: Any, normed: Tensor, on_cpu: bool, with_grad: bool, *layers: Tensor) -> Tensor:
        w1, b1, w2, b2 = _flat(*(tensor.to(product_dtype(tensor)) for tensor in layers))
        hidden = torch.addmm(b1, _rows(normed), w1.t())
        ctx.save_for_backward(normed, *layers, hidden, w1, w2)
        ctx.gelu = kernels_for("cpu", "mlp").gelu if on_cpu else None
        active = (
            ctx.gelu(hidden, torch.empty_like(hidden) if with_grad else hidden) if on_cpu else F.gelu(hidden)
        )
        return _map(torch.addmm(b2, active, w2.t()), normed)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        normed, *layers, hidden, w1, w2 = ctx.saved_tensors
        if needs_plain_gradients(grad):
            d_normed, *found = plain_gradients(
                lambda *inputs: plain_mlp(*(each.to(grad.dtype) for each in inputs)), (normed, *layers), grad
            )
            return d_normed, None, None, *found
        with without_autocast():  # the dtypes are those of the forward pass
            grad, trains = _rows(grad), any(ctx.needs_input_grad[1:])
            if ctx.gelu and trains:  # one pass gives GELU again, and goes back through it
                d_hidden = grad @ w2
                d_w2 = grad.t() @ ctx.gelu(hidden.contiguous(), torch.empty_like(d_hidden), d_hidden)
            else:
                d_w2 = grad.t() @ F.gelu(hidden) if trains else None
                d_hidden = torch.ops.aten.gelu_backward(grad @ w2, hidden)
            d_normed = _map(d_hidden @ w1, normed)
            if d_w2 is None:
                return d_normed, *[None] * 6
            d_w1 = (d_hidden.t() @ _rows(normed)).view_as(layers[0])
            return d_normed, None, None, d_w1, d_hidden.sum(0), d_w2.view_as(layers[2]), grad.sum(0)


def _empty_hidden(x: Tensor, w1: Tensor, keeps: bool) -> Tensor:
    return x.new_empty(x.numel() // x.shape[1] if keeps else 0, w1.shape[0])


@opaque(
    "add_mlp", lambda x, normed, layers, scales, keeps: [empty_map(x), _empty_hidden(x, layers[0], keeps)]
)
def _forward(x: Tensor, normed: Tensor, layers: list[Tensor], scales: Tensor, keeps: bool) -> list[Tensor]:
    """The result, and the hidden layer, which is empty unless it `keeps` that."""
    hidden, tensors = (
        _empty_hidden(x, layers[0], keeps),
        (channels_last(x), channels_last(normed), _contiguous(layers)),
    )
    return [
        kernels_for("cpu", "mlp").forward(*tensors, scales.contiguous(), hidden if keeps else None),
        hidden,
    ]


@opaque(
    "add_mlp_backward",
    lambda grad, normed, layers, scale, hidden, trains: [empty_map(grad), *empty_gradients(*layers, scale)][
        : 6 if trains else 1
    ],
)
def _backward(
    grad: Tensor, normed: Tensor, layers: list[Tensor], scale: Tensor, hidden: Tensor, trains: bool
) -> list[Tensor]:
    tensors = channels_last(grad), channels_last(normed), _contiguous(layers), scale.contiguous()
    return kernels_for("cpu", "mlp").backward(
        *tensors, hidden.contiguous() if hidden.numel() else None, trains
    )


class _AddMlp(torch.autograd.Function):
    """It takes either the `normed` map, or the norm that makes that of x. It then need not keep the map."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, normed: Any, *arguments: Any) -> Tensor:
        weight, bias, *layers, scale, keep, with_grad, ctx.norm = arguments
        source, factors = normed, None
        if ctx.norm:
            source, (normed, factors) = x, run_norm(None, x, None, None, *ctx.norm, x.dtype)
        features, channels = layers[0].shape[:2]
        recomputes = channels <= RECOMPUTED_WIDTH and features > 2 * channels  # a smaller one saves little
        keeps = with_grad and any(ctx.needs_input_grad) and not recomputes
        out, hidden = _forward(x, normed, layers, scale if keep is None else branch_scale(scale, keep), keeps)
        ctx.save_for_backward(source, weight, bias, *layers, scale, keep, factors, hidden)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, keep, factors, hidden = ctx.saved_tensors
        (source, weight, bias, *layers, scale), norm = inputs, ctx.norm

        def plain(source: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Tensor) -> Tensor:
            normed = plain_norm(source, weight, bias, norm.over, norm.eps, factors) if norm else source
            return branch_scale(rest[-1], keep) * plain_mlp(normed, *rest[:-1])

        if needs_plain_gradients(grad):
            with without_autocast():  # as it was in the forward pass
                d_source, *found = plain_gradients(plain, inputs, grad)
            return *((grad + d_source, None) if norm else (grad, d_source)), *found, None, None, None
        normed = kernels_for("cpu", "norm").again(source, norm.over, factors) if norm else source
        trains = any(ctx.needs_input_grad[4:])
        d_normed, *found = _backward(
            grad if keep is None else grad * keep, normed, layers, scale, hidden, trains
        )
        rest = found if trains else [None] * 5
        if not norm:
            return grad, d_normed, None, None, *rest, None, None, None
        parameters = weight, bias, None, None
        d_x, (d_weight, d_bias, _) = kernels_for("cpu", "norm").backward(
            d_normed, source, norm.over, factors, parameters, onto=channels_last(grad)
        )
        return d_x, None, d_weight, d_bias, *rest, None, None, None
