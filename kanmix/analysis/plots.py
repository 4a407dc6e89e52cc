"""Pictures of a basis and of a small KAN. Each is a matplotlib Figure: call its `savefig`."""

from collections.abc import Sequence
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import nn

from ..errors import KanmixError
from ..kan import KAN, CurveLayer, record_inputs
from ..kan.layer import DEFAULT_RANGE
from ..kan.pruning import edge_moments
from ..kan.samples import Inputs, sweep
from ..registry import BASES, PartConfig, as_config

MAX_EDGES_PER_LAYER = 64


@torch.no_grad()
def plot_basis(basis: nn.Module | PartConfig, feature: int = 0) -> Figure:
    """The functions of a basis, a basis config or a layer, for one input, over and around their range.

    Examples:
        >>> kanmix.analysis.plot_basis("Legendre").savefig("basis.png")
    """
    if isinstance(basis, CurveLayer):
        module, ends = basis.basis, basis.input_range()
    else:
        module = (
            basis if isinstance(basis, nn.Module) else BASES.build({"in_features": 1, **as_config(basis)})
        )
        held = next(iter(module.state_dict().values()), torch.zeros(()))
        fallback = torch.tensor([DEFAULT_RANGE] * getattr(module, "in_features", 1), device=held.device)
        ends = module.input_range() if hasattr(module, "input_range") else fallback  # type: ignore[operator]
    if feature not in range(len(ends)):
        raise KanmixError(f"feature must be from 0 to {len(ends) - 1}, not {feature!r}.")
    x = sweep(1.5 * ends - 0.5 * ends.mean(1, keepdim=True), 601)
    figure = Figure((5, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.axvspan(*ends[feature].tolist(), color="0.94")
    axes.plot(x[:, feature].cpu(), module(x)[:, feature].float().cpu(), linewidth=1.2)
    axes.set_title(type(module).__name__, parse_math=False)
    axes.set(xlabel="input (shaded: its range)", xmargin=0)
    return figure


@torch.no_grad()
def plot_kan(net: KAN, inputs: Inputs | None = None, names: Sequence[str] | None = None) -> Figure:
    """A diagram of `net`, inputs at the bottom, with each edge's curve on it. Weak edges are faint.

    Args:
        inputs: draw each curve over the values that it really gets, and not over its basis's range.
        names: of the input nodes.

    Examples:
        >>> kanmix.analysis.plot_kan(kanmix.KAN([2, 1]), names=["x", "y"]).savefig("kan.png")
    """
    if not isinstance(net, KAN):
        raise KanmixError(f"plot_kan draws a KAN. For a {type(net).__name__}, use explain.")
    widths, layers = net.widths, list(net)
    most = max(layer.mask.numel() for layer in layers)
    if most > MAX_EDGES_PER_LAYER:
        raise KanmixError(f"A diagram holds {MAX_EDGES_PER_LAYER} edges a layer, not {most}. Use explain.")
    names = [f"x{index}" for index in range(widths[0])] if names is None else list(names)
    if len(names) != widths[0]:
        raise KanmixError(f"names must name the {widths[0]} inputs, not {len(names)}.")
    samples = [None] * len(layers) if inputs is None else list(record_inputs(net, inputs).values())

    # One unit is an inch, and the room of one curve.
    span, rise = max(most, 3), 2.0
    figure = Figure((span, rise * len(layers) + 0.8))
    canvas = figure.add_axes((0, 0, 1, 1), xlim=(0, span), ylim=(-0.55, rise * len(layers) + 0.25))
    canvas.set_axis_off()

    def place(index: int, count: int) -> float:
        return (index + 0.5) * span / count

    for depth, (layer, seen) in enumerate(zip(layers, samples, strict=True)):
        ends = layer.input_range() if seen is None else torch.stack([seen.amin(0), seen.amax(0)], 1)
        x = sweep(ends, 101)
        curves = layer.edge_values(x).cpu()
        importance = edge_moments(layer, x if seen is None else seen)[1]
        strength = 0.12 + 0.88 * (importance / importance.max().clamp_min(1e-30)).sqrt()
        bottom = rise * depth
        for target, source in layer.mask.nonzero().tolist():
            middle = place(source * layer.out_features + target, layer.mask.numel())
            style: dict[str, Any] = dict(color="0.15", alpha=min(1.0, strength[target, source].item()))
            canvas.plot([place(source, layer.in_features), middle], [bottom, bottom + 0.6], **style)
            canvas.plot([middle, place(target, layer.out_features)], [bottom + 1.4, bottom + rise], **style)
            box = canvas.inset_axes((middle - 0.4, bottom + 0.6, 0.8, 0.8), transform=canvas.transData)
            box.plot(x[:, source].cpu(), curves[:, source, target], color="C0", alpha=style["alpha"])
            box.set(xticks=[], yticks=[], label=f"{depth},{source},{target}")
            box.spines[:].set_alpha(style["alpha"])
    for depth, width in enumerate(widths):
        canvas.scatter([place(i, width) for i in range(width)], [rise * depth] * width, 70, "0.15", zorder=3)
    for index, name in enumerate(names):
        canvas.text(place(index, len(names)), -0.35, name, ha="center", fontsize=13, parse_math=False)
    return figure
