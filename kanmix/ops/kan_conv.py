"""A depthwise convolution whose taps are curves."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from .depthwise import plain_depthwise
from .dispatch import (
    empty_gradients,
    empty_map,
    is_channels_last,
    kernels_for,
    may_fuse,
    needs_plain_gradients,
    opaque,
    plain_gradients,
    product_dtype,
    suit_cpu_kernels,
    suit_gpu_kernels,
)
from .formula import FORMULAS
from .kan import with_present_state
from .plain import at_least_float32
from .proof import Build, Example, if_real, kernel_obstacle
from .tracing import terms_for_export, trace

#: Past this many, a GPU's registers cannot hold a sum for each.
_MOST_TERMS_ON_GPU = 16


def kan_conv(x: Tensor, basis: nn.Module, weight: Tensor, bias: Tensor) -> Tensor:
    """out[c, p] = Σ_t Σ_m weight[c, m, t] · basis(x)[c, p + t, m] + bias[c], over the taps t inside the map.

    Args:
        x: (B, C, H, W).
        basis: a module from (..., C) to (..., C, M).
        weight: (C, M, k, k), with k odd; or (C, M + 1, k, k), whose last term is silu(x).
        bias: (C,).
    """
    if not may_fuse(*[(part, type(part)) for part in basis.modules()]):
        return plain_kan_conv(x, basis, weight, bias)
    channels, terms, height, width = weight.shape
    fits = x.ndim == 4 and x.shape[1:2] == bias.shape == (channels,) and height == width and height % 2
    path = _kernel_for(x, weight, bias) if fits else None
    if path and (traced := trace(basis, channels, x.device)):
        key, table = traced
        build = path, x.device, x.dtype, product_dtype(x), torch.is_grad_enabled()
        sizes = operator.index(terms), operator.index(height)  # numbers, under the compiler too
        if _may_run(key, build, sizes, if_real(basis, table)):
            out = _Node.apply(x, table, weight, bias, key, path, build[3])
            return out if is_channels_last(x) else out.contiguous()
    return checkpoint(plain_kan_conv, x, with_present_state(basis), weight, bias, use_reentrant=False)


@torch.compiler.assume_constant_result
def _may_run(key: str, build: tuple[Any, ...], sizes: tuple[int, int], basis: nn.Module | None) -> bool:
    has_a_weight_for_each_term = len(FORMULAS[key].terms) - sizes[0] in (0, 1)
    return has_a_weight_for_each_term and not kernel_obstacle(_example, key, Build(*build), sizes, basis)


def _kernel_for(x: Tensor, weight: Tensor, bias: Tensor) -> str | None:
    if weight.shape[1] <= _MOST_TERMS_ON_GPU and suit_gpu_kernels((), x, weight, bias):
        return "triton"
    return "cpu" if suit_cpu_kernels(x, weight, bias) else None


def _example(key: str, build: Build, terms: int, size: int) -> Example:
    """A case for the proof: two images, on which the filter fits whole and also hangs over every edge."""
    formula, height, width = FORMULAS[key], size + 1, size + 2

    def make_input(rows: Tensor) -> Tensor:
        return rows.view(2, height, width, -1).permute(0, 3, 1, 2)

    def kernel(*tensors: Tensor) -> Tensor:
        return _Node.apply(*tensors, key, build.path, build.product_dtype)

    weight_shape = formula.features, terms, size, size
    return Example(make_input, 2 * height * width, weight_shape, formula.features, kernel, plain_kan_conv)


def plain_kan_conv(x: Tensor, basis: Callable[[Tensor], Tensor], weight: Tensor, bias: Tensor) -> Tensor:
    return convolve_expansion(x, basis(at_least_float32(x.permute(0, 2, 3, 1))), weight, bias)


def exported_kan_conv(x: Tensor, basis: nn.Module, weight: Tensor, bias: Tensor) -> Tensor:
    """`plain_kan_conv` as a depthwise convolution for each term. A runtime has no fast grouped one."""
    terms = terms_for_export(basis, x, 1)
    if terms is None:
        return plain_kan_conv(x, basis, weight, bias)
    maps = [*terms.unbind(), F.silu(x)] if weight.shape[1] > len(terms) else terms.unbind()
    (first, filters), *others = zip(maps, weight[:, :, None].unbind(1), strict=True)
    return sum((plain_depthwise(*pair, None) for pair in others), plain_depthwise(first, filters, bias))


def convolve_expansion(x: Tensor, expansion: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The part of `plain_kan_conv` that TorchScript can take. `expansion` is (B, H, W, C, M)."""
    terms = expansion.to(x.dtype).permute(0, 3, 4, 1, 2)
    if weight.shape[1] > terms.shape[2]:
        terms = torch.cat([terms, F.silu(x).unsqueeze(2)], 2)
    maps = terms.clone(memory_format=torch.contiguous_format).flatten(1, 2)
    return F.conv2d(maps, weight, bias, padding=weight.shape[2] // 2, groups=weight.shape[0])


@opaque("kan_conv", lambda x, *arguments: [empty_map(x, arguments[-1])])
def _forward(
    x: Tensor, table: Tensor, weight: Tensor, bias: Tensor, key: str, path: str, dtype: torch.dtype
) -> list[Tensor]:
    return [kernels_for(path, "kan_conv").forward(FORMULAS[key], x, table, weight, bias, dtype)]


@opaque("kan_conv_backward", lambda x, *arguments: [empty_map(x), *empty_gradients(*arguments[:3])])
def _backward(
    x: Tensor, table: Tensor, weight: Tensor, bias: Tensor, grad: Tensor, key: str, path: str
) -> list[Tensor]:
    return list(kernels_for(path, "kan_conv").backward(FORMULAS[key], x, table, weight, grad))


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        table: Tensor,
        weight: Tensor,
        bias: Tensor,
        key: str,
        path: str,
        dtype: torch.dtype,
    ) -> Tensor:
        ctx.save_for_backward(x, table, weight, bias)
        ctx.key, ctx.path = key, path
        return _forward(x, table, weight, bias, key, path, dtype)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        def plain(x: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            bias = bias + table[:0].sum()  # autograd refuses an input that goes unused
            basis = partial(FORMULAS[ctx.key].expand, table=table)
            return plain_kan_conv(x.float(), basis, weight.float(), bias.float()).to(grad.dtype)

        saved = ctx.saved_tensors
        if needs_plain_gradients(grad):
            return *plain_gradients(plain, saved, grad), None, None, None
        return *_backward(*saved, grad, ctx.key, ctx.path), None, None, None
