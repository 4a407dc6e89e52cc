"""The mixers that a KAN has to beat."""

import torch.nn.functional as F
from einops.layers.torch import Rearrange
from timm.models.metaformer import StarReLU
from torch import Tensor, nn

from ..errors import KanmixError, check_int, check_odd
from ..registry import MIXERS
from .layers import DepthwiseConv2d


@MIXERS.register_module()
class Identity(nn.Module):
    """No mixing, as in IdentityFormer."""

    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int]) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        return x


@MIXERS.register_module()
class Pooling(nn.Module):
    """PoolFormer's mixer: the local mean, less the input."""

    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int], pool_size: int = 3) -> None:
        super().__init__()
        padding = check_odd("pool_size", pool_size) // 2
        self.pool = nn.AvgPool2d(pool_size, stride=1, padding=padding, count_include_pad=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(x) - x


@MIXERS.register_module()
class DepthwiseConv(nn.Module):
    """One depthwise convolution, as in ConvNeXt."""

    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int], kernel_size: int = 7, bias: bool = True) -> None:
        super().__init__()
        self.conv = DepthwiseConv2d(dim, kernel_size, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x)


@MIXERS.register_module()
class SepConv(nn.Module):
    """ConvFormer's mixer: widen, StarReLU, a depthwise convolution, narrow."""

    any_layout = True

    def __init__(
        self, dim: int, grid_size: tuple[int, int], kernel_size: int = 7, expansion_ratio: float = 2
    ) -> None:
        super().__init__()
        hidden = check_int("expansion_ratio × dim", int(expansion_ratio * dim))
        self.widen = nn.Conv2d(dim, hidden, 1, bias=False)
        self.act = StarReLU()
        self.conv = DepthwiseConv2d(hidden, kernel_size, bias=False)
        self.narrow = nn.Conv2d(hidden, dim, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.narrow(self.conv(self.act(self.widen(x))))


@MIXERS.register_module()
class Attention(nn.Module):
    """Multi-head self-attention over all positions. By default the heads are about 32 channels wide."""

    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int], num_heads: int | None = None) -> None:
        super().__init__()
        divisors = [heads for heads in range(1, dim + 1) if dim % heads == 0]
        if num_heads is None:
            num_heads = min(divisors, key=lambda heads: abs(dim // heads - 32))
        if num_heads not in divisors:
            raise KanmixError(f"num_heads must divide the width {dim}, not {num_heads}. Allowed: {divisors}.")
        self.qkv = nn.Linear(dim, 3 * dim)
        self.split_heads = Rearrange("b n (part heads d) -> part b heads n d", part=3, heads=num_heads)
        self.proj = nn.Linear(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.split_heads(self.qkv(x.flatten(2).transpose(1, 2))).unbind(0)
        tokens = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        return self.proj(tokens).transpose(1, 2).reshape_as(x)
