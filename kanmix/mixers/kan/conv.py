"""A depthwise convolution with a learned curve in place of each tap's weight."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import KanmixError, check_int, check_odd
from ...kan.layer import CurveLayer
from ...ops.dispatch import is_exporting
from ...ops.kan_conv import convolve_expansion, exported_kan_conv, kan_conv
from ...ops.plain import at_least_float32
from ...registry import MIXERS, PartConfig, as_config
from ..layers import Fusable
from .inheriting import check_same, linear_taps, straight_line

FOUR_HINGES = dict(type="MirroredHinge", num_bases=4, constant=False)


@torch.no_grad()
def _magnitude(basis: nn.Module, dim: int, terms: int) -> Tensor:
    """(dim, terms): the coefficients that come closest to |x| where x is normal. The last term may be silu(x)."""
    x = torch.linspace(-3, 3, 61, dtype=torch.float32)[:, None].repeat(1, dim)
    values = torch.cat([basis(x), F.silu(x)[..., None]], -1)[..., :terms].transpose(0, 1)
    weighted = values.mT * (-0.5 * x[:, 0] ** 2).softmax(0)
    gram = weighted @ values
    # The ridge keeps functions that are alike from taking large coefficients, which cancel.
    ridge = torch.diag_embed(1e-3 * gram.diagonal(dim1=1, dim2=2) + 1e-8)
    return torch.linalg.solve(gram + ridge, (weighted * x[:, 0].abs()).sum(-1))


@MIXERS.register_module()
class KANConv(Fusable, CurveLayer):
    """A depthwise convolution in which each tap of each channel has its own curve.

    It starts close to half a local mean of |x|, which measures the strength of a contrast. To the tools for KAN
    layers, its inputs are the channels and its outputs the taps, row by row.

    Args:
        basis: a config for `BASES`, with an input for each channel; its type defaults to 'MirroredHinge'.
        silu: add silu(x) to the basis, as a KAN layer does. It helps a basis that fades outside its range.
        pooling: as PoolFormer's mixer does, make up for the taps outside the map, and subtract the input.

    Examples:
        >>> mixer = kanmix.build_mixer(dict(type="KANConv", basis=dict(type="RBF", num_bases=3), silu=True), 8, 5)
        >>> mixer.weight.shape
        torch.Size([8, 4, 3, 3])
    """

    any_layout = True

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        kernel_size: int = 3,
        basis: PartConfig = FOUR_HINGES,
        silu: bool = False,
        pooling: bool = False,
    ) -> None:
        super().__init__()
        self.silu, self.pooling = silu, pooling
        size = check_odd("kernel_size", check_int("kernel_size", kernel_size))
        terms = self.start_basis(as_config(basis, "MirroredHinge"), dim, size * size) + silu
        noise = torch.empty(dim, terms, size, size).uniform_(-0.2 / size, 0.2 / size)
        window = torch.hann_window(size + 2, periodic=False, dtype=torch.float32)[1:-1]
        taps = window.outer(window) / window.sum() ** 2
        self.weight = nn.Parameter(noise.add_(_magnitude(self.basis, dim, terms)[..., None, None] * taps / 2))
        self.bias = nn.Parameter(torch.zeros(dim))
        self.register_buffer("mask", None)  # until it is pruned

    @classmethod
    @torch.no_grad()
    def inherit(cls, old: nn.Module, dim: int, **arguments: Any) -> "KANConv":
        """Exactly the depthwise convolution or the pooling `old`, with each curve a straight line."""
        taps, bias, is_pooling = linear_taps(old, dim)
        side = taps.shape[-1]
        new = cls(dim, **{"kernel_size": side, "pooling": is_pooling, **arguments})
        margin = (new.weight.shape[-1] - side) // 2
        if margin < 0 or (is_pooling and margin > 0):
            raise KanmixError(f"Its kernel is {side}×{side}. Leave kernel_size out.")
        line = straight_line(new.basis, dim, new.weight.shape[1])
        new.weight.copy_(line[..., None, None] * F.pad(taps, [margin] * 4)[:, None])
        new.bias.copy_(bias)
        check_same(new, old, dim, side)
        return new

    def formula(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a test that stands alone
            if is_exporting() and self.fused:
                return self._as_pooling(exported_kan_conv(x, self.basis, self.masked_weight(), self.bias), x)
        expansion = self.basis(at_least_float32(x.permute(0, 2, 3, 1)))
        out = convolve_expansion(x, expansion, self.masked_weight(), self.bias)
        return self._as_pooling(out, x)

    def fused_forward(self, x: Tensor) -> Tensor:
        out = kan_conv(x, self.basis, self.masked_weight(), self.bias)
        return self._as_pooling(out, x)

    def _as_pooling(self, out: Tensor, x: Tensor) -> Tensor:
        if not self.pooling:
            return out
        side = self.weight.shape[-1]
        share_inside = F.avg_pool2d(torch.ones_like(out[:1, :1]), side, stride=1, padding=side // 2)
        return out / share_inside - x

    def masked_weight(self) -> Tensor:
        if self.mask is None:
            return self.weight
        return self.weight * self.mask.t().reshape_as(self.weight[:, :1])

    def edge_weights(self) -> Tensor:
        return F.pad(self.masked_weight().flatten(2), [0, 0, 0, 1 - self.silu])

    def coefficients(self, weight: Tensor | None = None) -> Tensor:
        terms = (self.weight if weight is None else weight).flatten(2)
        return terms[:, :-1] if self.silu else terms

    def weight_with(self, coefficients: Tensor) -> Tensor:
        weight = coefficients.unflatten(2, self.weight.shape[2:])
        return torch.cat([weight, self.weight[:, -1:]], 1) if self.silu else weight

    def shapes(self, inputs: int, bases: int, outputs: int) -> dict[str, tuple[int, ...]]:
        return {"weight": (inputs, bases + self.silu, *self.weight.shape[2:])}

    def mask_edges(self, weak: Tensor, means: Tensor) -> None:
        self.mask = (self.live_edges() & ~weak).to(self.weight)
        self.bias.add_((means * weak).sum(0).to(self.bias))

    def input_rows(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(0, 2)

    def reach(self, x: Tensor) -> Tensor:
        side = self.weight.shape[-1]
        offsets = (torch.arange(side, device=x.device) - side // 2).abs()
        return torch.outer(*((1 - offsets / length).relu() for length in x.shape[2:])).flatten()

    def edge_name(self, source: int, target: int) -> str:
        side = self.weight.shape[-1]
        return f"{source} at ({target // side - side // 2}, {target % side - side // 2})"

    def take_form(
        self, state: Mapping[str, Any], prefix: str = "", widths: tuple[int, int] | None = None
    ) -> None:
        super().take_form(state, prefix)
        if prefix + "weight" in state and (prefix + "mask" in state) == (self.mask is None):
            self.mask = self.live_edges().to(self.weight) if self.mask is None else None  # type: ignore[assignment]

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, kernel_size={self.weight.shape[-1]}"
