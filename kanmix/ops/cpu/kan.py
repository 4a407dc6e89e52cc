"""Runs the CPU kernel on tensors. It computes in float32, whatever their dtype."""

import math

import torch
from torch import Tensor

from ..formula import Formula
from ..patches import as_map
from .kan_writer import TILE_ROWS, Layer, compile_kernel
from .llvm_writer import host_lanes
from .maps import sum_of_shares

MAX_PARTIAL_SUMS = 1 << 26  # floats, over all shares: a very wide layer uses fewer threads instead


def _layer(formula: Formula, weight: Tensor, patch_size: int, backward: bool) -> tuple[Layer, Tensor]:
    """A first term that is the constant 1, as many bases have, acts as a bias and is left out."""
    terms, (features, _, outputs) = formula.terms, weight.shape
    if terms[0] == 1:
        terms, weight = terms[1:], weight[:, 1:]
    trained = formula.trained if backward else ()
    return Layer(terms, trained, formula.columns, features, outputs, patch_size, host_lanes()), weight


def _share_count(layer: Layer, x: Tensor) -> int:
    tiles = -(-x.numel() // (layer.features * TILE_ROWS))
    return max(
        1, min(torch.get_num_threads(), tiles, MAX_PARTIAL_SUMS // sum(map(math.prod, layer.sum_shapes)))
    )


def _run(layer: Layer, backward: bool, shares: int, flat: list[Tensor], maps: list[Tensor]) -> None:
    """The last of `maps` is the one that the kernel writes."""
    result = maps[-1]
    maps = [each.float() if each.dtype is torch.float16 else each for each in maps]
    scratch = flat[0].new_empty(shares * sum(layer.scratch_sizes))
    arguments: list[Tensor | int] = [*as_map(maps[0].shape, layer.patch_size, 1), scratch]
    arguments += [part.contiguous() for part in flat]
    for tensor in maps:
        arguments += [tensor, *as_map(tensor.stride(), layer.patch_size, 0)]
    compile_kernel(layer, tuple(each.dtype for each in maps), backward).run(shares, arguments)
    if maps[-1] is not result:
        result.copy_(maps[-1])


def forward(
    formula: Formula,
    x: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor,
    out: Tensor,
    patch_size: int,
    *_: object,
) -> None:
    layer, varying = _layer(formula, weight, patch_size, False)
    bias = bias if varying is weight else bias + weight[:, 0].sum(0)
    _run(layer, False, _share_count(layer, x), [table, varying, bias], [x, out])


def backward(
    formula: Formula,
    x: Tensor,
    table: Tensor,
    weight: Tensor,
    grad: Tensor,
    dx: Tensor,
    patch_size: int,
    *_: object,
) -> tuple[Tensor, Tensor, Tensor]:
    """Writes `dx`, and returns the gradients of the table, the weight and the bias."""
    layer, varying = _layer(formula, weight, patch_size, True)
    shares = _share_count(layer, x)
    whole, *by_lane = sums = [weight.new_zeros(shares, *shape) for shape in layer.sum_shapes]
    _run(layer, True, shares, [table, varying, *sums], [x, grad, dx])
    rest, d_table, d_bias = (part.sum((0, -1)) for part in by_lane)
    d_weight = torch.cat([sum_of_shares(whole), rest], 2)
    if varying is not weight:
        d_weight = torch.cat([d_bias.expand(len(weight), 1, -1), d_weight], 1)
    return d_table, d_weight, d_bias
