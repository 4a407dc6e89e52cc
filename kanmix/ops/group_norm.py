"""GroupNorm, with its result in the memory format of its input."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dispatch import (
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


torch.fx.wrap("plain_group_norm")  # FX cannot trace its choice by device
torch_group_norm: Callable[..., Tensor] = plain_group_norm if HAS_CPU_FAULT else F.group_norm


class GuardedGroupNorm(nn.GroupNorm):
    """GroupNorm, for the releases of PyTorch whose own may crash on a channels-last map."""

    def forward(self, x: Tensor) -> Tensor:
        return plain_group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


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
