"""Handing maps to the block's kernels."""

import math

import torch
from torch import Tensor

from .llvm_writer import host_lanes

_VALUES_FOR_A_THREAD = 1 << 15


def lanes_for(channels: int, registers: int = 1) -> int:
    """The widest vector, of at most this many registers, that divides the channels."""
    return math.gcd(channels, registers * host_lanes())


def sum_of_shares(sums: Tensor) -> Tensor:
    return sums[0] if sums.shape[0] == 1 else sums.sum(0)


def share_count(x: Tensor) -> int:
    return max(1, min(torch.get_num_threads(), x.numel() // _VALUES_FOR_A_THREAD))
