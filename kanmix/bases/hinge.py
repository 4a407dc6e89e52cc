"""ReLU hinges."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..registry import BASES
from .base import GridBasis


@BASES.register_module()
class ReLUHinge(GridBasis):
    """1, u, and relu(u − t) at `num_bases − 2` evenly spaced t, where u runs from −½ to ½ over `grid_range`.

    A curve is piecewise linear, and goes on as a straight line outside the range.

    Examples:
        >>> kanmix.bases.ReLUHinge(num_bases=3)(torch.tensor([-1.0]))
        tensor([[ 1.0000, -0.2500,  0.0000]])
    """

    def __init__(
        self, in_features: int = 1, num_bases: int = 8, grid_range: Sequence[float] = (-2.0, 2.0)
    ) -> None:
        super().__init__(in_features, num_bases, grid_range)

    def forward(self, x: Tensor) -> Tensor:
        u = self.centered(x).unsqueeze(-1) / 2
        intervals = max(self.num_bases - 1, 1)
        hinges = torch.arange(1, intervals, dtype=u.dtype, device=u.device) / intervals - 0.5
        return torch.cat([torch.ones_like(u), u, (u - hinges).relu()], -1)[..., : self.num_bases]


@BASES.register_module()
class MirroredHinge(GridBasis):
    """1, then relu(u − t) and relu(−u − t) at evenly spaced t from 0, where u runs from −1 to 1 over `grid_range`.

    Its curves are piecewise linear too, but its functions overlap less than `ReLUHinge`'s.

    Args:
        constant: whether the first function is 1. Without it, every curve is zero in the middle of the range.

    Examples:
        >>> kanmix.bases.MirroredHinge(num_bases=5)(torch.tensor([-1.5]))
        tensor([[1.0000, 0.0000, 0.7500, 0.0000, 0.2500]])
    """

    def __init__(
        self,
        in_features: int = 1,
        num_bases: int = 8,
        grid_range: Sequence[float] = (-2.0, 2.0),
        constant: bool = True,
    ) -> None:
        super().__init__(in_features, num_bases, grid_range)
        self.constant = constant

    def forward(self, x: Tensor) -> Tensor:
        u, pairs = self.centered(x).unsqueeze(-1), max((self.num_bases + 1 - self.constant) // 2, 1)
        hinges = torch.arange(pairs, dtype=u.dtype, device=u.device) / pairs
        both = torch.stack([u - hinges, -u - hinges], -1).flatten(-2).relu()
        return (torch.cat([torch.ones_like(u), both], -1) if self.constant else both)[..., : self.num_bases]
