"""The KAN layer: its plain formula, the same a tile at a time, and the node that runs a kernel."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from ..errors import KanmixError, unknown
from .dispatch import (
    KERNEL_DTYPES,
    are_ordinary,
    channels_last,
    is_channels_last,
    is_exporting,
    kernels_for,
    may_fuse,
    plain_gradients,
    product_dtype,
)
from .formula import FORMULAS
from .patches import cut_patches, join_patches
from .plain import at_least_float32
from .proof import Build, Example, if_real, kernel_obstacle
from .tracing import terms_for_export, trace
from .triton import triton_obstacle

PATHS = ("auto", "plain", "tiled", "cpu", "triton")

# Terms in a tile: what stays in a CPU's cache, or what keeps a GPU busy.
CPU_TILE_VALUES = 1 << 19
GPU_TILE_VALUES = 1 << 25
MIN_TILE_ROWS = 64
#: Up to this many terms in all, tiles are slower than the plain formula, so 'auto' does without them.
KEPT_VALUES = 1 << 23
#: A layer with more weights is proved on fewer outputs, so that the proof takes little time and memory.
_MOST_WEIGHTS_IN_A_PROOF = 1 << 20


def kan(
    x: Tensor, basis: nn.Module, weight: Tensor, bias: Tensor | None, patch_size: int = 0, path: str = "auto"
) -> Tensor:
    """out[o] = Σ_f (Σ_m weight[f, m, o] · basis(x)[f, m] + weight[f, M, o] · silu(x[f])) + bias[o].

    Args:
        x: (..., F); or, with a `patch_size`, a (B, C, H, W) map.
        basis: a module from (..., F) to (..., F, M).
        weight: (F, M + 1, O).
        bias: (O,), or None.
        patch_size: p, where F = O = p². Each p×p patch t of each channel then becomes t + kan(t).
        path: one of `PATHS`.

    Returns:
        (..., O), or a map of the shape of `x`.
    """
    if not torch.jit.is_tracing():
        _check_input(x, weight, patch_size)
    chosen, traced = choose_path(path, x, basis, weight, patch_size)
    if traced is None:
        layer = plain_kan if chosen == "plain" or (path == "auto" and _is_small(x, weight)) else _tiled_kan
        layer = _exported_kan if is_exporting() and path != "plain" else layer
        out = _on_patches(functools.partial(layer, basis=basis, weight=weight, bias=bias), x, patch_size)
        as_kernels_do = patch_size and chosen == "tiled" and is_channels_last(x)
        return out.contiguous(memory_format=torch.channels_last) if as_kernels_do else out
    key, table = traced
    bias = weight.new_zeros(weight.shape[2]) if bias is None else bias
    rows = x if patch_size or x.ndim == 2 else x.reshape(-1, x.shape[-1])
    tensors = rows, table, weight.float(), bias.float()
    run = _Node.apply if _are_real(*tensors) else torch.ops.kanmix.kan
    out = run(*tensors, key, patch_size, chosen, product_dtype(x))
    return out if rows is x else out.view(*x.shape[:-1], weight.shape[2])


def plain_kan(x: Tensor, basis: Callable[[Tensor], Tensor], weight: Tensor, bias: Tensor | None) -> Tensor:
    """`kan` on (..., F), as its formula reads. Every other path is tested against this."""
    return kan_from_expansion(x, basis(at_least_float32(x)), weight, bias)


def kan_from_expansion(x: Tensor, expansion: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The part of `plain_kan` that TorchScript can take. `expansion` is (..., F, M)."""
    base = F.linear(F.silu(x), weight[:, -1].t(), bias)
    return base + F.linear(expansion.flatten(-2).to(x.dtype), weight[:, :-1].flatten(0, 1).t())


