"""What `KANLinear` and `KANConv` share: a basis, and a curve on each edge. Every tool works on this view."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import KanmixError
from ..ops.plain import at_least_float32
from ..registry import build_basis
from .form import Reshapable, decode_form, encode_form, overwrite

#: Where the curves of a basis that states no range are drawn and refitted.
DEFAULT_RANGE = (-2.0, 2.0)


class CurveLayer(Reshapable):
    """A layer with a curve from each of `in_features` inputs to each of `out_features` outputs.

    A subclass calls `start_basis`, and has a `bias` and an (out, in) `mask`, either of which may be None.
    """

    __jit_ignored_attributes__ = ("basis_config", "built_config")
    #: The parameter that holds the coefficients.
    WEIGHT = "weight"

    def start_basis(self, config: dict[str, Any], in_features: int, out_features: int) -> int:
        """Build the basis, and count its functions."""
        self.in_features, self.out_features = in_features, out_features
        self.basis_config = self.built_config = config
        self.basis = build_basis(config, in_features)
        self.register_buffer("layout", None)
        return count_bases(self.basis, in_features)

    def coefficients(self, weight: Tensor | None = None) -> Tensor:
        """(in_features, num_bases, out_features): those of the layer's own weight, or of a saved one."""
        raise NotImplementedError

    def weight_with(self, coefficients: Tensor) -> Tensor:
        """The layer's weight, with these coefficients on any number of bases."""
        raise NotImplementedError

    def shapes(self, inputs: int, bases: int, outputs: int) -> dict[str, tuple[int, ...]]:
        """Of the tensors that an edit can resize, by name."""
        raise NotImplementedError

    def edge_weights(self) -> Tensor:
        """(in_features, num_bases + 1, out_features): each edge's weights on its bases, then on silu."""
        raise NotImplementedError

    def mask_edges(self, weak: Tensor, means: Tensor) -> None:
        """Silence the `weak` edges, and move their `means` into the bias. Both are (out, in)."""
        raise NotImplementedError

    def input_rows(self, x: Tensor) -> Tensor:
        """(rows, in_features): the values that the curves get when the layer is called on `x`."""
        return x.reshape(-1, x.shape[-1])

    def reach(self, x: Tensor) -> Tensor:
        """(out_features,): the share of the outputs for `x` that an edge adds to."""
        return torch.ones(self.out_features, device=x.device)

    def edge_name(self, source: int, target: int) -> str:
        return f"{source}→{target}"

    def live_edges(self) -> Tensor:
        """(out, in): whether each edge is left by pruning."""
        return (torch.ones_like(self.coefficients()[:, 0].t()) if self.mask is None else self.mask) != 0  # type: ignore[return-value]

    def edge_values(self, x: Tensor) -> Tensor:
        """(..., in_features, out_features): every curve at `x`. A layer adds them up, and adds `bias`."""
        weights = at_least_float32(self.edge_weights())
        x = x.to(weights)
        with torch.autocast(x.device.type, enabled=False):
            expansion = torch.cat([self.basis(x).to(x.dtype), F.silu(x).unsqueeze(-1)], -1)
            return torch.einsum("...fg,fgo->...fo", expansion, weights)

    def rows_per_chunk(self) -> int:
        """How many rows to give `edge_values` at a time, so that wide layers stay in memory."""
        return max(1, (1 << 20) // (self.in_features * self.out_features))

    def input_range(self) -> Tensor:
        """(in_features, 2): the low and the high end of what the basis covers of each input."""
        if hasattr(self.basis, "input_range"):
            return self.basis.input_range()  # type: ignore[operator]
        ends = self.basis_config.get("grid_range", DEFAULT_RANGE)
        return at_least_float32(self.coefficients()).new_tensor(ends).expand(self.in_features, 2)

    def new_basis(self, config: Mapping[str, Any], in_features: int) -> nn.Module:
        """A basis on this layer's device and in its dtype."""
        weight = self.coefficients()
        return build_basis(config, in_features).to(weight.device, weight.dtype).train(self.training)

    def rebuild(self, config: Mapping[str, Any], basis: nn.Module, tensors: Mapping[str, Tensor]) -> None:
        """Take `basis`, which `config` builds, and new values of any shape for the named tensors."""
        self.register_buffer("layout", encode_form(config).to(self.coefficients().device))
        old = dict(self.basis.named_parameters())
        for name, parameter in list(basis.named_parameters()):
            if name in old:
                overwrite(old[name], parameter)
                owner, _, leaf = name.rpartition(".")
                setattr(basis.get_submodule(owner), leaf, old[name])
            else:
                parameter.requires_grad_(getattr(self, self.WEIGHT).requires_grad)
        self.basis, self.basis_config = basis, dict(config)
        for name, value in tensors.items():
            overwrite(getattr(self, name), value)
        self.in_features, _, self.out_features = self.coefficients().shape

    def _saved_config(self, state: Mapping[str, Any], prefix: str) -> dict[str, Any] | None:
        """The basis that `state` was saved with, or None where this layer needs no other."""
        if prefix + "layout" in state:
            return decode_form(state[prefix + "layout"], prefix + "layout")
        weight = state.get(prefix + self.WEIGHT)
        if self.layout is None or weight is None or weight.ndim != getattr(self, self.WEIGHT).ndim:
            return None
        # Weights from before the edit.
        count, built_count = (
            self.coefficients(weight).shape[1],
            count_bases(self.new_basis(self.built_config, 1), 1),
        )
        return self.built_config | ({} if count == built_count else {"num_bases": count})

    def take_form(
        self, state: Mapping[str, Any], prefix: str = "", widths: tuple[int, int] | None = None
    ) -> None:
        config = self._saved_config(state, prefix)
        if config is None:
            return
        inputs, outputs = widths or (self.in_features, self.out_features)
        own = None if self.layout is None else decode_form(self.layout, "layout")  # type: ignore[arg-type]
        if config == own and (inputs, outputs) == (self.in_features, self.out_features):
            return
        basis = self.new_basis(config, inputs)
        shapes = self.shapes(inputs, count_bases(basis, inputs), outputs)
        held = {name: getattr(self, name) for name in shapes if getattr(self, name) is not None}
        resized = {name: torch.zeros(shapes[name]) for name in held if held[name].shape != shapes[name]}
        self.rebuild(config, basis, resized)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        self.take_form(state_dict, prefix)
        if self.layout is not None:  # it now describes the saved weights, however they spelt it
            state_dict[prefix + "layout"] = self.layout
        nn.Module._load_from_state_dict(self, state_dict, prefix, *args)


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


def kan_layers(model: nn.Module) -> dict[str, CurveLayer]:
    """The `KANLinear` and `KANConv` layers of `model` by name. Having none is an error.

    Examples:
        >>> list(kanmix.kan_layers(kanmix.KAN([2, 3, 1])))
        ['layers.0', 'layers.1']
    """
    layers = {name: module for name, module in model.named_modules() if isinstance(module, CurveLayer)}
    if not layers:
        raise KanmixError(f"This {type(model).__name__} holds no KAN layer.")
    return layers


def form_keys(model: nn.Module, prefix: str = "") -> list[str]:
    """The keys that tell how its KAN layers were edited. A layer that is newly built lacks some of them."""
    return [
        f"{name}.{leaf}".lstrip(".")
        for name, layer in model.named_modules(prefix=prefix, remove_duplicate=False)
        if isinstance(layer, CurveLayer)
        for leaf in (layer.WEIGHT, "layout", "mask")
    ]
