"""A vertical and a horizontal depthwise convolution, blended by shares that differ from image to image.

That is one convolution with a cross of taps for each image: one pass, and no output of either to keep.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from .depthwise import TapConvolution, plain_depthwise
from .dispatch import is_channels_last, is_small_for_a_gpu, product_dtype, suit_cpu_kernels, suit_gpu_kernels

#: Past this many taps on an axis, a GPU's registers cannot hold their sums.
_LONGEST_ON_GPU = 7


def plain_gated_axes(
    x: Tensor, shares: Tensor, down: tuple[Tensor, Tensor], across: tuple[Tensor, Tensor]
) -> Tensor:
    first, second = shares[..., None, None, None].unbind(1)
    return torch.addcmul(first * plain_depthwise(x, *down), second, plain_depthwise(x, *across))


def gated_axes(
    x: Tensor, shares: Tensor, down: tuple[Tensor, Tensor], across: tuple[Tensor, Tensor]
) -> Tensor:
    """shares₀ · down(x) + shares₁ · across(x), padding with zeros.

    Args:
        x: (B, C, H, W).
        shares: (B, 2).
        down: a (C, 1, k, 1) weight, with k odd, and a (C,) bias.
        across: a (C, 1, 1, k) weight and a (C,) bias.
    """
    compiling, size = torch.compiler.is_compiling(), down[0].shape[2]
    if not compiling and is_small_for_a_gpu(x):
        return plain_gated_axes(x, shares, down, across)
    on_gpu = size <= _LONGEST_ON_GPU and suit_gpu_kernels((x,), shares, *down, *across)
    on_cpu = suit_cpu_kernels(x, *down, *across) and is_channels_last(x)
    if not (compiling or on_gpu or on_cpu):
        x = x.to(product_dtype(x))
        down, across = ((w.to(product_dtype(w)), b.to(product_dtype(b))) for w, b in (down, across))
        return checkpoint(
            plain_gated_axes, x, shares, down, across, use_reentrant=False, preserve_rng_state=False
        )
    first, second = shares[..., None, None].unbind(1)
    weights = first * down[0].flatten(1).t(), second * across[0].flatten(1).t()
    taps = torch.cat([*weights, first * down[1] + second * across[1]], dim=1)
    if compiling and not on_cpu:  # the compiler fuses the shifts into one kernel
        return checkpoint(_shifted_sum, x, taps, use_reentrant=False)
    return TapConvolution.apply(x, taps, [size, 1, 1, size], "triton" if on_gpu else "cpu")


def _shifted_sum(x: Tensor, taps: Tensor) -> Tensor:
    """`taps` is (B, 2k + 1, C): k down, k across, then the bias."""
    size, (height, width) = taps.shape[1] // 2, x.shape[2:]
    reach, taps = size // 2, taps[..., None, None]
    tall, wide, total = F.pad(x, (0, 0, reach, reach)), F.pad(x, (reach, reach)), taps[:, -1]
    for step in range(size):
        total = total + taps[:, step] * tall[:, :, step : step + height]
        total = total + taps[:, size + step] * wide[..., step : step + width]
    return total
