"""Penalties that make a KAN sparse or its curves smooth."""

import torch
from torch import Tensor, nn

from ..bases.base import check_positive
from .layer import CurveLayer, kan_layers
from .samples import Inputs, record_inputs, sweep

#: Points in the sweep of a range, for each basis function.
POINTS_PER_BASIS = 4


def regularization(
    model: nn.Module,
    l1: float = 0.0,
    entropy: float = 0.0,
    smoothness: float = 0.0,
    *,
    inputs: Inputs | None = None,
) -> Tensor:
    """A differentiable penalty on the curves φ: the weighted terms, summed over the KAN layers of `model`.

    Args:
        l1: weighs the mean over the edges of their size, the mean of |φ|.
        entropy: weighs the entropy of the edges' shares of the layer's total size.
        smoothness: weighs the mean of φ''² over the edges and over the basis's range.
        inputs: take the sizes at the layers' real inputs, for one more forward pass, not over the range.

    Examples:
        >>> net = kanmix.KAN([2, 3, 1])
        >>> kanmix.regularization(net, l1=0.01, smoothness=0.1).backward()
    """
    for name, weight in dict(l1=l1, entropy=entropy, smoothness=smoothness).items():
        check_positive(name, weight, zero=True)
    samples = {} if inputs is None else record_inputs(model, inputs)
    penalties = [
        _penalty(layer, samples.get(name), l1, entropy, smoothness)
        for name, layer in kan_layers(model).items()
    ]
    return torch.stack(penalties).sum()


def _penalty(
    layer: CurveLayer, samples: Tensor | None, l1: float, entropy: float, smoothness: float
) -> Tensor:
    points = sweep(layer.input_range(), POINTS_PER_BASIS * layer.coefficients().shape[1] + 1)
    curves = layer.edge_values(points)
    sizes = (curves if samples is None else layer.edge_values(samples)).abs().mean(0)
    shares = sizes / sizes.sum().clamp_min(1e-12)
    curvature = curves.diff(n=2, dim=0) / (points[1] - points[0]).square()[:, None]
    return (
        l1 * sizes.mean()
        - entropy * (shares * shares.clamp_min(1e-12).log()).sum()
        + smoothness * curvature.square().mean()
    )
