"""The KAN layer as its formula reads. Every other path is tested against these functions."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from .profiles import profile_values


def kan_from_expansion(x: Tensor, expansion: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """out[o] = Σ_f (Σ_g weight[f, g, o] · expansion[f, g] + weight[f, M, o] · silu(x[f])) + bias[o].

    `x` is (..., F), `expansion` its M basis values (..., F, M), and `weight` (F, M + 1, O).
    """
    spline = F.linear(expansion.flatten(-2).to(x.dtype), weight[:, :-1].flatten(0, 1).t())
    return spline + F.linear(F.silu(x), weight[:, -1].t(), bias)


def pad_to_patches(x: Tensor, patch_size: int) -> Tensor:
    """Add zeros at the bottom and right of a map until whole patches cover it."""
    height, width = x.shape[-2], x.shape[-1]
    rows, columns = (height + patch_size - 1) // patch_size, (width + patch_size - 1) // patch_size
    return F.pad(x, [0, columns * patch_size - width, 0, rows * patch_size - height])


def map_patches(layer: Callable[[Tensor], Tensor], x: Tensor, patch_size: int) -> Tensor:
    """t + layer(t) for each patch t of each channel of a (B, C, H, W) map."""
    patches = rearrange(
        pad_to_patches(x, patch_size), "b c (h p) (w q) -> b c h w (p q)", p=patch_size, q=patch_size
    )
    mixed = rearrange(patches + layer(patches), "b c h w (p q) -> b c (h p) (w q)", p=patch_size)
    return mixed[:, :, : x.shape[2], : x.shape[3]]


def plain_kan(
    x: Tensor,
    centers: Tensor,
    inverse_widths: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    profile: str,
    patch_size: int = 0,
) -> Tensor:
    """What `fused_kan` computes, in ordinary differentiable operations."""

    def layer(rows: Tensor) -> Tensor:
        expansion = profile_values(profile, (at_least_float32(rows).unsqueeze(-1) - centers) * inverse_widths)
        return kan_from_expansion(rows, expansion, weight, bias)

    return map_patches(layer, x, patch_size) if patch_size else layer(x)


def at_least_float32(x: Tensor) -> Tensor:
    """Bases are evaluated in float32 or better: a narrow width overflows u² in half precision."""
    return x if x.dtype == torch.float64 else x.float()