def _exported_kan(x: Tensor, basis: Any, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`plain_kan`, with the rows along the last axis."""
    columns = x.reshape(-1, weight.shape[0]).t()
    terms = terms_for_export(basis, columns, 0)
    if terms is None:
        return plain_kan(x, basis, weight, bias)
    by_term = weight.permute(2, 1, 0)
    out = by_term[:, :-1].flatten(1) @ terms.flatten(0, 1) + by_term[:, -1] @ F.silu(columns)
    return (out if bias is None else out + bias[:, None]).t().reshape(*x.shape[:-1], weight.shape[2])


def _is_small(x: Tensor, weight: Tensor) -> bool:
    return not torch.compiler.is_compiling() and x.numel() * weight.shape[1] <= KEPT_VALUES


def with_present_state(basis: nn.Module) -> Callable[[Tensor], Tensor]:
    """For recomputing: under functional_call the module holds other tensors by the time of the backward pass."""
    state = {**dict(basis.named_parameters()), **dict(basis.named_buffers())}
    return lambda values: functional_call(basis, state, values)


def _tiled_kan(x: Tensor, basis: nn.Module, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The plain formula, holding one tile's expansion at a time."""
    expand = with_present_state(basis)

    def layer(rows: Tensor) -> Tensor:
        return plain_kan(rows, expand, weight, bias)

    if torch.compiler.is_compiling():  # a loop would be unrolled, and the compiler tiles by itself
        return checkpoint(layer, x, use_reentrant=False)
    values = CPU_TILE_VALUES if x.is_cpu else GPU_TILE_VALUES
    tiles = x.reshape(-1, x.shape[-1]).split(max(MIN_TILE_ROWS, values // weight[..., 0].numel()))
    run = functools.partial(checkpoint, layer, use_reentrant=False) if torch.is_grad_enabled() else layer
    return torch.cat([run(tile) for tile in tiles]).view(*x.shape[:-1], weight.shape[-1])


def _on_patches(layer: Callable[[Tensor], Tensor], x: Tensor, patch_size: int) -> Tensor:
    if not patch_size:
        return layer(x)
    patches = cut_patches(x, patch_size)
    return join_patches(patches + layer(patches), patch_size, x)


def _check_input(x: Tensor, weight: Tensor, patch_size: int) -> None:
    features, _, outputs = weight.shape
    if patch_size and not features == outputs == patch_size**2:
        raise KanmixError(
            f"A KAN layer from {features} to {outputs} cannot mix patches of size {patch_size}."
        )
    if x.ndim != 4 if patch_size else x.shape[-1:] != (features,):
        wanted = "(B, C, H, W)" if patch_size else f"(..., {features})"
        raise KanmixError(f"This KAN layer takes {wanted} input, not {tuple(x.shape)}.")


def check_path(path: str) -> str:
    if path not in PATHS:
        raise unknown("path", path, PATHS)
    return path


def choose_path(
    requested: str, x: Tensor, basis: nn.Module, weight: Tensor, patch_size: int = 0
) -> tuple[str, tuple[str, Tensor] | None]:
    """The path that `kan` takes, and for a kernel the traced basis. A forced kernel that cannot run is an error."""
    if check_path(requested) == "plain" or not may_fuse(*[(part, type(part)) for part in basis.modules()]):
        return "plain", None
    if requested == "tiled":
        return "tiled", None
    kernel = _kernel_for(x) if requested == "auto" else requested
    if x.dtype not in KERNEL_DTYPES or weight.dtype not in KERNEL_DTYPES:
        obstacle: str | None = (
            f"the kernels compute in float32, and got {x.dtype} input for {weight.dtype} weights"
        )
    elif kernel == "cpu":
        obstacle = None if x.is_cpu else f"the input is on {x.device}"
    else:
        obstacle = triton_obstacle(x.device)
    traced = None if obstacle else trace(basis, weight.shape[0], x.device)
    if traced is None:
        obstacle = obstacle or f"{type(basis).__name__}.forward cannot be traced"
    else:
        sizes = operator.index(weight.shape[2]), operator.index(patch_size)  # numbers, under the compiler too
        build = kernel, x.device, x.dtype, product_dtype(x), torch.is_grad_enabled()
        obstacle = _kernel_obstacle(traced[0], build, sizes, if_real(basis, traced[1]))
    if not obstacle:
        return kernel, traced
    if requested != "auto":
        raise KanmixError(f"The {kernel!r} path cannot run: {obstacle}. Use 'auto', 'tiled' or 'plain'.")
    return "tiled", None


def _kernel_for(x: Tensor) -> str:
    return "triton" if x.is_cuda else "cpu"


@torch.compiler.assume_constant_result
def _kernel_obstacle(
    key: str, build: tuple[Any, ...], sizes: tuple[int, ...], basis: nn.Module | None
) -> str | None:
    return kernel_obstacle(example, key, Build(*build), sizes, basis)


def example(key: str, build: Build, outputs: int, patch_size: int) -> Example:
    """A case for the proof. Triton compiles for the layout too, so it is the usual one: whole tiles, channels last."""
    features, terms = FORMULAS[key].features, len(FORMULAS[key].terms)
    if not patch_size and features * terms * outputs > _MOST_WEIGHTS_IN_A_PROOF:
        outputs = min(outputs, 64 + outputs % 64)

    row_count = 256 if patch_size or build.path == "triton" else min(256, 8 + 2048 // features)

    def make_input(rows: Tensor) -> Tensor:
        if not patch_size:
            return rows
        side = 2 * patch_size
        return channels_last(rows.view(1, 64, side, side)[..., patch_size // 2 :])  # with partial patches

    def kernel(*tensors: Tensor) -> Tensor:
        return _Node.apply(*tensors, key, patch_size, build.path, build.product_dtype)

    def plain(x: Tensor, *layer: Any) -> Tensor:
        return _on_patches(lambda rows: plain_kan(rows, *layer), x, patch_size)

    return Example(make_input, row_count, (features, terms, outputs), outputs, kernel, plain)


# The kernels as ops, for torch.compile, fake tensors and batches of gradients.
_OPTIONS = "str formula, int patch_size, str path, ScalarType dot_dtype"
torch.library.define(
    "kanmix::kan", f"(Tensor x, Tensor table, Tensor weight, Tensor bias, {_OPTIONS}) -> Tensor"
)
torch.library.define(
    "kanmix::kan_backward",
    f"(Tensor x, Tensor table, Tensor weight, Tensor grad, {_OPTIONS}) -> (Tensor, Tensor, Tensor, Tensor)",
)


def _empty_output(x: Tensor, _table: Tensor, weight: Tensor, _bias: Tensor, *options: Any) -> Tensor:
    """As in the plain formula, rows come out in the product's dtype, and a residual may promote it."""
    _, patch_size, _, dot_dtype = options
    if patch_size:
        return torch.empty_like(x, dtype=torch.promote_types(x.dtype, dot_dtype))
    return x.new_empty(x.shape[0], weight.shape[2], dtype=dot_dtype)


def _forward(x: Tensor, table: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
    key, patch_size, path, dot_dtype = options
    formula = FORMULAS[key]
    # The kernels trust these sizes, and read raw memory.
    _check_input(x, weight, patch_size)
    if (table.shape, weight.shape) != (
        (formula.features, formula.columns),
        (len(table), len(formula.terms), len(bias)),
    ):
        shapes = f"{len(formula.terms) - 1} bases, weights of {tuple(weight.shape)} and a bias of {tuple(bias.shape)}"
        raise KanmixError(f"The parts of the KAN layer do not fit: {shapes}.")
    if not x.device == table.device == weight.device == bias.device:
        raise KanmixError(f"The KAN layer's input is on {x.device}, and its weight on {weight.device}.")
    out = _empty_output(x, table, weight, bias, *options)
    if out.numel():
        kernels_for(path, "kan").forward(formula, x, table, weight, bias, out, patch_size, dot_dtype)
    return out


def _zero_gradients(x: Tensor, table: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return torch.empty_like(x), *(
        weight.new_zeros(shape) for shape in (table.shape, weight.shape, weight.shape[2:])
    )


def _backward(x: Tensor, table: Tensor, weight: Tensor, grad: Tensor, *options: Any) -> tuple[Tensor, ...]:
    """The gradients of x, the table, the weight and the bias."""
    if not grad.numel():
        return _zero_gradients(x, table, weight)
    (key, patch_size, path, dot_dtype), dx = options, torch.empty_like(x)
    return dx, *kernels_for(path, "kan").backward(
        FORMULAS[key], x, table, weight, grad, dx, patch_size, dot_dtype
    )


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor | None = None) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    saved, (key, patch_size, *_) = ctx.saved_tensors, ctx.options
    if not torch.is_grad_enabled():
        run = _backward if _are_real(grad) else torch.ops.kanmix.kan_backward
        return *run(*saved[:3], grad, *ctx.options), None, None, None, None

    def formula(x: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        basis = functools.partial(FORMULAS[key].expand, table=table)
        bias = bias + table[:0].sum()  # autograd refuses an input that goes unused
        return _on_patches(lambda rows: plain_kan(rows, basis, weight, bias), x.float(), patch_size).to(
            grad.dtype
        )

    return *plain_gradients(formula, saved, grad), None, None, None, None  # to be differentiated in turn


def _are_real(*tensors: Tensor) -> bool:
    return not torch.compiler.is_compiling() and are_ordinary(*tensors)


class _Node(torch.autograd.Function):
    """The op without PyTorch's dispatcher, which takes as long as the kernel does on a small map."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _save_inputs(ctx, inputs)
        return _forward(*inputs)

    backward = staticmethod(_gradients)


torch.library.impl("kanmix::kan", "default", _forward)
torch.library.impl("kanmix::kan_backward", "default", _backward)
torch.library.register_fake("kanmix::kan", _empty_output)
torch.library.register_fake("kanmix::kan_backward", _zero_gradients)
torch.library.register_autograd("kanmix::kan", _gradients, setup_context=_save_inputs)
