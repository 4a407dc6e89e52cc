"""Attention that is exact for near keys, and sees the far ones as clusters."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import KanmixError, check_int
from ...ops.plain import at_least_float32
from ...registry import MIXERS
from ..channels import head_count
from ..grids import as_map, as_tokens, each_pair, exportable, transposed
from .heads import join_heads, split_heads
from .inner import InnerAttention


@MIXERS.register_module()
class NearFarAttention(nn.Module):
    """Attention to the keys near each window, and to clusters of all other keys, under one softmax.

    Its cost is linear in the tokens. It has the weights of `Attention`, and can inherit a host's.

    Args:
        window: the most queries along each side of a window.
        halo: how far beyond its window a key is still near.
        clusters: how many clusters each head makes of its keys.
        exact_up_to: on this many tokens or fewer, it is plain attention. The default is three times the
            keys and clusters that a window sees, about where plain attention gets dearer on a CPU.
        num_heads: by default the heads are about 32 channels wide.

    Examples:
        >>> host = timm.create_model("test_vit", img_size=640)
        >>> report = kanmix.swap_mixers(host, "NearFarAttention", 640, inherit=True)
        >>> report.parameters_after == report.parameters_before
        True
    """

    any_layout = True

    def __init__(
        self,
        dim: int,
        grid_size: tuple[int, int],
        window: int = 12,
        halo: int = 2,
        clusters: int = 256,
        exact_up_to: int | None = None,
        num_heads: int | None = None,
    ) -> None:
        super().__init__()
        self.heads = head_count(dim, num_heads)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.proj = nn.Linear(dim, dim)
        self.inner = NearFar(window, halo, clusters, exact_up_to)

    @classmethod
    def inherit(cls, old: nn.Module, **arguments: Any) -> InnerAttention:
        """The host's attention stays, with its weights. Only the softmax over all keys is replaced."""
        if arguments.get("num_heads") is not None:
            raise KanmixError("NearFarAttention keeps the host's heads. Leave num_heads out.")
        with torch.device("meta"):
            return cls(**arguments).inner

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = split_heads(self.qkv(as_tokens(x)), 3, self.heads)
        return as_map(self.proj(join_heads(self.inner(query, key, value, (x.shape[2], x.shape[3])))), x)


class NearFar(InnerAttention):
    """The part of `NearFarAttention` between its projections."""

    #: A key that lies between two clusters may join the other one in another runtime. Export allows for that.
    has_near_ties = True

    def __init__(self, window: int, halo: int, clusters: int, exact_up_to: int | None) -> None:
        super().__init__()
        self.window = check_int("window", window)
        self.halo = check_int("halo", halo, minimum=0)
        self.clusters = check_int("clusters", clusters)
        if exact_up_to is None:
            exact_up_to = 3 * ((window + 2 * halo) ** 2 + clusters)
        self.exact_up_to = check_int("exact_up_to", exact_up_to, minimum=0)

    def is_exact(self, tokens: int) -> bool:
        return _is_at_most(tokens, self.exact_up_to)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        grid: tuple[int, int],
        dropout: float = 0.0,
        scale: float | None = None,
    ) -> Tensor:
        return near_far(
            query, key, value, grid, self.window, self.halo, self.clusters, self.exact_up_to, dropout, scale
        )

    def extra_repr(self) -> str:
        return ", ".join(
            f"{name}={vars(self)[name]}" for name in ("window", "halo", "clusters", "exact_up_to")
        )


def _is_at_most(tokens: int, limit: int) -> bool:
    """False for a size that is being exported, which may turn out to be any."""
    return isinstance(tokens, int) and tokens <= limit


