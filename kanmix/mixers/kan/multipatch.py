"""The mixers of ViK: ours, and that of Yang et al., "Vision KAN", arXiv 2601.21541."""

from typing import Any

from ...registry import MIXERS, PartConfig, with_defaults
from ..combinators import Chain
from ..fixed.identity import Identity
from ..parts import Norm
from .axis import AxisMixer
from .low_rank import LowRankGlobal
from .patch import PATCH_SIZE, PatchKAN, PatchMLP


def _part(cfg: PartConfig | None, default_type: str, **defaults: Any) -> dict[str, Any]:
    """`defaults` go to a part of any type that takes them."""
    return {"type": Identity} if cfg is None else with_defaults(cfg, default_type, **defaults)


@MIXERS.register_module()
class MultiPatchRBFKAN(Chain):
    """A patch-wise KAN, then axis-wise mixing, then a low-rank global mapping.

    Each part is the config of any mixer. One without a type takes the paper's; None leaves it out.
    """

    paper = "ViK, arXiv 2601.21541"

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        patch: PartConfig | None = "PatchKAN",
        axis: PartConfig | None = "AxisMixer",
        global_map: PartConfig | None = "LowRankGlobal",
        block_index: int = 0,
    ) -> None:
        patch = _part(patch, "PatchKAN")
        has_patches = patch["type"] in ("PatchKAN", "PatchMLP", PatchKAN, PatchMLP)
        period = patch.get("patch_size", PATCH_SIZE) if has_patches else 1
        parts = dict(
            patch=patch,
            axis=_part(axis, "AxisMixer"),
            global_map=_part(global_map, "LowRankGlobal", period=period),
        )
        super().__init__(dim, grid_size, parts, block_index)


for _from_the_paper in (PatchKAN, PatchMLP, AxisMixer, LowRankGlobal):
    _from_the_paper.paper = MultiPatchRBFKAN.paper  # type: ignore[union-attr]


@MIXERS.register_module()
class MultiPatchRBFKANPlus(Chain):
    """Local contrast, a KAN on its 2×2 patches, a 5×5 depthwise convolution, then BatchNorm.

    The first three are configs of any mixer, and `norm` is mmcv's config of a norm. None leaves one out.
    """

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        contrast: PartConfig | None = "ContrastConv",
        patch: PartConfig | None = "PatchKAN",
        gather: PartConfig | None = "DepthwiseConv",
        norm: PartConfig | None = "BN",
        block_index: int = 0,
    ) -> None:
        parts = dict(
            contrast=_part(contrast, "ContrastConv"),
            patch=_part(patch, "PatchKAN", patch_size=2),
            gather=_part(gather, "DepthwiseConv", kernel_size=5, bias=norm is None),
            # The curves add a level to each channel, which would otherwise drown what they found.
            norm={"type": Identity} if norm is None else {"type": Norm, "norm": norm},
        )
        super().__init__(dim, grid_size, parts, block_index)
