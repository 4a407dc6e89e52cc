"""The global part of a swapped site."""

import torch
from torch import Tensor, nn

_POOLINGS = 8
_START = 0.5


class Context(nn.Module):
    """A few weighted means of all tokens, as in GCNet (Cao et al., arXiv 1904.11492), blended for each channel.

    Much of what attention gives a token is the same for the whole image, and a local mixer cannot see that far.
    It starts as a part of the plain mean. Prefix tokens have a blend of their own.
    """

    def __init__(self, width: int, prefix: int) -> None:
        super().__init__()
        self.prefix = prefix
        self.scores = nn.Parameter(torch.zeros(_POOLINGS, width))
        # Each pooling starts with its own run of channels, as heads do. Else they would all learn the same.
        own = torch.arange(width) * _POOLINGS // width == torch.arange(_POOLINGS)[:, None]
        self.blends = nn.Parameter((_START * own).repeat(2 if prefix else 1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        """From (B, N, C) or (B, H, W, C) to a shape that broadcasts against it."""
        tokens = x.flatten(1, -2)
        means = (self.scores @ tokens.mT).softmax(-1) @ tokens
        blended = (means[:, None] * self.blends).sum(2).to(x.dtype)
        if not self.prefix:
            return blended if x.ndim == 3 else blended[:, None]
        first, rest = blended[:, :1], blended[:, 1:]
        return torch.cat(
            [first.expand(-1, self.prefix, -1), rest.expand(-1, x.shape[1] - self.prefix, -1)], 1
        )
