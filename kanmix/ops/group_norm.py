"""GroupNorm, with its result in the memory format of its input."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .dispatch import (
    are_ordinary,
    channels_last,
    is_channels_last,
    is_exporting,
    is_small_for_a_gpu,
    kernels_for,
    needs_plain_gradients,
    plain_gradients,
    product_dtype,
    suit_gpu_kernels,
)

#: Before 2.14, the backward pass on a CPU crashes on a channels-last map whose own gradient is not wanted, as
#: after a frozen stage.
HAS_CPU_FAULT = torch.__version__ < "2.14"


class GroupNorm(NamedTuple):
    """The arguments of `F.group_norm` after the map."""

    groups: int
    weight: Tensor
    bias: Tensor
    eps: float


def group_norm(x: Tensor, norm: GroupNorm, for_product: bool = False) -> Tensor:
    """`F.group_norm` of a (B, C, H, W) map. `for_product` lets it round as autocast would before a product."""
    groups, weight, bias, eps = norm
    if not (
        groups == 1
        and weight is not None
        and bias is not None
        and suit_gpu_kernels((x,), weight, bias)
        and not is_small_for_a_gpu(x)  # second, or it would bound the sizes of a traced graph
        and weight.shape == bias.shape == x.shape[1:2]  # a misfit is PyTorch's to report
    ):
        if HAS_CPU_FAULT and _suits_own_backward(x, weight, bias):
            return _WithInputGradient.apply(x, weight, bias, groups, eps)
        normed = torch_group_norm(x, *norm)
        return normed if for_product else in_format_of(x, normed)
    dtype = torch.float32 if torch.is_autocast_enabled("cuda") else x.dtype
    return _GroupNorm.apply(x, weight, bias, eps, product_dtype(x) if for_product else dtype)


def plain_group_norm(
    x: Tensor, num_groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """`F.group_norm`, kept off the kernel that has the fault by a copy."""
    if not torch.jit.is_scripting() and is_exporting():
        return F.group_norm(x, num_groups, weight, bias, eps)
    if x.is_cpu and torch.is_grad_enabled():  # three axes are never channels-last, even where the map is 1×1
        return F.group_norm(x.flatten(2), num_groups, weight, bias, eps).view_as(x)
    return F.group_norm(x, num_groups, weight, bias, eps)


torch_group_norm: Callable[..., Tensor] = plain_group_norm if HAS_CPU_FAULT else F.group_norm


def _suits_own_backward(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> bool:
    if torch.compiler.is_compiling() or weight is None or bias is None or not are_ordinary(x, weight, bias):
        return False
    is_only_channels_last = is_channels_last(x) and not x.is_contiguous()
    return x.is_cpu and is_only_channels_last and x.dtype == weight.dtype and weight.shape == x.shape[1:2]


class _WithInputGradient(torch.autograd.Function):
    """PyTorch's own kernels, always asked for the map's gradient. This avoids the fault without a copy to keep."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float) -> Tensor:
        sizes = (x.shape[0], x.shape[1], x.shape[2] * x.shape[3], groups)
        out, mean, rstd = torch.native_group_norm(x, weight, bias, *sizes, eps)
        ctx.sizes, ctx.eps = sizes, eps
        ctx.save_for_backward(x, weight, bias, mean, rstd)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, mean, rstd = ctx.saved_tensors
        if needs_plain_gradients(grad):
            found = plain_gradients(
                lambda x, w, b: plain_group_norm(x, ctx.sizes[-1], w, b, ctx.eps), (x, weight, bias), grad
            )
        else:
            found = torch.ops.aten.native_group_norm_backward(
                channels_last(grad), x, mean, rstd, weight, *ctx.sizes, [True, True, True]
            )
        return *found, None, None


def in_format_of(x: Tensor, normed: Tensor) -> Tensor:
    """CUDA's GroupNorm gives a contiguous map, whatever it takes."""
    return channels_last(normed) if is_channels_last(x) else normed


def _plain(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return F.group_norm(x.float(), 1, weight.float(), bias.float(), eps)


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float, dtype: torch.dtype) -> Tensor:
        out, moments = kernels_for("triton", "group_norm").forward(x, weight, bias, eps, dtype)
        ctx.save_for_backward(x, weight, bias, moments)
        ctx.eps = eps
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, moments = ctx.saved_tensors
        if needs_plain_gradients(grad):
            return *plain_gradients(partial(_plain, eps=ctx.eps), (x, weight, bias), grad.float()), None, None
        return *kernels_for("triton", "group_norm").backward(x, weight, moments, grad), None, None
