"""Resizing a batch of windows of different sizes as Pillow would each, in two matrix products."""

import torch
from torch import Tensor


def _weights(lengths: Tensor, longest: int, size: int, interpolation: str) -> Tensor:
    """(B, size, longest): how much of each pixel along a window goes into each of `size`."""
    step = (lengths / size)[..., None]
    inputs, outputs = (torch.arange(count, device=lengths.device) + 0.5 for count in (longest, size))
    distance = (inputs - outputs[:, None] * step).abs_().div_(step.clamp(min=1))  # it widens as it shrinks
    weights = (1 - distance).relu_()
    if interpolation == "bicubic":  # Keys's kernel, with a = −½
        outer = distance.neg_().add_(2).relu_()
        weights = torch.addcmul(weights.square() * (1 - 2 * weights), outer.square(), outer - 1, value=0.5)
    weights *= inputs < lengths[..., None]
    return weights.div_(weights.sum(-1, keepdim=True))


def resize_windows(
    images: Tensor, heights: Tensor, widths: Tensor, size: tuple[int, int], interpolation: str
) -> Tensor:
    """`images` is (B, H, W, C), each with a window of (B, 1) `heights` and `widths` in its top left corner."""
    count, tallest, widest, channels = images.shape
    rows = _weights(heights, tallest, size[0], interpolation) @ images.flatten(2).float()
    columns = rows.view(count, size[0], widest, channels).transpose(1, 2).flatten(2)
    resized = _weights(widths, widest, size[1], interpolation) @ columns
    if images.dtype == torch.uint8:
        resized = resized.round_().clamp_(0, 255).byte()
    return resized.view(count, size[1], size[0], channels).transpose(1, 2)
