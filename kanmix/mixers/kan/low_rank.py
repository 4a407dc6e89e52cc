"""The low-rank global mapping."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import check_int, check_size
from ...ops.dispatch import is_exporting, product_dtype
from ...registry import MIXERS
from ..layers import Fusable


def resample_factors(p: Tensor, q: Tensor, height: int, width: int, period: int) -> tuple[Tensor, Tensor]:
    """P and Q, each (rank, H, W), on another grid. Each place in a patch is resampled as an image of its own.

    P sums over positions, so it is scaled by the ratio of the areas: otherwise the global term
    would grow with the image.
    """
    area_ratio = (p.shape[1] * p.shape[2]) / (height * width)
    down, across = _resampling(p, p.shape[1], height, period), _resampling(p, p.shape[2], width, period).t()
    return (down * area_ratio) @ (p @ across), down @ (q @ across)


def _resampling(like: Tensor, old: int, new: int, period: int) -> Tensor:
    """(new, old): linear interpolation along one axis. As a product it is several times as fast as on the images."""
    patches, new_patches = (old + period - 1) // period, (new + period - 1) // period
    each_patch = torch.eye(patches, dtype=like.dtype, device=like.device)[None, None]
    shares = F.interpolate(each_patch, [new_patches, patches], mode="bilinear", align_corners=False)
    same_place = torch.eye(period, dtype=like.dtype, device=like.device)[:, None]
    matrix = (shares.view(new_patches, 1, patches, 1) * same_place).flatten(2).flatten(0, 1)
    return matrix.narrow(0, 0, new).narrow(1, 0, old)


@MIXERS.register_module()
class LowRankGlobal(Fusable):
    """y + Q P y for each channel y, as a vector of H·W values, with rank min(`rank`, H·W).

    The rows of P and the columns of Q are kept as (rank, H, W) images, so a checkpoint's shapes
    record its grid. On any other grid they are resampled.

    Args:
        period: the side of the patches of a layer before it. That layer treats each place in a patch in its own
            way, so P and Q learn patterns of this period, which the resampling keeps. 1 is plain bilinear.
    """

    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int], rank: int = 64, period: int = 1) -> None:
        super().__init__()
        self.period = check_int("period", period)
        height, width = check_size("grid_size", grid_size)
        rank = min(check_int("rank", rank), height * width)
        # The bounds of nn.Linear's own initialisation.
        p_bound, q_bound = (height * width) ** -0.5, rank**-0.5
        self.p = nn.Parameter(torch.empty(rank, height, width).uniform_(-p_bound, p_bound))
        self.q = nn.Parameter(torch.empty(rank, height, width).uniform_(-q_bound, q_bound))

    def formula(self, x: Tensor) -> Tensor:
        p, q = self.factors(x.shape[2], x.shape[3])
        return x.reshape_as(x) + (x.flatten(2) @ p.flatten(1).t() @ q.flatten(1)).view_as(x)

    def fused_forward(self, x: Tensor) -> Tensor:
        if x.stride(1) != 1:
            return self.formula(x)
        x = x.to(product_dtype(x))
        factors = (factor.to(product_dtype(factor)) for factor in self.factors(x.shape[2], x.shape[3]))
        p, q = (factor.flatten(1).expand(x.shape[0], -1, -1) for factor in factors)
        tokens = x.flatten(2).mT  # channels last: no transposed copy
        return torch.baddbmm(tokens, q.mT, torch.bmm(p, tokens)).unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)

    def factors(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """P and Q for a map of this size."""
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a test that stands alone
            # One graph serves every size. At the built one, resampling changes nothing.
            if is_exporting():
                return resample_factors(self.p, self.q, height, width, self.period)
        if height == self.p.shape[1] and width == self.p.shape[2]:
            return self.p, self.q
        return resample_factors(self.p, self.q, height, width, self.period)

    def extra_repr(self) -> str:
        return f"rank={self.p.shape[0]}, grid_size={tuple(self.p.shape[1:])}"
