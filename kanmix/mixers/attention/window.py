"""Liu et al., "Swin Transformer: Hierarchical Vision Transformer using Shifted Windows", arXiv 2103.14030."""

import torch
from torch import Tensor, nn

from ...errors import check_int, check_size
from ...registry import MIXERS
from ..channels import head_count
from ..grids import as_map, as_tokens, each_pair, exportable, is_size, padded_to
from .heads import PositionBias, attend, split_heads


@MIXERS.register_module()
class WindowAttention(nn.Module):
    """Self-attention within windows, with a position bias. In odd blocks the windows shift by half.

    As in Swin, zeros fill the last windows, no window is larger than the grid, and windows do not shift
    along an axis that one of them covers.

    Args:
        window_size: a side or (H, W). By default 7, or 8 where that needs less padding.
        num_heads: by default the heads are about 32 channels wide.
    """

    paper = "Swin, arXiv 2103.14030"
    any_layout = True

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        window_size: int | tuple[int, int] | None = None,
        num_heads: int | None = None,
        block_index: int = 0,
    ) -> None:
        super().__init__()
        if window_size is None:
            window_size = min((7, 8), key=lambda window: sum(-side % min(window, side) for side in grid_size))
        height, width = map(min, check_size("window_size", window_size), grid_size)
        self.window, self.shifted = (height, width), check_int("block_index", block_index, minimum=0) % 2 == 1
        self.heads = head_count(dim, num_heads)
        self.position = PositionBias(self.heads, self.window)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.proj = nn.Linear(dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        bias = self.position(self.window[0], self.window[1])
        if is_size(x, self.window[0], self.window[1]):
            return as_map(self._attend(as_tokens(x), bias), x)
        rows, columns = self._windows_along(x, 0), self._windows_along(x, 1)
        height, width = rows.numel(), columns.numel()
        rows_wrapped, columns_wrapped = (rows >= height).long(), (columns >= width).long()
        order = each_pair((rows - height * rows_wrapped) * width, columns - width * columns_wrapped)
        if self.shifted:  # what came round from the far edge is no neighbour
            region = each_pair(2 * rows_wrapped, columns_wrapped)
            bias = torch.where(region[:, None, :, None] == region[:, None, None, :], bias, -torch.inf)
        windows = as_tokens(padded_to(x, height, width)).index_select(1, order.flatten())
        mixed = self._attend(windows.view(x.shape[0] * order.shape[0], order.shape[1], x.shape[1]), bias)
        places = (
            _inverse(order.flatten()).view(height, width).narrow(0, 0, x.shape[2]).narrow(1, 0, x.shape[3])
        )
        return as_map(mixed.view_as(windows).index_select(1, exportable(places).flatten()), x)

    def _attend(self, windows: Tensor, bias: Tensor) -> Tensor:
        query, key, value = split_heads(self.qkv(windows), 3, self.heads)
        return self.proj(attend(query, key, value, bias))

    def _windows_along(self, x: Tensor, axis: int) -> Tensor:
        """(windows, side): the positions in each. Those past the padded map's end come round from its start."""
        side = self.window[axis]
        count = (x.shape[2 + axis] + side - 1) // side
        shift = side // 2 * min(1, count - 1) if self.shifted else 0
        return torch.arange(count * side, device=x.device).view(count, side) + shift

    def extra_repr(self) -> str:
        return f"window_size={self.window}, shifted={self.shifted}"


def _inverse(order: Tensor) -> Tensor:
    return order.scatter(0, order, torch.arange(order.shape[0], device=order.device))
