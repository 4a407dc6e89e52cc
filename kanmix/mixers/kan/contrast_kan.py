"""Our mixer that needs no patches."""

from ...registry import MIXERS, PartConfig
from ..combinators import Chain
from ..parts import Norm
from .contrast import ContrastConv
from .conv import FOUR_HINGES, KANConv


@MIXERS.register_module()
class ContrastKAN(Chain):
    """Local contrast, a 5×5 convolution with a curve for each tap, then BatchNorm.

    `kernel_size`, `basis` and `silu` are `KANConv`'s, and `norm` is mmcv's config of a norm.
    """

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        kernel_size: int = 5,
        basis: PartConfig = FOUR_HINGES,
        silu: bool = False,
        norm: PartConfig = "BN",
    ) -> None:
        # Classes, not names, which a user's own mixers may have taken.
        parts: dict[str, PartConfig] = dict(
            contrast=dict(type=ContrastConv),
            conv=dict(type=KANConv, kernel_size=kernel_size, basis=basis, silu=silu),
            norm=dict(type=Norm, norm=norm),
        )
        super().__init__(dim, grid_size, parts)
