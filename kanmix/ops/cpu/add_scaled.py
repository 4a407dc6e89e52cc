"""A CPU kernel for both gradients of a layer scale's product, in one pass."""

import functools

import torch
from torch import Tensor

from ..dispatch import channels_last
from .llvm_writer import Kernel, Writer, host_lanes
from .maps import share_count


@functools.cache
def _kernel() -> Kernel:
    writer = Writer(host_lanes())
    images, positions, channels, sets = (writer.next_index() for _ in range(4))
    grad, branch, scale, d_branch, sums = (writer.next_floats() for _ in range(5))
    with writer.each_item(images * positions) as (share, row):
        image = row // positions
        own_scale, own_sums = scale + image % sets * channels, sums + (share * images + image) * channels
        with writer.loop(channels, writer.lanes) as channel:
            at = row * channels + channel
            value = grad[at]
            d_branch[at] = value * own_scale[channel]
            own_sums[channel] += value * branch[at]
    return writer.compile()


def backward(grad: Tensor, branch: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of a map, and of the (1 or B, C, 1, 1) scale that multiplied it."""
    images, channels, height, width = grad.shape
    d_branch = torch.empty_like(grad, memory_format=torch.channels_last)
    sums = grad.new_zeros(share_count(grad), images, channels, 1, 1)
    tensors = channels_last(grad), channels_last(branch), scale.contiguous(), d_branch, sums
    _kernel().run(len(sums), [images, height * width, channels, len(scale), *tensors])
    return d_branch, sums.sum_to_size(scale.shape)
