"""B-spline bases."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..errors import KanmixError, check_int
from ..ops.plain import at_least_float32
from ..registry import BASES
from .base import Basis, check_range


@BASES.register_module()
class BSpline(Basis):
    """B-splines of one degree on `num_bases − degree` equal intervals of `grid_range`.

    They sum to one over the range, both ends included. The knots run on for `degree` intervals
    past each end, over which the functions fall to zero.
    """

    grid_range: Tensor

    def __init__(
        self,
        in_features: int = 1,
        num_bases: int = 8,
        degree: int = 3,
        grid_range: Sequence[float] = (-2.0, 2.0),
    ) -> None:
        super().__init__(in_features, num_bases)
        self.degree = check_int("degree", degree, minimum=0)
        if num_bases <= degree:
            raise KanmixError(f"A BSpline of degree {degree} needs num_bases > {degree}, not {num_bases}.")
        self.register_buffer("grid_range", torch.tensor(check_range(grid_range)).repeat(in_features, 1))

    def knots(self) -> Tensor:
        """(in_features, num_bases + degree + 1) knots, in rising order."""
        ends = at_least_float32(self.grid_range)
        steps = torch.arange(-self.degree, self.num_bases + 1, dtype=ends.dtype, device=ends.device)
        return torch.lerp(ends[:, :1], ends[:, 1:], steps / (self.num_bases - self.degree))

    @torch.jit.unused
    def kernel_profile(self) -> str | None:
        return {2: "bspline2", 3: "bspline3"}.get(self.degree)

    def placement(self) -> tuple[Tensor, Tensor]:
        knots = self.knots()
        first, last = knots[:, : self.num_bases], knots[:, self.degree + 1 :]
        return (first + last) / 2, (self.degree + 1) / (last - first)

    def forward(self, x: Tensor) -> Tensor:
        """The Cox–de Boor recursion."""
        knots = self.knots()
        x = x.unsqueeze(-1)
        reached = x >= knots
        if self.degree == 0:  # the last step includes the range's upper end
            reached = torch.cat([reached[..., :-1], x > knots[:, -1:]], dim=-1)
        values = (reached[..., :-1] & ~reached[..., 1:]).to(knots.dtype)
        for k in range(1, self.degree + 1):
            rising = (x - knots[:, :-k]) / (knots[:, k:] - knots[:, :-k]) * values
            values = rising[..., :-1] + (values - rising)[..., 1:]
        return values

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, degree={self.degree}"
