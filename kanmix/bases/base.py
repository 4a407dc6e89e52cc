"""What the built-in bases share."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor, nn

from ..errors import KanmixError, check_int
from ..ops.plain import at_least_float32
from ..ops.profiles import profile_values


class Basis(nn.Module):
    """A module from (..., in_features) to (..., in_features, num_bases), applied to each value alone.

    A basis of your own need not inherit from this: any module with such a `forward` will do.
    One that gives a `kernel_profile` and its `placement` runs on the fused kernels.
    """

    def __init__(self, in_features: int, num_bases: int) -> None:
        super().__init__()
        self.in_features = check_int("in_features", in_features)
        self.num_bases = check_int("num_bases", num_bases)

    @torch.jit.unused
    def kernel_profile(self) -> str | None:
        """The name in `ops.profiles` of the curve that every function of this basis is a copy of."""
        return None

    def placement(self) -> tuple[Tensor, Tensor]:
        """The centres and the inverse widths of those copies, each (in_features, num_bases)."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, num_bases={self.num_bases}"


def check_range(grid_range: Sequence[float]) -> tuple[float, float]:
    is_pair = isinstance(grid_range, Sequence) and len(grid_range) == 2
    if not (is_pair and all(isinstance(end, Real) and math.isfinite(end) for end in grid_range)):
        raise KanmixError(f"grid_range must be two finite numbers (low, high), not {grid_range!r}.")
    if grid_range[0] >= grid_range[1]:
        raise KanmixError(f"grid_range must have low < high, not {grid_range!r}.")
    return float(grid_range[0]), float(grid_range[1])


class LearnedBumps(Basis):
    """Copies of one profile with learned centres μ and widths σ = exp(log_sigma) + 1e-6.

    They start evenly spaced over `grid_range`, each as wide as the spacing.
    """

    def __init__(self, in_features: int, num_bases: int, grid_range: Sequence[float], profile: str) -> None:
        super().__init__(in_features, num_bases)
        low, high = check_range(grid_range)
        self.profile = profile
        centers = torch.linspace(low, high, num_bases) if num_bases > 1 else torch.tensor([(low + high) / 2])
        spacing = (high - low) / max(num_bases - 1, 1)
        self.mu = nn.Parameter(centers.repeat(in_features, 1))
        self.log_sigma = nn.Parameter(torch.full((in_features, num_bases), math.log(spacing)))

    @torch.jit.unused
    def kernel_profile(self) -> str | None:
        return self.profile

    def placement(self) -> tuple[Tensor, Tensor]:
        return at_least_float32(self.mu), 1 / (at_least_float32(self.log_sigma).exp() + 1e-6)

    def forward(self, x: Tensor) -> Tensor:
        centers, inverse_widths = self.placement()
        return profile_values(self.profile, (x.unsqueeze(-1) - centers) * inverse_widths)
