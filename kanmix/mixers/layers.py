"""Layers that mixers and blocks are built from."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from torch import Tensor, nn

from ..errors import KanmixError, check_odd
from ..ops.depthwise import depthwise, plain_depthwise


def norm_factory(norm_cfg: Mapping[str, Any] | None) -> Callable[[int], nn.Module]:
    """Builds the norm of a (B, C, H, W) map. The default is GroupNorm with one group."""

    def make_norm(dim: int) -> nn.Module:
        if norm_cfg is None:
            return nn.GroupNorm(1, dim)
        try:
            norm = build_norm_layer(dict(norm_cfg), dim)[1]
        except (AssertionError, KeyError, TypeError) as error:
            raise KanmixError(f"Cannot build the norm {dict(norm_cfg)}: {error}") from error
        if type(norm) is nn.LayerNorm:  # it would norm along the width wherever that equals `dim`
            raise KanmixError("The norm 'LN' norms the last axis, not the channels. Use 'mmpretrain.LN2d'.")
        return norm

    return make_norm


class DepthwiseConv2d(nn.Conv2d):
    """A k×k convolution of each channel by itself, padded with zeros to keep the map's size."""

    def __init__(self, dim: int, kernel_size: int, bias: bool = True) -> None:
        padding = check_odd("kernel_size", kernel_size) // 2
        super().__init__(dim, dim, kernel_size, padding=padding, groups=dim, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return depthwise(x, self.weight, self.bias)
        return plain_depthwise(x, self.weight, self.bias)
