"""Handing maps to the block's kernels."""

import torch
from torch import Tensor

_VALUES_FOR_A_THREAD = 1 << 15


def share_count(x: Tensor) -> int:
    return max(1, min(torch.get_num_threads(), x.numel() // _VALUES_FOR_A_THREAD))
