"""Reading a depthwise convolution or a pooling as straight curves."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import KanmixError


def linear_taps(old: nn.Module, dim: int) -> tuple[Tensor, Tensor, bool]:
    """The (dim, k, k) taps and the bias of the one layer in `old`, and whether that is a pooling."""
    layers = [module for module in old.modules() if isinstance(module, nn.Conv2d | nn.AvgPool2d)]
    if len(layers) != 1 or getattr(layers[0], "groups", dim) != dim:
        raise KanmixError("KANConv inherits only a depthwise convolution or an average pooling.")
    (layer,) = layers
    height, width = (layer.kernel_size,) * 2 if isinstance(layer.kernel_size, int) else layer.kernel_size
    if height != width or height % 2 == 0:
        raise KanmixError(f"KANConv needs a square kernel with an odd side, not {height}×{width}.")
    if isinstance(layer, nn.AvgPool2d):
        return torch.full((dim, height, width), 1 / (height * width)), torch.zeros(dim), True
    bias = torch.zeros(dim) if layer.bias is None else layer.bias.detach().cpu()
    return layer.weight.detach().cpu()[:, 0], bias, False


@torch.no_grad()
def straight_line(basis: nn.Module, dim: int, terms: int) -> Tensor:
    """(dim, terms): the coefficients that give x itself, however large. The last term may be silu(x)."""
    side = torch.cat([torch.linspace(0.05, 4, 48), torch.tensor([8.0, 30.0, 100.0])])
    x = torch.cat([-side, side]).double()[:, None].repeat(1, dim)
    values = torch.cat([basis(x).double(), F.silu(x)[..., None]], -1)[..., :terms].transpose(0, 1)
    wanted = x.T[..., None]
    line = torch.linalg.lstsq(values, wanted, rcond=1e-9, driver="gelsd").solution
    if not torch.allclose(values @ line, wanted, rtol=0, atol=1e-5):
        raise KanmixError(
            f"This {type(basis).__name__} basis cannot draw a straight line through zero. The default can."
        )
    return line[..., 0]


@torch.no_grad()
def check_same(new: nn.Module, old: nn.Module, dim: int, side: int) -> None:
    """Refuse whatever the taps leave out: a dilation, another padding, or a further step."""
    x = torch.randn(1, dim, side + 2, side + 3, generator=torch.Generator().manual_seed(0), device="cpu")
    tensors = {name: value.cpu().float() for name, value in (*old.named_parameters(), *old.named_buffers())}
    expected = torch.func.functional_call(old, tensors, (x,))
    if expected.shape != x.shape or (new.formula(x) - expected).norm() > 1e-4 * expected.norm():  # type: ignore[operator]
        raise KanmixError(
            "KANConv cannot match it: it is no plain depthwise convolution, nor PoolFormer's pooling."
        )
