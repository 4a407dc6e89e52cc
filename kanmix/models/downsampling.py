"""The convolutions of the stem, and between the stages."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..mixers.layers import Fusable

#: With this many filters for each position of the result, reading the weight is most of a CPU's work.
_FILTERS_FOR_A_POSITION = 8


class Downsampling(Fusable, nn.Conv2d):
    """A convolution whose map is channels last, as the blocks want it."""

    def formula(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.weight, self.bias)

    def fused_forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4:
            return self.formula(x)
        if x.is_cpu and not torch.compiler.is_compiling() and self._suits_a_product(x):
            return self._by_product(x)
        return self.formula(x.to(memory_format=torch.channels_last))  # an image has fewer values than its map

    def _suits_a_product(self, x: Tensor) -> bool:
        """Only for a map that fits the usual convolution between stages. Any other is PyTorch's to report."""
        settings = self.kernel_size, self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        positions = x.numel() / self.in_channels / 4
        return (
            0 < positions * _FILTERS_FOR_A_POSITION <= self.out_channels
            and settings == ((3, 3), (2, 2), (1, 1), (1, 1), 1, "zeros")
            and x.shape[1] == self.in_channels
        )

    def _by_product(self, x: Tensor) -> Tensor:
        """It reads the weight as it lies in memory. PyTorch's convolution reorders it at every call."""
        windows = F.pad(x, (1, 1, 1, 1)).unfold(2, 3, 2).unfold(3, 3, 2).movedim(1, 3)  # (B, H, W, C, 3, 3)
        weight = self.weight
        if not weight.is_contiguous():
            windows, weight = windows.movedim(3, 5), weight.movedim(1, 3)
        return F.linear(windows.flatten(3), weight.flatten(1), self.bias).movedim(3, 1)
