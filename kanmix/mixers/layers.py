"""Layers that mixers and blocks are built from."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import check_int, check_odd
from ..ops.depthwise import depthwise
from ..ops.dispatch import is_same_size_convolution, may_fuse, needs_plain_operations


class Fusable(nn.Module):
    """A module with a formula in plain PyTorch, and a faster way to the same result.

    This is the one switch between the two. The formula runs with `fused` off, and under TorchScript, export,
    tracing and `torch.func`.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fused = True

    def formula(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def fused_forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            if isinstance(x, torch.fx.Proxy):
                # FX cannot trace choices by shape and device, so its graph calls the module whole.
                if x.tracer.root is not self and may_fuse((self, type(self))):
                    return x.tracer.create_proxy("call_module", x.tracer.path_of_module(self), (x,), {})
            elif self.fused and not needs_plain_operations():
                return self.fused_forward(x)
        return self.formula(x)


class DepthwiseConv2d(Fusable, nn.Conv2d):
    """A k×k convolution of each channel by itself, padded with zeros to keep the map's size."""

    def __init__(self, dim: int, kernel_size: int, bias: bool = True, dilation: int = 1) -> None:
        padding = check_odd("kernel_size", kernel_size) // 2 * check_int("dilation", dilation)
        super().__init__(dim, dim, kernel_size, padding=padding, dilation=dilation, groups=dim, bias=bias)

    def formula(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.weight, self.bias)

    def fused_forward(self, x: Tensor) -> Tensor:
        shape, dilation = (self.groups, 1, *self.kernel_size), self.dilation[0]
        if type(self) is DepthwiseConv2d and is_same_size_convolution(self, shape, self.groups, dilation):
            return depthwise(x, self.weight, self.bias, dilation)
        return self.formula(x)
