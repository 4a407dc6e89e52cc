"""Guo et al., "Visual Attention Network", arXiv 2202.09741."""

import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import check_odd
from ...registry import MIXERS
from ..layers import DepthwiseConv2d


@MIXERS.register_module()
class LargeKernelAttention(nn.Module):
    """A map times a large convolution of itself, made of a depthwise, a dilated and a 1×1 one.

    It is VAN's spatial attention, with the projections around it and without its inner residual.
    """

    paper = "VAN, arXiv 2202.09741"
    any_layout = True

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        kernel_size: int = 5,
        dilated_size: int = 7,
        dilation: int = 3,
    ) -> None:
        super().__init__()
        self.value = nn.Conv2d(dim, dim, 1)
        self.near = DepthwiseConv2d(dim, kernel_size)
        self.far = DepthwiseConv2d(dim, check_odd("dilated_size", dilated_size), dilation=dilation)
        self.across = nn.Conv2d(dim, dim, 1)
        self.proj = nn.Conv2d(dim, dim, 1)

    def forward(self, x: Tensor) -> Tensor:
        value = F.gelu(self.value(x))
        return self.proj(value * self.across(self.far(self.near(value))))
