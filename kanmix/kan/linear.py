"""The KAN layer."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import KanmixError, check_int
from ..ops.kan import check_path, choose_path, kan, kan_from_expansion
from ..ops.plain import at_least_float32
from ..registry import PartConfig, as_config, build_basis
from .form import Reshapable, decode_form, encode_form, overwrite

#: Where the curves of a basis that states no range are drawn and refitted.
DEFAULT_RANGE = (-2.0, 2.0)


class KANLinear(Reshapable):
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

    __jit_ignored_attributes__ = ("basis_config", "built_config")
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
        self.in_features = check_int("in_features", in_features)
        self.out_features = check_int("out_features", out_features)
        self.path = check_path(path)
        self.basis_config = self.built_config = as_config(basis, "RBF")
        self.basis = build_basis(self.basis_config, in_features)
        num_bases = count_bases(self.basis, in_features)
        self.spline_weight = nn.Parameter(0.1 * torch.randn(in_features, num_bases, out_features))
        self.scale_base = nn.Parameter(torch.empty(out_features, in_features))
        nn.init.trunc_normal_(self.scale_base, std=in_features**-0.5)
        self.scale_spline = (
            nn.Parameter(torch.full((out_features, in_features), in_features**-0.5)) if scale_spline else None
        )
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None
        self.register_buffer("mask", torch.ones(out_features, in_features))
        self.register_buffer("layout", None)

    def edge_weights(self) -> Tensor:
        """(in_features, num_bases + 1, out_features): each edge's weights on its bases, then on silu."""
        scale = self.scale_spline
        spline = self.spline_weight if scale is None else self.spline_weight * scale.t().unsqueeze(1)
        return torch.cat([spline, self.scale_base.t().unsqueeze(1)], 1) * self.mask.t().unsqueeze(1)

    def edge_values(self, x: Tensor) -> Tensor:
        """(..., in_features, out_features): every curve at `x`. The layer adds them up, and adds `bias`."""
        weights = at_least_float32(self.edge_weights())
        x = x.to(weights)
        with torch.autocast(x.device.type, enabled=False):
            expansion = torch.cat([self.basis(x).to(x.dtype), F.silu(x).unsqueeze(-1)], -1)
            return torch.einsum("...fg,fgo->...fo", expansion, weights)

    def rows_per_chunk(self) -> int:
        """How many rows to give `edge_values` at a time, so that wide layers stay in memory."""
        return max(1, (1 << 20) // self.mask.numel())

    def input_range(self) -> Tensor:
        """(in_features, 2): the low and the high end of what the basis covers of each input."""
        if hasattr(self.basis, "input_range"):
            return self.basis.input_range()  # type: ignore[operator]
        ends = self.basis_config.get("grid_range", DEFAULT_RANGE)
        return at_least_float32(self.mask).new_tensor(ends).expand(self.in_features, 2)

    def forward(self, x: Tensor, patch_size: int = 0) -> Tensor:
        """With a `patch_size`, `x` is a (B, C, H, W) map, and each patch t of each channel becomes t + layer(t)."""
        if not torch.jit.is_scripting():
            return kan(x, self.basis, self.edge_weights(), self.bias, patch_size, self.path)
        assert patch_size == 0, "A scripted KAN layer takes patches that are already cut."
        return kan_from_expansion(x, self.basis(at_least_float32(x)), self.edge_weights(), self.bias)

    def path_for(self, x: Tensor, patch_size: int = 0) -> str:
        """The path taken for input of the dtype and device of `x`: 'plain', 'tiled', 'cpu' or 'triton'."""
        return choose_path(self.path, x, self.basis, self.edge_weights(), patch_size)[0]

    def new_basis(self, config: Mapping[str, Any], in_features: int) -> nn.Module:
        """A basis on this layer's device and in its dtype."""
        weight = self.spline_weight
        return build_basis(config, in_features).to(weight.device, weight.dtype).train(self.training)

    def rebuild(self, config: Mapping[str, Any], basis: nn.Module, tensors: Mapping[str, Tensor]) -> None:
        """Take `basis`, which `config` builds, and new values of any shape for the named tensors."""
        self.register_buffer("layout", encode_form(config).to(self.mask.device))
        old = dict(self.basis.named_parameters())
        for name, parameter in list(basis.named_parameters()):
            if name in old:
                overwrite(old[name], parameter)
                owner, _, leaf = name.rpartition(".")
                setattr(basis.get_submodule(owner), leaf, old[name])
            else:
                parameter.requires_grad_(self.spline_weight.requires_grad)
        self.basis, self.basis_config = basis, dict(config)
        for name, value in tensors.items():
            overwrite(getattr(self, name), value)
        self.out_features, self.in_features = self.mask.shape

    def _saved_config(self, state: Mapping[str, Any], prefix: str) -> dict[str, Any] | None:
        """The basis that `state` was saved with, or None where this layer needs no other."""
        if prefix + "layout" in state:
            return decode_form(state[prefix + "layout"], prefix + "layout")
        weight = state.get(prefix + "spline_weight")
        if self.layout is None or weight is None or weight.ndim != 3:
            return None
        # Weights from before the edit.
        built_count = count_bases(self.new_basis(self.built_config, 1), 1)
        return self.built_config | ({} if weight.shape[1] == built_count else {"num_bases": weight.shape[1]})

    def take_form(
        self, state: Mapping[str, Any], prefix: str = "", widths: tuple[int, int] | None = None
    ) -> None:
        config = self._saved_config(state, prefix)
        if config is None:
            return
        inputs, outputs = widths or (self.in_features, self.out_features)
        own = None if self.layout is None else decode_form(self.layout, "layout")  # type: ignore[arg-type]
        if config == own and (outputs, inputs) == self.mask.shape:
            return
        basis = self.new_basis(config, inputs)
        shapes = dict.fromkeys(("mask", "scale_base", "scale_spline"), (outputs, inputs))
        shapes |= {"spline_weight": (inputs, count_bases(basis, inputs), outputs), "bias": (outputs,)}  # type: ignore[dict-item]
        held = {name: getattr(self, name) for name in shapes if getattr(self, name) is not None}
        resized = {name: torch.zeros(shapes[name]) for name in held if held[name].shape != shapes[name]}
        self.rebuild(config, basis, resized)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        self.take_form(state_dict, prefix)
        if self.layout is not None:  # it now describes the saved weights, however they spelt it
            state_dict[prefix + "layout"] = self.layout
        nn.Module._load_from_state_dict(self, state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, path={self.path}"


def count_bases(basis: nn.Module, in_features: int) -> int:
    held = [tensor for tensor in basis.state_dict().values() if tensor.is_floating_point()]
    zeros = at_least_float32(held[0].new_zeros(2, in_features)) if held else torch.zeros(2, in_features)
    with torch.no_grad():
        shape = basis(zeros).shape
    if len(shape) != 3 or shape[:2] != (2, in_features):
        raise KanmixError(
            f"A basis maps (..., in_features) to (..., in_features, num_bases), but {type(basis).__name__} "
            f"maps (2, {in_features}) to {tuple(shape)}."
        )
    return shape[2]


def kan_layers(model: nn.Module) -> dict[str, KANLinear]:
    """The KAN layers of `model` by name. Having none is an error.

    Examples:
        >>> list(kanmix.kan_layers(kanmix.KAN([2, 3, 1])))
        ['layers.0', 'layers.1']
    """
    layers = {name: module for name, module in model.named_modules() if isinstance(module, KANLinear)}
    if not layers:
        raise KanmixError(f"This {type(model).__name__} holds no KAN layer.")
    return layers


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
