"""Mixers that pass each patch of each channel through one shared layer."""

from torch import Tensor, nn

from ...errors import check_int
from ...kan.linear import KANLinear
from ...ops.dispatch import may_fuse
from ...ops.patches import cut_patches, join_patches
from ...registry import MIXERS, PartConfig
from ..layers import Fusable

PATCH_SIZE = 7


@MIXERS.register_module()
class PatchKAN(Fusable):
    """t + KAN(t) for each patch t of each channel, read row by row. Zeros fill the last patches of a map.

    Args:
        basis: a config for `BASES`; its type defaults to 'RBF'.
        spline_std: the spread of the spline weights at the start.
        path: see `KANLinear`.

    Examples:
        >>> mixer = kanmix.build_mixer(dict(type="PatchKAN", patch_size=2, basis="Fourier"), 8, 5)
        >>> mixer(torch.randn(1, 8, 5, 5)).shape
        torch.Size([1, 8, 5, 5])
    """

    any_layout = True

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        patch_size: int = PATCH_SIZE,
        basis: PartConfig = "RBF",
        spline_std: float = 0.1,
        path: str = "auto",
    ) -> None:
        super().__init__()
        self.patch_size = check_int("patch_size", patch_size)
        self.kan = KANLinear(patch_size**2, patch_size**2, basis, path=path, scale_spline=False)
        nn.init.normal_(self.kan.spline_weight, std=spline_std)
        nn.init.trunc_normal_(self.kan.scale_base, std=0.02)

    def formula(self, x: Tensor) -> Tensor:
        patches = cut_patches(x, self.patch_size)
        return join_patches(patches + self.kan(patches), self.patch_size, x)

    def fused_forward(self, x: Tensor) -> Tensor:
        """The kernels cut the patches as they load them."""
        return self.kan(x, self.patch_size) if may_fuse((self.kan, KANLinear)) else self.formula(x)


@MIXERS.register_module()
class PatchMLP(nn.Module):
    """The paper's ablation: an MLP in place of PatchKAN's layer.

    The default `mlp_ratio` gives it the multiply-adds of a KAN with 8 bases.

    Examples:
        >>> kanmix.build_mixer(dict(type="PatchMLP", patch_size=2), 8, 5).mlp[0].out_features
        18
    """

    any_layout = True

    def __init__(
        self, dim: int, grid_size: tuple[int, int], patch_size: int = PATCH_SIZE, mlp_ratio: float = 4.5
    ) -> None:
        super().__init__()
        self.patch_size = check_int("patch_size", patch_size)
        features = patch_size**2
        hidden = check_int("mlp_ratio × patch_size²", round(mlp_ratio * features))
        self.mlp = nn.Sequential(nn.Linear(features, hidden), nn.GELU(), nn.Linear(hidden, features))

    def forward(self, x: Tensor) -> Tensor:
        patches = cut_patches(x, self.patch_size)
        return join_patches(patches + self.mlp(patches), self.patch_size, x)
