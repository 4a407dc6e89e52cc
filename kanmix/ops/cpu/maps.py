"""Handing maps to the block's kernels."""

import torch
from torch import Tensor

from .llvm_writer import host_lanes

_VALUES_FOR_A_THREAD = 1 << 15
#: A `Writer`'s lanes, and the channels that they leave over.
Vectors = tuple[int, int]


def vectors_for(channels: int, registers: int = 1) -> Vectors:
    """Of at most this many registers, and no wider than the channels need."""
    lanes = min(registers * host_lanes(), 1 << (channels - 1).bit_length())
    return lanes, channels % lanes


def sum_of_shares(sums: Tensor) -> Tensor:
    return sums[0] if sums.shape[0] == 1 else sums.sum(0)


def share_count(x: Tensor) -> int:
    return max(1, min(torch.get_num_threads(), x.numel() // _VALUES_FOR_A_THREAD))
