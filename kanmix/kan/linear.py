"""The KAN layer."""

import torch
from torch import Tensor, nn

from ..errors import check_int
from ..ops.kan import check_path, choose_path, kan, kan_from_expansion
from ..ops.plain import at_least_float32
from ..registry import PartConfig, as_config
from .layer import CurveLayer


class KANLinear(CurveLayer):
    """A layer from (..., in_features) to (..., out_features) with a learned curve on each edge.

    The edge from input f to output o is
    `mask · (scale_base · silu(x) + scale_spline · Σ_g c_g · basis_g(x))`,
    with the three factors at [o, f] and c = `spline_weight[f, :, o]`.

    Args:
        basis: a config for `BASES`; its type defaults to 'RBF'.
        path: 'auto', or the one way to compute the layer: 'plain', 'tiled', 'cpu' or 'triton'.
        scale_spline: learn that factor. Without it, it is one.

    Examples:
        >>> layer = kanmix.KANLinear(3, 2, dict(type="BSpline", num_bases=6))
        >>> layer(torch.randn(5, 3)).shape, layer.edge_values(torch.randn(5, 3)).shape
        (torch.Size([5, 2]), torch.Size([5, 3, 2]))
    """

    WEIGHT = "spline_weight"
    mask: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        basis: PartConfig = "RBF",
        bias: bool = True,
        path: str = "auto",
        scale_spline: bool = True,
    ) -> None:
        super().__init__()
        widths = check_int("in_features", in_features), check_int("out_features", out_features)
        self.path = check_path(path)
        num_bases = self.start_basis(as_config(basis, "RBF"), *widths)
        self.spline_weight = nn.Parameter(0.1 * torch.randn(in_features, num_bases, out_features))
        self.scale_base = nn.Parameter(torch.empty(out_features, in_features))
        nn.init.trunc_normal_(self.scale_base, std=in_features**-0.5)
        self.scale_spline = (
            nn.Parameter(torch.full((out_features, in_features), in_features**-0.5)) if scale_spline else None
        )
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None
        self.register_buffer("mask", torch.ones(out_features, in_features))

    def edge_weights(self) -> Tensor:
        scale = self.scale_spline
        spline = self.spline_weight if scale is None else self.spline_weight * scale.t().unsqueeze(1)
        return torch.cat([spline, self.scale_base.t().unsqueeze(1)], 1) * self.mask.t().unsqueeze(1)

    def forward(self, x: Tensor, patch_size: int = 0) -> Tensor:
        """With a `patch_size`, `x` is a (B, C, H, W) map, and each patch t of each channel becomes t + layer(t)."""
        if not torch.jit.is_scripting():
            return kan(x, self.basis, self.edge_weights(), self.bias, patch_size, self.path)
        assert patch_size == 0, "A scripted KAN layer takes patches that are already cut."
        return kan_from_expansion(x, self.basis(at_least_float32(x)), self.edge_weights(), self.bias)

    def path_for(self, x: Tensor, patch_size: int = 0) -> str:
        """The path taken for input of the dtype and device of `x`: 'plain', 'tiled', 'cpu' or 'triton'."""
        return choose_path(self.path, x, self.basis, self.edge_weights(), patch_size)[0]

    def coefficients(self, weight: Tensor | None = None) -> Tensor:
        return self.spline_weight if weight is None else weight

    def weight_with(self, coefficients: Tensor) -> Tensor:
        return coefficients

    def shapes(self, inputs: int, bases: int, outputs: int) -> dict[str, tuple[int, ...]]:
        of_edges = dict.fromkeys(("mask", "scale_base", "scale_spline"), (outputs, inputs))
        return {"spline_weight": (inputs, bases, outputs), "bias": (outputs,), **of_edges}

    def mask_edges(self, weak: Tensor, means: Tensor) -> None:
        self.mask.masked_fill_(weak, 0)
        if self.bias is not None:
            self.bias.add_((means * weak).sum(1).to(self.bias))

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, path={self.path}"


def set_kan_path(model: nn.Module, path: str) -> None:
    """Make every KAN layer in `model` take one path; 'auto' gives the choice back.

    'plain' also makes the other fused operations of its blocks plain, and any other path undoes that.

    Examples:
        >>> layer = kanmix.KANLinear(3, 2)
        >>> kanmix.set_kan_path(layer, "tiled")
        >>> layer.path_for(torch.zeros(1, 3))
        'tiled'
    """
    check_path(path)
    for module in model.modules():
        if isinstance(module, KANLinear):
            module.path = path
        elif isinstance(getattr(module, "fused", None), bool):
            module.fused = path != "plain"  # type: ignore[assignment]
