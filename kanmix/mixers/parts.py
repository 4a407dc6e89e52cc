"""Small steps to combine with mixers: a norm, an activation, and two that see the whole map."""

from typing import Any

import torch
from timm.layers import SEModule
from torch import Tensor, nn

from ..errors import unknown
from ..registry import MIXERS, PartConfig, as_config
from .channels import scaled_width
from .norms import norm_factory

_ACTIVATIONS = ("GELU", "ReLU", "SiLU", "Sigmoid", "Tanh", "Hardswish", "Hardsigmoid", "Softplus")


@MIXERS.register_module()
def Norm(dim: int, grid_size: tuple[int, int], norm: PartConfig = "BN") -> nn.Module:
    """A norm, from any of mmcv's configs of one."""
    layer: Any = norm_factory(as_config(norm, "BN"))(dim)  # not wrapped, so that its keys are its own
    layer.any_layout = True
    return layer


@MIXERS.register_module()
class Activation(nn.Module):
    """One of PyTorch's activations, by its name in torch.nn."""

    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int], name: str = "GELU") -> None:
        super().__init__()
        if name not in _ACTIVATIONS:
            raise unknown("activation", name, _ACTIVATIONS)
        self.act = getattr(nn, name)()

    def forward(self, x: Tensor) -> Tensor:
        return self.act(x)


@MIXERS.register_module()
class GlobalMean(nn.Module):
    """Each channel's mean, at every position."""

    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int]) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return torch.zeros_like(x) + x.mean((2, 3), keepdim=True)  # a whole map, in x's memory format


@MIXERS.register_module()
class SqueezeExcite(SEModule):
    """Each channel times a gate, which an MLP computes from the channels' means.

    Hu et al., "Squeeze-and-Excitation Networks", arXiv 1709.01507.

    Args:
        ratio: the MLP's hidden width, over `dim`. The paper's 1/16 would leave a narrow map too few.
    """

    paper = "SENet, arXiv 1709.01507"
    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int], ratio: float = 1 / 4) -> None:
        super().__init__(dim, rd_channels=scaled_width(dim, "ratio", ratio))
