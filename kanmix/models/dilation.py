"""Stages that keep the size of their map, as DeepLab needs, whatever their mixers are."""

import torch.nn.functional as F
from torch import Tensor, nn

from .block import Block, Stage


class _IntoSubgrids(nn.Conv2d):
    """The convolution that would halve the map, at every position. Each interleaved subgrid becomes an image."""

    def forward(self, x: Tensor) -> Tensor:
        x, step = super().forward(x), 2 * self.dilation[0]
        x = F.pixel_unshuffle(F.pad(x, [0, -x.shape[3] % step, 0, -x.shape[2] % step]), step)
        return x.unflatten(1, [-1, step * step]).transpose(1, 2).flatten(0, 1)


class DilatedStage(Stage):
    """Its blocks run on each of the dilation² subgrids. The first is the map that a plain stage gives."""

    def __init__(self, halving: nn.Conv2d, blocks: list[Block], dilation: int) -> None:
        before, after, half = halving.in_channels, halving.out_channels, dilation // 2
        super().__init__(_IntoSubgrids(before, after, 3, padding=half, dilation=half), blocks)
        self.dilation = dilation

    def forward(self, x: Tensor) -> Tensor:
        subgrids = super().forward(x).unflatten(0, [x.shape[0], self.dilation**2])
        woven = F.pixel_shuffle(subgrids.transpose(1, 2).flatten(1, 2), self.dilation)
        return woven[:, :, : x.shape[2], : x.shape[3]]
