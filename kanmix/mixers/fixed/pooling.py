"""Yu et al., "MetaFormer Is Actually What You Need for Vision", arXiv 2111.11418."""

import torch
from torch import Tensor, nn

from ...errors import check_odd
from ...registry import MIXERS


@torch.fx.wrap
def _contiguous_on_cuda(x: Tensor) -> Tensor:
    return x.contiguous() if x.is_cuda else x


@MIXERS.register_module()
class Pooling(nn.Module):
    """The local mean, less the input."""

    paper = "PoolFormer, arXiv 2111.11418"
    any_layout = True

    def __init__(self, dim: int, grid_size: tuple[int, int], pool_size: int = 3) -> None:
        super().__init__()
        padding = check_odd("pool_size", pool_size) // 2
        self.pool = nn.AvgPool2d(pool_size, stride=1, padding=padding, count_include_pad=False)
        # Before 2.14, CUDA's padded pooling sends a channels-last map's gradient to the wrong positions.
        self.needs_contiguous_on_cuda = torch.__version__ < "2.14"

    def forward(self, x: Tensor) -> Tensor:
        return self.pool(_contiguous_on_cuda(x) if self.needs_contiguous_on_cuda else x) - x
