"""A depthwise convolution with a learned curve in place of each tap's weight."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import check_int, check_odd
from ...kan.linear import count_bases
from ...ops.kan_conv import convolve_expansion, kan_conv
from ...ops.plain import at_least_float32
from ...registry import MIXERS, PartConfig, as_config, build_basis
from ..layers import Fusable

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
class KANConv(Fusable):
    """A depthwise convolution in which each tap of each channel has its own curve.

    It starts close to half a local mean of |x|, which measures the strength of a contrast.

    Args:
        basis: a config for `BASES`, with an input for each channel; its type defaults to 'MirroredHinge'.
        silu: add silu(x) to the basis, as a KAN layer does. It helps a basis that fades outside its range.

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
    ) -> None:
        super().__init__()
        size = check_odd("kernel_size", check_int("kernel_size", kernel_size))
        self.basis = build_basis(as_config(basis, "MirroredHinge"), dim)
        terms = count_bases(self.basis, dim) + silu
        noise = torch.empty(dim, terms, size, size).uniform_(-0.2 / size, 0.2 / size)
        window = torch.hann_window(size + 2, periodic=False, dtype=torch.float32)[1:-1]
        taps = window.outer(window) / window.sum() ** 2
        self.weight = nn.Parameter(noise.add_(_magnitude(self.basis, dim, terms)[..., None, None] * taps / 2))
        self.bias = nn.Parameter(torch.zeros(dim))

    def formula(self, x: Tensor) -> Tensor:
        expansion = self.basis(at_least_float32(x.permute(0, 2, 3, 1)))
        return convolve_expansion(x, expansion, self.weight, self.bias)

    def fused_forward(self, x: Tensor) -> Tensor:
        return kan_conv(x, self.basis, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, kernel_size={self.weight.shape[-1]}"
