"""A plug-in with what a user might take instead of a ViK: a plain CNN and a small U-Net."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn


def unit(before: int, after: int, activation: type[nn.Module], stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), activation()
    )


@MODELS.register_module()
class PlainCNN(nn.Module):
    """Six convolutions. The first of each pair is max-pooled."""

    def __init__(self, in_channels: int = 3, dims: tuple[int, ...] = (28, 56, 80)) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in pairwise((in_channels, *dims)):
            self.layers += unit(before, after, nn.GELU).insert(1, nn.MaxPool2d(2)) + unit(
                after, after, nn.GELU
            )

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.layers(images.contiguous(memory_format=torch.channels_last)),)


@MODELS.register_module()
class PlainUNet(nn.Module):
    """It gives one map at its finest stride, so a U-shaped segmenter adds only a norm and the classifier."""

    def __init__(self, in_channels: int = 3, dims: tuple[int, ...] = (16, 32, 64), stride: int = 1) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            unit(before, after, nn.ReLU, 2 if level else stride) + unit(after, after, nn.ReLU)
            for level, (before, after) in enumerate(pairwise((in_channels, *dims)))
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(dims))
        self.up = nn.ModuleList(unit(dim, dim, nn.ReLU) for dim in dims[:-1])

    def forward(self, images: Tensor) -> tuple[Tensor]:
        maps = [images.contiguous(memory_format=torch.channels_last)]
        for down in self.down:
            maps.append(down(maps[-1]))
        x = maps.pop()
        for level in reversed(range(len(self.up))):
            skip = maps.pop()
            x = self.up[level](F.interpolate(self.narrow[level](x), skip.shape[2:], mode="bilinear") + skip)
        return (x,)
