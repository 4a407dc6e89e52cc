"""The mixer of ViK."""

from torch import Tensor, nn

from ..registry import MIXERS, PartConfig, as_config, build_mixer


@MIXERS.register_module()
class MultiPatchRBFKAN(nn.Module):
    """A patch-wise KAN, then axis-wise mixing, then a low-rank global mapping.

    Each part is the config of any mixer. One without a type takes the paper's; None leaves it out.
    """

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        patch: PartConfig | None = "PatchKAN",
        axis: PartConfig | None = "AxisMixer",
        global_map: PartConfig | None = "LowRankGlobal",
    ) -> None:
        super().__init__()

        def build(cfg: PartConfig | None, default_type: str) -> nn.Module:
            return nn.Identity() if cfg is None else build_mixer(as_config(cfg, default_type), dim, grid_size)

        self.patch = build(patch, "PatchKAN")
        self.axis = build(axis, "AxisMixer")
        self.global_map = build(global_map, "LowRankGlobal")
        parts = [part for part in self.children() if not isinstance(part, nn.Identity)]
        self.any_layout = all(getattr(part, "any_layout", False) for part in parts)

    def forward(self, x: Tensor) -> Tensor:
        return self.global_map(self.axis(self.patch(x)))
