"""The rising half of a U-shaped network, of the same blocks as ViK."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import unknown
from ..mixers.norms import norm_factory
from ..ops.norm import normalize
from .arch import Arch, MixerConfig
from .block import Stage
from .trunk import build_block, build_trunk

#: The most channels at each stride. A fine map is kept narrow, since it has so many positions.
_WIDTHS = {1: 16, 2: 32, 4: 64, 8: 96}
_WIDEST = 128


def width_at(stride: int) -> int:
    return _WIDTHS.get(stride, _WIDEST)


def stem_for(stride: int) -> dict[str, int]:
    """The fields of an `Arch` whose first map has this stride."""
    kernel = max(3, 2 * stride - 1)
    return dict(stem_kernel=kernel, stem_stride=stride, stem_padding=kernel // 2)


class UDecoder(nn.Module):
    """From a backbone's coarsest map up: enlarge, add the next finer map, and run a block.

    Where the backbone has no map as fine as `finest_stride`, stages of its own make those from the image.

    Args:
        widths, strides: of the backbone's maps, the finest first.
        arch, mixer, norm_cfg: as a ViK takes them. A level has the first mixer of the stage at its depth.
    """

    def __init__(
        self,
        widths: Sequence[int],
        strides: Sequence[int],
        finest_stride: int,
        img_size: tuple[int, int],
        in_channels: int,
        arch: Arch,
        mixer: MixerConfig | None = None,
        norm_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if finest_stride not in (1, 2, 4):
            raise unknown("finest_stride", finest_stride, (1, 2, 4))
        own = [stride for stride in (1, 2, 4) if finest_stride <= stride < strides[0]]
        mixers = [blocks[0] for blocks in arch.block_mixers(mixer)]
        mixers = [mixers[0]] * len(own) + mixers + [mixers[-1]] * len(strides)
        self.stem, self.stages = nn.Identity(), nn.Sequential()
        if own:
            shape: Any = dict(dims=list(map(width_at, own)), depths=[1] * len(own), **stem_for(own[0]))
            fine = dataclasses.replace(arch, **shape)
            self.stem, self.stages = build_trunk(fine, img_size, in_channels, mixers[0], 0, norm_cfg)  # type: ignore[assignment]
        widths, strides = [*map(width_at, own), *widths], [*own, *strides]
        dims = [min(width, width_at(stride)) for width, stride in zip(widths, strides, strict=True)]
        self.skips = nn.ModuleList(
            nn.Conv2d(width, dim, 1) if width > dim else nn.Identity()
            for width, dim in zip(widths, dims, strict=True)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(dims))
        self.up = nn.ModuleList()
        for level, dim in enumerate(dims[:-1]):
            height, width = (math.ceil(side / strides[level]) for side in img_size)
            block = build_block(arch, dim, (height, width), mixers[level], level, norm_cfg)
            self.up.append(Stage(nn.Identity(), [block]))
        self.out_channels = dims[0]
        self.norm = norm_factory(norm_cfg or arch.norm_cfg)(dims[0])

    def forward(self, images: Tensor, maps: Sequence[Tensor]) -> Tensor:
        x, own = self.stem(images), []
        for stage in self.stages:
            own.append(x := stage(x))
        *finer, x = (skip(each) for skip, each in zip(self.skips, [*own, *maps], strict=True))
        for skip, narrow, up in reversed(list(zip(finer, self.narrow, self.up, strict=True))):
            x = up(F.interpolate(narrow(x), skip.shape[2:], mode="bilinear") + skip)
        return normalize(self.norm, x)
