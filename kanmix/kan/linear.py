"""The KAN layer."""

import torch
from torch import Tensor, nn

from ..errors import KanmixError, check_int
from ..ops.dispatch import KERNEL_PATHS, check_path, choose_path
from ..ops.fused import fused_kan
from ..ops.plain import at_least_float32, kan_from_expansion
from ..ops.tiled import tiled_kan
from ..registry import PartConfig, as_config, build_basis


class KANLinear(nn.Module):
    """A layer from (..., in_features) to (..., out_features) with a learned curve on each edge.

    The edge from input f to output o is
    `mask[o, f] · (scale_base[o, f] · silu(x) + Σ_g spline_weight[f, g, o] · basis_g(x))`.

    Args:
        basis: a config for `BASES`; its type defaults to 'RBF'.
        path: 'auto', or the one way to compute the layer: 'plain', 'tiled', 'cpu' or 'triton'.
    """

    mask: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        basis: PartConfig = "RBF",
        bias: bool = True,
        path: str = "auto",
    ) -> None:
        super().__init__()
        self.in_features = check_int("in_features", in_features)
        self.out_features = check_int("out_features", out_features)
        self.path = check_path(path)
        self.basis = build_basis(as_config(basis, "RBF"), in_features)
        num_bases = _count_bases(self.basis, in_features)
        self.spline_weight = nn.Parameter(0.1 * torch.randn(in_features, num_bases, out_features))
        self.scale_base = nn.Parameter(torch.empty(out_features, in_features))
        nn.init.trunc_normal_(self.scale_base, std=in_features**-0.5)
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None
        self.register_buffer("mask", torch.ones(out_features, in_features))

    def edge_weights(self) -> Tensor:
        """(in_features, num_bases + 1, out_features): each edge's weights on its bases, then on silu."""
        return torch.cat([self.spline_weight, self.scale_base.t().unsqueeze(1)], 1) * self.mask.t().unsqueeze(
            1
        )

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():
            return self._run(x)
        return self._plain(x)

    def _plain(self, x: Tensor) -> Tensor:
        return kan_from_expansion(x, self.basis(at_least_float32(x)), self.edge_weights(), self.bias)

    @torch.jit.unused
    def _run(self, x: Tensor) -> Tensor:
        if not torch.jit.is_tracing() and x.shape[-1:] != (self.in_features,):
            raise KanmixError(f"This KAN layer takes (..., {self.in_features}) input, not {tuple(x.shape)}.")
        path = self.path_for(x)
        if path in KERNEL_PATHS:
            rows = self.run_kernel(x.reshape(-1, self.in_features), path)
            return rows.view(*x.shape[:-1], self.out_features)
        return self._plain(x) if path == "plain" else tiled_kan(x, self.basis, self.edge_weights(), self.bias)

    def path_for(self, x: Tensor) -> str:
        """The path that this layer takes for `x`: 'plain', 'tiled', 'cpu' or 'triton'."""
        return choose_path(self.path, x, _kernel_profile(self.basis) is not None)

    def run_kernel(self, x: Tensor, path: str, patch_size: int = 0) -> Tensor:
        """The layer on a fused kernel: on (N, in_features) rows, or with a residual on a map's patches."""
        centers, inverse_widths = self.basis.placement()  # type: ignore[operator]
        profile = _kernel_profile(self.basis)
        assert profile is not None
        return fused_kan(
            x, centers, inverse_widths, self.edge_weights(), self.bias, profile, patch_size, path
        )

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, path={self.path}"


def _kernel_profile(basis: nn.Module) -> str | None:
    for cls in type(basis).__mro__:
        if "kernel_profile" in cls.__dict__:
            return basis.kernel_profile()  # type: ignore[operator]
        if "forward" in cls.__dict__:  # a subclass with its own formula must not run its parent's kernel
            break
    return None


def _count_bases(basis: nn.Module, in_features: int) -> int:
    with torch.no_grad():
        shape = basis(torch.zeros(2, in_features)).shape
    if len(shape) != 3 or shape[:2] != (2, in_features):
        raise KanmixError(
            f"A basis maps (..., in_features) to (..., in_features, num_bases), but {type(basis).__name__} "
            f"maps (2, {in_features}) to {tuple(shape)}."
        )
    return shape[2]


def set_kan_path(model: nn.Module, path: str) -> None:
    """Make every KAN layer in `model` take one path; 'auto' gives the choice back."""
    check_path(path)
    for layer in model.modules():
        if isinstance(layer, KANLinear):
            layer.path = path
