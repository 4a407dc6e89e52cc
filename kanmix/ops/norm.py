"""A block's norms, alone or with the layer scale and the residual connection that follow them.

BatchNorm, GroupNorm with one group, and no norm at all differ only in where a channel's mean and variance come
from. So on a CPU one op serves them all.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .add_scaled import add_scaled, branch_scale
from .dispatch import (
    are_cpu_parameters,
    channels_last,
    empty_map,
    is_channels_last,
    kernels_for,
    may_fuse,
    needs_plain_gradients,
    needs_plain_operations,
    opaque,
    plain_gradients,
    product_dtype,
    suit_cpu_kernels,
)
from .group_norm import HAS_CPU_FAULT, GroupNorm, GuardedGroupNorm, group_norm, in_format_of

_GROUP_NORMS = (nn.GroupNorm, GuardedGroupNorm)
FUSED_NORMS = (nn.BatchNorm2d, *_GROUP_NORMS)
#: Up to this width, the kernels beat PyTorch's BatchNorm even by itself.
_NARROW = 96


class Norm(NamedTuple):
    """One call of a norm, as the kernels take it. The default changes nothing."""

    #: What the statistics are of: each channel of the 'batch', each whole 'image', or nothing if they are 'fixed'.
    over: str = "fixed"
    weight: Tensor | None = None
    bias: Tensor | None = None
    #: The fixed statistics, or the running ones to update.
    mean: Tensor | None = None
    variance: Tensor | None = None
    eps: float = 0.0
    momentum: float = 0.0


def start_norm(module: Any, x: Tensor) -> Norm | None:
    """`module` for the kernels, if they take it. BatchNorm then counts the batch, so the caller must run it.

    `x` must suit the CPU kernels.
    """
    if module is None:
        return Norm()
    kind = type(module)
    is_group_norm = kind in _GROUP_NORMS and module.num_groups == 1
    if not ((is_group_norm or kind is nn.BatchNorm2d) and may_fuse((module, kind)) and is_channels_last(x)):
        return None
    weight, bias = module.weight, module.bias
    mean, variance = (None, None) if is_group_norm else (module.running_mean, module.running_var)
    vectors = (weight, bias) if is_group_norm else (weight, bias, mean, variance)
    if not are_channel_vectors(x, *vectors):
        return None
    if is_group_norm:
        return Norm("image", weight, bias, eps=module.eps)
    if not module.training:
        return Norm("fixed", weight, bias, mean, variance, module.eps)
    if not module.track_running_stats or x.numel() == x.shape[1]:  # a single value is PyTorch's to report
        return None
    if module.momentum is None and torch.compiler.is_compiling():
        return None
    count = module.num_batches_tracked.add_(1)
    momentum = 1 / count.item() if module.momentum is None else module.momentum
    return Norm("batch", weight, bias, mean, variance, module.eps, momentum)


def are_channel_vectors(x: Tensor, *vectors: Tensor | None) -> bool:
    """Whether each has a value for each channel of `x`, as the CPU kernels read them."""
    shape = x.shape[1:2]
    for vector in vectors:
        if vector is None or vector.shape != shape or not vector.is_contiguous():
            return False
    return are_cpu_parameters(*vectors)  # type: ignore[arg-type]


def normalize(module: Any, x: Tensor, for_product: bool = False) -> Tensor:
    """module(x), in the memory format of `x`. `for_product` lets it round as autocast would before a product."""
    if isinstance(x, torch.fx.Proxy) or needs_plain_operations():
        return module(x)
    dtype, is_group_norm = product_dtype(x) if for_product else x.dtype, type(module) in _GROUP_NORMS
    # With no cast to share its pass with, PyTorch's own norms are mostly as fast. The compiler's are not.
    is_slow = HAS_CPU_FAULT if is_group_norm else x.ndim == 4 and x.shape[1] <= _NARROW
    gains = is_slow or dtype is not x.dtype or torch.compiler.is_compiling()
    if gains and suit_cpu_kernels(x) and (norm := start_norm(module, x)):
        return _add_normed(None, x, None, None, norm, dtype)
    if is_group_norm and may_fuse((module, type(module))):
        return group_norm(
            x, GroupNorm(module.num_groups, module.weight, module.bias, module.eps), for_product
        )
    return module(x) if for_product else in_format_of(x, module(x))


def add_normed(
    x: Tensor, branch: Tensor, module: nn.Module | None, scale: Tensor, keep: Tensor | None = None
) -> Tensor:
    """x + keep · scale · module(branch).

    Args:
        x, branch: (B, C, H, W).
        module: any norm, or None.
        scale: (C,).
        keep: (B, 1, 1, 1), drop path's factor for each image. It gets no gradient.
    """
    if (
        suit_cpu_kernels(x)
        and suit_cpu_kernels(branch)
        and x.shape == branch.shape
        and is_channels_last(x)
        and is_channels_last(branch)
        and are_channel_vectors(x, scale)
        and (norm := start_norm(module, branch))
    ):
        return _add_normed(x, branch, scale, keep, norm, torch.float32)
    return add_scaled(x, branch if module is None else module(branch), branch_scale(scale, keep))


def _add_normed(
    onto: Tensor | None, x: Tensor, scale: Tensor | None, keep: Tensor | None, norm: Norm, dtype: torch.dtype
) -> Tensor:
    if not torch.compiler.is_compiling():
        return _AddNormed.apply(onto, x, scale, keep, *norm, dtype)[0]
    # The compiler refuses one tensor given twice, and loses track of a symbolic eps.
    x, constant = x.view_as(x) if x is onto else x, torch.fx.experimental.symbolic_shapes.guard_scalar
    norm = norm._replace(eps=float(constant(norm.eps)), momentum=float(constant(norm.momentum)))
    if norm.over != "batch":
        return _AddNormed.apply(onto, x, scale, keep, *norm, dtype)[0]
    # An operator may not change its inputs unseen, so the running statistics move out here.
    out, factors = _AddNormed.apply(onto, x, scale, keep, *norm[:3], None, None, *norm[5:], dtype)
    count = x.numel() // x.shape[1]
    unbiased = (factors[0, 1] ** -2 - norm.eps).relu() * count / (count - 1)
    for running, new in ((norm.mean, factors[0, 0]), (norm.variance, unbiased)):
        running.lerp_(new, norm.momentum)  # type: ignore[union-attr]
    return out


def plain_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, over: str, eps: float, factors: Tensor
) -> Tensor:
    """What the kernels computed, in PyTorch's operations. Fixed statistics come from the kernels' `factors`."""
    if weight is None or bias is None:
        return x
    if over == "fixed":
        mean, rstd = factors[0, :2, :, None, None]
    else:
        axes = (0, 2, 3) if over == "batch" else (1, 2, 3)
        variance, mean = torch.var_mean(x.float(), axes, correction=0, keepdim=True)
        rstd = (variance + eps).rsqrt()
    return (x - mean) * rstd * weight[:, None, None] + bias[:, None, None]


def _empty_results(onto: Tensor | None, x: Tensor, *arguments: Any) -> list[Tensor]:
    sets = x.shape[0] if arguments[2] == "image" else 1
    return [empty_map(x, arguments[-1]), x.new_empty((sets, 4, x.shape[1]), dtype=torch.float32)]


@opaque("add_normed", _empty_results)
def run_norm(
    onto: Tensor | None,
    x: Tensor,
    scale: Tensor | None,
    keep: Tensor | None,
    over: str,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    eps: float,
    momentum: float,
    dtype: torch.dtype,
) -> list[Tensor]:
    """The result, and the factors from which the kernels get it again or go back."""
    out, factors = results = _empty_results(onto, x, scale, keep, over, dtype)
    maps = channels_last(x), onto if onto is None else channels_last(onto), out
    kernels_for("cpu", "norm").forward(
        over, maps, (factors, weight, bias, scale, keep, mean, variance), eps, momentum
    )
    return results


@opaque("add_normed_backward", lambda grad, x, factors, *_: [empty_map(x), factors.new_empty(3, x.shape[1])])
def _backward(
    grad: Tensor, x: Tensor, factors: Tensor, parameters: list[Tensor | None], over: str
) -> list[Tensor]:
    return kernels_for("cpu", "norm").backward(grad, x, over, factors, parameters)


class _AddNormed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        _, x, scale, keep, ctx.over, weight, bias, _, _, ctx.eps, _, _ = arguments
        out, factors = run_norm(*arguments)
        ctx.save_for_backward(x, weight, bias, scale, keep, factors)
        ctx.mark_non_differentiable(factors)
        return out, factors

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, scale, keep, factors = ctx.saved_tensors

        def plain(x: Tensor, weight: Tensor | None, bias: Tensor | None, scale: Tensor | None) -> Tensor:
            normed = plain_norm(x, weight, bias, ctx.over, ctx.eps, factors)
            return (normed if scale is None else branch_scale(scale, keep) * normed).to(grad.dtype)

        if needs_plain_gradients(grad):
            d_x, d_weight, d_bias, d_scale = plain_gradients(plain, (x, weight, bias, scale), grad)
        else:
            d_x, d_parameters = _backward(grad, x, factors, [weight, bias, scale, keep], ctx.over)
            d_weight, d_bias, d_scale = d_parameters.unbind()
        found = grad, d_x, d_scale, None, None, d_weight, d_bias, *[None] * 5
        return tuple(
            [each if needed else None for each, needed in zip(found, ctx.needs_input_grad, strict=True)]
        )
