"""The KAN layer for any basis, a tile of rows at a time, recomputed in the backward pass."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from .plain import at_least_float32, kan_from_expansion

# Basis values in a tile: what stays in a CPU's cache, or what keeps a GPU busy.
CPU_TILE_VALUES = 1 << 18
GPU_TILE_VALUES = 1 << 25
MIN_TILE_ROWS = 64


def tiled_kan(x: Tensor, basis: nn.Module, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The plain formula on (..., F) input, holding one tile's basis values at a time."""
    # Captured now: under functional_call the module holds other tensors by the time of the backward pass.
    state = {**dict(basis.named_parameters()), **dict(basis.named_buffers())}

    def layer(rows: Tensor) -> Tensor:
        return kan_from_expansion(rows, functional_call(basis, state, at_least_float32(rows)), weight, bias)

    if torch.compiler.is_compiling():  # a loop would be unrolled, and the compiler tiles by itself
        return checkpoint(layer, x, use_reentrant=False)
    values = CPU_TILE_VALUES if x.is_cpu else GPU_TILE_VALUES
    tiles = x.reshape(-1, x.shape[-1]).split(max(MIN_TILE_ROWS, values // weight[..., 0].numel()))
    if torch.is_grad_enabled():
        outputs = [checkpoint(layer, tile, use_reentrant=False) for tile in tiles]
    else:
        outputs = [layer(tile) for tile in tiles]
    return torch.cat(outputs).view(*x.shape[:-1], weight.shape[-1])
