"""A layer's learned curves over the inputs that it really gets."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ..kan import CurveLayer
from ..kan.pruning import edge_moments
from ..kan.samples import sweep

POINTS = 129
ROUGHNESS_SHARE = 0.98


class Curve(NamedTuple):
    """The edge from input `source` to output `target`: its values `y` at `x`, and a sample of its inputs."""

    source: int
    target: int
    name: str
    x: Tensor
    y: Tensor
    inputs: Tensor


def central_range(samples: Tensor, share: float) -> Tensor:
    """(in_features, 2): the ends between which this share of each input lies."""
    return samples.quantile(samples.new_tensor([(1 - share) / 2, (1 + share) / 2]), dim=0).t()


@torch.no_grad()
def strongest_curves(layer: CurveLayer, samples: Tensor, count: int) -> list[Curve]:
    """The `count` most important edges that are not masked, over all but the rarest of their inputs."""
    live = layer.live_edges()
    importance = edge_moments(layer, samples)[1].masked_fill(~live, -1)
    x = sweep(central_range(samples, 0.998), POINTS)
    y = layer.edge_values(x)
    best = importance.flatten().topk(min(count, int(live.sum()))).indices
    edges = [divmod(index, layer.in_features) for index in best.tolist()]
    return [
        Curve(f, o, layer.edge_name(f, o), x[:, f].cpu(), y[:, f, o].cpu(), samples[:, f].cpu())
        for o, f in edges
    ]


def common_stretch(layers_samples: Iterable[Tensor]) -> tuple[float, float] | None:
    """The mean ends of the middle 98% of all these layers' inputs, or None if none of them varies."""
    ends = torch.cat([central_range(samples, ROUGHNESS_SHARE) for samples in layers_samples])
    ends = ends[ends[:, 0] < ends[:, 1]]
    return (ends[:, 0].mean().item(), ends[:, 1].mean().item()) if len(ends) else None


@torch.no_grad()
def roughness(layer: CurveLayer, samples: Tensor, stretch: tuple[float, float] | None = None) -> float:
    """How many waves the layer's curves make across `stretch`, or the middle 98% of their inputs.

    It is (Σ mean φ''² / Σ variance of φ)^¼ / 2π over the edges, with that stretch as the unit of x:
    0 for straight lines, k for sines with k periods, and the same at any scale of the weights. Inputs
    that never vary, such as padding, are left out.

    Examples:
        >>> kanmix.analysis.roughness(kanmix.KANLinear(2, 2), torch.randn(100, 2)) > 0
        True
    """
    ends = central_range(samples.to(layer.input_range()), ROUGHNESS_SHARE)
    varies = ends[:, 0] < ends[:, 1]
    if stretch is not None:
        ends = ends.new_tensor(stretch).expand_as(ends)
    curves = layer.edge_values(sweep(ends, POINTS)) * varies[:, None]
    bending = (curves.diff(n=2, dim=0) * (POINTS - 1) ** 2).square().mean(0).sum()
    return (bending / curves.var(0).sum().clamp_min(1e-30)).item() ** 0.25 / (2 * math.pi)


@torch.no_grad()
def bent_share(layer: CurveLayer, samples: Tensor) -> float:
    """The share of the curves' variance on `samples` that straight lines leave unexplained."""
    x = samples - samples.mean(0)
    pairs = zip(samples.split(layer.rows_per_chunk()), x.split(layer.rows_per_chunk()), strict=True)
    covariance = sum((layer.edge_values(rows) * part[..., None]).sum(0) for rows, part in pairs) / len(x)
    straight = (covariance**2 / x.square().mean(0).clamp_min(1e-30)[:, None]).sum()
    variance = edge_moments(layer, samples)[1].square().sum()
    return ((variance - straight).relu() / variance.clamp_min(1e-30)).item()
