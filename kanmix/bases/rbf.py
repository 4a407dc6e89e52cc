"""Gaussian radial basis functions, the paper's basis."""

from collections.abc import Sequence

from ..registry import BASES
from .base import LearnedBumps


@BASES.register_module()
class RBF(LearnedBumps):
    """exp(−(x − μ)² / 2σ²) with learned μ and σ. Far outside `grid_range` it fades to zero."""

    def __init__(
        self, in_features: int = 1, num_bases: int = 8, grid_range: Sequence[float] = (-2.0, 2.0)
    ) -> None:
        super().__init__(in_features, num_bases, grid_range, "gaussian")
