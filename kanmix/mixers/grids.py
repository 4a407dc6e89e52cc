"""Maps of any size: reading them as tokens, and fitting to them what was built for another."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ops.dispatch import is_exporting


def exportable(x: Tensor) -> Tensor:
    """x; but while exporting, a contiguous copy. Other strides would tie the program to sizes above 1."""
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a test that stands alone
        if is_exporting():
            return x.clone(memory_format=torch.contiguous_format)
    return x


def transposed(x: Tensor) -> Tensor:
    return exportable(x.transpose(-2, -1))


def as_tokens(x: Tensor) -> Tensor:
    """A (B, C, H, W) map as (B, H·W, C), row by row."""
    return transposed(x.flatten(2))


def as_map(tokens: Tensor, like: Tensor) -> Tensor:
    """(B, H·W, C) tokens as a map with the height and width of `like`."""
    return exportable(tokens.unflatten(1, [like.shape[2], like.shape[3]]).permute(0, 3, 1, 2))


def is_size(x: Tensor, height: int, width: int) -> bool:
    """Whether x is known to be this size. A size that is being traced may turn out to be any."""
    known = isinstance(height + width + x.shape[-2] + x.shape[-1], int)
    return known and x.shape[-2] == height and x.shape[-1] == width


def resampled(maps: Tensor, height: int, width: int) -> Tensor:
    """(B, C, h, w) maps at another size, bilinearly."""
    if is_size(maps, height, width):
        return maps
    return F.interpolate(maps, size=[height, width], mode="bilinear", align_corners=False)


def padded_to(x: Tensor, height: int, width: int) -> Tensor:
    """With zeros at the bottom and right."""
    return x if is_size(x, height, width) else F.pad(x, [0, width - x.shape[3], 0, height - x.shape[2]])


def each_pair(rows: Tensor, columns: Tensor) -> Tensor:
    """(windows, positions in a window): the sum of each one's row's and column's values."""
    return (rows[:, None, :, None] + columns[None, :, None, :]).flatten(2).flatten(0, 1)
