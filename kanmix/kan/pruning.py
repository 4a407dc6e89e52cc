"""Which edges matter, and removing those that do not."""

import copy
from contextlib import ExitStack
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..bases.base import check_positive
from ..errors import KanmixError
from .editing import followed_by
from .form import encode_form
from .layer import CurveLayer, kan_layers
from .linear import KANLinear
from .network import KAN
from .samples import Inputs, record_inputs


def edge_moments(layer: CurveLayer, samples: Tensor) -> tuple[Tensor, Tensor]:
    """Each edge's mean, which a bias can stand in for, and its RMS distance from that; both (out, in)."""
    chunks = samples.split(layer.rows_per_chunk())
    mean = torch.stack([layer.edge_values(rows).sum(0) for rows in chunks]).sum(0) / len(samples)
    if layer.bias is None:
        mean = torch.zeros_like(mean)
    squares = torch.stack([(layer.edge_values(rows) - mean).square().sum(0) for rows in chunks]).sum(0)
    return mean.t(), (squares / len(samples)).sqrt().t()


def _moments(model: nn.Module, inputs: Inputs) -> dict[str, tuple[Tensor, Tensor]]:
    """`edge_moments` over a layer's outputs, to some of which a tap adds nothing: there it lies off the map."""
    layers = kan_layers(model)
    reaches: dict[nn.Module, list[Tensor]] = {layer: [] for layer in layers.values()}
    with ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(
                layer.register_forward_pre_hook(lambda m, x: reaches[m].append(m.reach(x[0])))
            )
        samples = record_inputs(model, inputs)
    if all((rows == rows[0]).all() for rows in samples.values()):
        raise KanmixError("Importance is how much an edge varies, so inputs needs samples that differ.")
    moments = {}
    for name, rows in samples.items():
        mean, spread = edge_moments(layers[name], rows)
        reach = torch.stack(reaches[layers[name]]).mean(0)[:, None].to(mean)
        moments[name] = reach * mean, (reach * spread.square() + reach * (1 - reach) * mean.square()).sqrt()
    return moments


@torch.no_grad()
def edge_importance(model: nn.Module, inputs: Inputs) -> dict[str, Tensor]:
    """For each KAN layer by name, (out, in): the standard deviation of each edge's output on `inputs`.

    In a layer without a bias a constant matters too, so there it is the RMS. A `KANConv` gives (taps, channels).

    Examples:
        >>> kanmix.edge_importance(kanmix.KAN([2, 3]), torch.randn(10, 2))["layers.0"].shape
        torch.Size([3, 2])
    """
    return {name: spread for name, (_, spread) in _moments(model, inputs).items()}


def _check_share(name: str, value: float) -> None:
    if check_positive(name, value, zero=True) >= 1:
        raise KanmixError(f"{name} is a share, so it must be under 1, not {value}.")


@torch.no_grad()
def prune_edges(
    model: nn.Module, inputs: Inputs, threshold: float | None = None, *, amount: float | None = None
) -> int:
    """Mask the weak edges of every KAN layer, and move their means into its bias. Returns how many.

    Args:
        threshold: weak means under this share of the layer's most important edge. The default is 0.01.
        amount: instead, leave this share of each layer's edges masked.

    Examples:
        >>> kanmix.prune_edges(kanmix.KAN([2, 3]), torch.randn(10, 2), amount=0.5)
        3
    """
    if amount is None:
        threshold = 0.01 if threshold is None else threshold
        _check_share("threshold", threshold)
    elif threshold is None:
        _check_share("amount", amount)
    else:
        raise KanmixError("Give threshold or amount, not both.")
    layers = kan_layers(model)
    pruned = 0
    for name, (mean, spread) in _moments(model, inputs).items():
        live = layers[name].live_edges()
        if amount is None:
            weak = spread < spread.max() * threshold  # type: ignore[operator]
        else:
            ranks = spread.masked_fill(~live, -1).flatten().argsort().argsort()
            weak = ranks.view(spread.shape) < round(amount * spread.numel())
        pruned += int((weak & live).sum())
        layers[name].mask_edges(weak, mean)
    return pruned


@torch.no_grad()
def prune_nodes(
    net: KAN, inputs: Inputs, threshold: float = 0.01, *, optimizer: Optimizer | None = None
) -> list[int]:
    """Remove the weak hidden nodes of a KAN, in place. Returns its new widths.

    A node is weak if every edge that leaves it is under `threshold` times the most important edge of
    that layer. The means of those edges move into the bias. A node with constant input is always weak.

    Examples:
        >>> net = kanmix.KAN([2, 3, 1])
        >>> net.layers[1].mask[:, 0] = 0
        >>> kanmix.prune_nodes(net, torch.randn(10, 2), threshold=1e-6)
        [2, 2, 1]
    """
    if not isinstance(net, KAN):
        raise KanmixError(f"Only a KAN has nodes to prune. For a {type(net).__name__}, use prune_edges.")
    _check_share("threshold", threshold)
    layers = list(net)
    moments = list(_moments(net, inputs).values())
    kept = [torch.ones(width, dtype=torch.bool, device=layers[0].mask.device) for width in net.widths]
    for index in range(len(layers) - 1, 0, -1):  # from the output, so that a dead end counts for nothing
        strength = moments[index][1][kept[index + 1]].amax(0)
        kept[index] = strength >= threshold * strength.max()
    edits = [
        (layer, mean, _narrowed_basis(layer, inward), inward, outward)
        for layer, (mean, _), (inward, outward) in zip(layers, moments, pairwise(kept), strict=True)
        if not (inward.all() and outward.all())
    ]
    with followed_by(optimizer, layers):
        for layer, mean, basis, inward, outward in edits:
            layer.mask_edges(~inward, mean)
            tensors = {"spline_weight": layer.spline_weight[inward][..., outward]}
            for name in ("mask", "scale_base", "scale_spline", "bias"):
                if (tensor := getattr(layer, name)) is not None:
                    tensors[name] = tensor[outward] if name == "bias" else tensor[outward][:, inward]
            layer.rebuild(layer.basis_config, basis, tensors)
    return net.widths


def _narrowed_basis(layer: KANLinear, kept: Tensor) -> nn.Module:
    encode_form(layer.basis_config)  # what a checkpoint cannot record must fail before any layer changes
    if kept.all():
        return copy.deepcopy(layer.basis)
    basis = layer.new_basis(layer.basis_config, int(kept.sum()))
    state = layer.basis.state_dict()
    for name, needed in basis.state_dict().items():
        if state[name].shape != needed.shape:
            if state[name].shape != (len(kept), *needed.shape[1:]):
                kind = type(basis).__name__
                raise KanmixError(f"To prune nodes, {kind}.{name} needs in_features as its first dimension.")
            state[name] = state[name][kept]
    basis.load_state_dict(state)
    return basis