def near_far(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    grid: tuple[int, int],
    window: int,
    halo: int,
    clusters: int,
    exact_up_to: int,
    dropout: float,
    scale: float | None,
) -> Tensor:
    """Attention on (B, heads, N, d) tensors. Tokens before the grid see every key, and are near to all."""
    batch, heads, tokens, _ = key.shape
    if _is_at_most(tokens, exact_up_to):
        return F.scaled_dot_product_attention(query, key, value, dropout_p=dropout, scale=scale)
    prefix, width = tokens - grid[0] * grid[1], key.shape[3]
    in_window, near, places = _windows(grid, prefix, window, halo, key.device)
    seeds = prefix + _spread_over(grid, clusters, key.device)
    parts = []
    for queries, keys, values in zip(_in_turns(query), _in_turns(key), _in_turns(value)):  # noqa: B905
        member, slots = _nearest(keys.detach(), seeds), clusters
        if not isinstance(tokens, int):
            # An exported graph cannot branch on its size. On few tokens it gives each a cluster of its own.
            own = torch.arange(tokens, device=key.device)
            member = torch.where(own[-1] < exact_up_to, own + clusters, member)
            slots = clusters + tokens * min(1, exact_up_to // tokens)
        seen, counts = _seen_by_windows(torch.cat([keys, values], 2), member, near, slots)
        mixed = F.scaled_dot_product_attention(
            _gather(queries, in_window),
            exportable(seen[..., :width]),
            exportable(seen[..., width:]),
            counts.log().unsqueeze(2).to(seen.dtype),  # a cluster weighs as much as its members together
            dropout_p=dropout,
            scale=scale,
        )
        parts.append(exportable(mixed).flatten(1, 2).index_select(1, places))
    patches = torch.cat(parts).unflatten(0, [batch, heads])
    if prefix == 0:
        return patches
    first = F.scaled_dot_product_attention(query[:, :, :prefix], key, value, dropout_p=dropout, scale=scale)
    return torch.cat([first, patches], 2)


def _in_turns(x: Tensor) -> list[Tensor]:
    """(B, heads, N, d) as parts of (G, N, d). A CPU takes one head for each thread, which its cache can hold."""
    groups = exportable(x).flatten(0, 1)
    if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a test that stands alone
        if x.is_cpu and not (torch.compiler.is_compiling() or torch.jit.is_tracing()):
            return list(groups.split(torch.get_num_threads()))
    return [groups]


def _windows(
    grid: tuple[int, int], prefix: int, window: int, halo: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens in each window, those near each window, and each patch's place among all windows' tokens."""
    rows, near_rows, y_window, y_place = _windows_along(grid[0], window, halo, device)
    columns, near_columns, x_window, x_place = _windows_along(grid[1], window, halo, device)
    in_window = each_pair(prefix + rows * grid[1], columns)
    near = each_pair(prefix + near_rows * grid[1], near_columns)
    near = torch.cat([torch.arange(prefix, device=device).expand(near.shape[0], prefix), near], 1)
    windows = y_window[:, None] * columns.shape[0] + x_window
    places = (windows * rows.shape[1] + y_place[:, None]) * columns.shape[1] + x_place
    return in_window, near, places.flatten()


def _windows_along(
    length: int, window: int, halo: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Along one axis: the positions in each window and near it, and each position's window and place in it.

    At an edge, the halo moves inwards. For export, every window has the full size, with what is too much
    marked by a negative position: sizes that follow the grid would take minutes to trace.
    """
    count = (length + window - 1) // window
    side = (length + count - 1) // count  # evened out, so that the last window is nearly full
    reach = min(side + 2 * halo, length)
    is_known = isinstance(length, int)
    starts = torch.arange(count, device=device)[:, None] * side
    inside = (starts + torch.arange(side if is_known else window, device=device)).clamp(max=length - 1)
    steps = torch.arange(reach if is_known else window + 2 * halo, device=device)
    near = (starts - halo).clamp(min=0).clamp(max=length - reach) + steps
    positions = torch.arange(length, device=device)
    windows = positions // side
    return inside, near.masked_fill(steps >= reach, -(1 << 30)), windows, positions - windows * side


def _spread_over(grid: tuple[int, int], count: int, device: torch.device) -> Tensor:
    """Positions that cover any grid evenly: down it in equal steps, and across in steps of the golden ratio."""
    index = torch.arange(count, device=device)
    rows, columns = index * grid[0] // count, index * 40503 % 65536 * grid[1] // 65536
    return rows * grid[1] + columns


def _nearest(keys: Tensor, seeds: Tensor) -> Tensor:
    """The cluster of each of (G, N, d) keys: which of the keys at the positions `seeds` is nearest to it."""
    keys = keys - keys.mean(1, keepdim=True)  # what all keys share would only cost precision
    centres = keys.index_select(1, seeds)
    offsets = -0.5 * centres.square().sum(2).unsqueeze(1)
    return torch.baddbmm(offsets.to(keys.dtype), keys, transposed(centres)).max(2)[1]


def _seen_by_windows(pairs: Tensor, member: Tensor, near: Tensor, clusters: int) -> tuple[Tensor, Tensor]:
    """What each window attends to, and how many tokens each of those stands for.

    First come its near keys with their values. Then, for each cluster, the mean of the members that are far.
    """
    near_pairs, near_member = _gather(pairs, near.clamp(min=0)), _gather(member, near.clamp(min=0))
    ones = torch.ones_like(member, dtype=torch.float32).unsqueeze(-1)
    near_ones = (near >= 0).float().repeat(pairs.shape[0], 1, 1).unsqueeze(-1)
    if not isinstance(pairs.shape[1], int):  # only then are there negative positions
        near_pairs = near_pairs * near_ones.to(pairs.dtype)
    counts = _far_sums(ones, member, near_ones, near_member, clusters)
    means = _far_sums(pairs, member, near_pairs, near_member, clusters).div_(counts.clamp(min=1))
    return torch.cat([near_pairs, means.to(pairs.dtype)], 2), torch.cat([near_ones, counts], 2).squeeze(3)


def _far_sums(rows: Tensor, member: Tensor, near_rows: Tensor, near_member: Tensor, clusters: int) -> Tensor:
    """(G, windows, clusters, d): the sum of each cluster's rows, less those that are near the window."""
    groups, windows, _, width = near_rows.shape
    rows, near_rows = at_least_float32(rows), at_least_float32(near_rows)
    sums = _add_to(rows.new_zeros([groups, clusters, width]), member, rows)
    negated = (-sums).unsqueeze(1).repeat(1, windows, 1, 1).flatten(0, 1)  # cheaper than negating the rows
    negated = _add_to(negated, near_member.flatten(0, 1), near_rows.flatten(0, 1))
    return negated.neg_().unflatten(0, [groups, windows])


def _add_to(sums: Tensor, member: Tensor, rows: Tensor) -> Tensor:
    """Add each of (G, N, d) rows to its cluster's sum in (G, clusters, d), in place."""
    groups, clusters, _ = sums.shape
    index = (member + clusters * torch.arange(groups, device=sums.device)[:, None]).flatten()
    sums, rows = sums.flatten(0, 1), rows.flatten(0, 1)
    if sums.is_cpu:
        sums = sums.scatter_add_(0, index[:, None].expand_as(rows), rows)
    else:  # a GPU's scatter adds in any order, so its results would not repeat
        sums = sums.index_put_([index], rows, accumulate=True)
    return sums.unflatten(0, [groups, clusters])


def _gather(x: Tensor, positions: Tensor) -> Tensor:
    """(G, N, ...) at (windows, L) positions, as (G, windows, L, ...)."""
    return x.index_select(1, positions.flatten()).unflatten(1, positions.shape)
