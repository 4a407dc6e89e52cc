"""What a mixer may put inside a host's attention, in place of the softmax over all keys."""

from torch import Tensor, nn


class InnerAttention(nn.Module):
    """Takes the place of `scaled_dot_product_attention` in a host's attention, which keeps all else.

    A mixer's `inherit` may return one. It gets the queries and keys after the host's norms and rotations.

    Examples:
        >>> class Mean(kanmix.InnerAttention):
        ...     def forward(self, query, key, value, grid, dropout=0.0, scale=None):
        ...         return value.mean(2, keepdim=True).expand_as(value)
        >>> Mean()(*torch.ones(3, 1, 2, 5, 8), grid=(2, 2)).shape
        torch.Size([1, 2, 5, 8])
    """

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        grid: tuple[int, int],
        dropout: float = 0.0,
        scale: float | None = None,
    ) -> Tensor:
        """Each tensor is (B, heads, N, d): any class and register tokens, then the grid row by row."""
        raise NotImplementedError

    def is_exact(self, tokens: int) -> bool:
        """Whether it is plain attention on this many tokens. The host's own code then runs untouched."""
        return False
