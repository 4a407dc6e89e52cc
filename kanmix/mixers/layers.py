"""Layers that several mixers use."""

import torch
from torch import Tensor, nn

from ..errors import check_odd
from ..ops.depthwise import depthwise, plain_depthwise


class DepthwiseConv2d(nn.Conv2d):
    """A k×k convolution of each channel by itself, padded with zeros to keep the map's size."""

    def __init__(self, dim: int, kernel_size: int, bias: bool = True) -> None:
        padding = check_odd("kernel_size", kernel_size) // 2
        super().__init__(dim, dim, kernel_size, padding=padding, groups=dim, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return depthwise(x, self.weight, self.bias)
        return plain_depthwise(x, self.weight, self.bias)
