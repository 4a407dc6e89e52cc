"""The figures of `explain`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from torch import Tensor

from .curves import Curve
from .parts import field_area

COLUMNS = 4
MODES = 5


def curves_figure(panels: Mapping[str, Sequence[Curve]]) -> Figure:
    """A panel for each layer, with its curves above the histograms of their inputs, in the same colours."""
    columns = min(len(panels), COLUMNS)
    rows = math.ceil(len(panels) / columns)
    figure = Figure((max(3.2, 8.4 / max(columns, 2)) * columns, 3.3 * rows), layout="constrained")
    cells = figure.add_gridspec(2 * rows, columns, height_ratios=[3, 1] * rows)
    for index, (title, curves) in enumerate(panels.items()):
        row, column = divmod(index, columns)
        top = figure.add_subplot(cells[2 * row, column], ylabel="φ(x)")
        bottom = figure.add_subplot(cells[2 * row + 1, column], sharex=top, yticks=[], xlabel="x")
        top.set_title(title, fontsize=10, parse_math=False)
        top.tick_params(labelbottom=False)
        bottom.set_ylabel("inputs")
        for curve in curves:
            (line,) = top.plot(curve.x, curve.y, label=curve.name)
            counts, edges = np.histogram(curve.inputs.double(), 40, (curve.x[0].item(), curve.x[-1].item()))
            bottom.stairs(counts, edges, color=line.get_color(), fill=True, alpha=0.3)
        if curves:
            top.legend(fontsize=7, ncols=2, framealpha=0.6)
    return figure


def taps_figure(taps: Mapping[str, Tensor]) -> Figure:
    """A square for each layer, with the share that each tap has of it."""
    columns = min(len(taps), 2 * COLUMNS)
    rows = math.ceil(len(taps) / columns)
    figure = Figure((1.3 * columns + 1, 1.6 * rows), layout="constrained")
    peak = max(shares.max().item() for shares in taps.values())
    for index, (title, shares) in enumerate(taps.items(), 1):
        axes = figure.add_subplot(rows, columns, index, xticks=[], yticks=[])
        picture = axes.imshow(shares.numpy(), cmap="magma", vmin=0, vmax=peak)
        axes.set_title(title.replace(", ", "\n"), fontsize=8, parse_math=False)
    figure.colorbar(picture, ax=figure.axes, label="share")
    return figure


def roughness_figure(
    trained: Mapping[str, Sequence[float]], untrained: Mapping[str, Sequence[float]]
) -> Figure:
    figure = Figure((6, 3), layout="constrained")
    axes = figure.subplots()
    axes.bar(list(trained), [np.mean(v) for v in trained.values()], 0.6, alpha=0.4, label="mean")
    layers = [(index, value) for index, values in enumerate(trained.values()) for value in values]
    axes.scatter(*zip(*layers, strict=True), label="each layer")
    if untrained:
        means = [np.mean(values) for values in untrained.values()]
        axes.scatter(list(untrained), means, 900, "0.2", marker="_", label="untrained")
    axes.set_ylabel("roughness (waves)")
    figure.legend(loc="outside right upper", markerscale=0.6)
    return figure


def gates_figure(shares: Sequence[tuple[str, Tensor]]) -> Figure:
    figure = Figure((8.4, 1 + 0.3 * len(shares)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0.5, color="0.8", zorder=0)
    for row, (_, values) in enumerate(shares):
        axes.scatter(values, row + np.linspace(-0.2, 0.2, len(values)), 10, "C0", alpha=0.5)
    axes.set_yticks(range(len(shares)), [label for label, _ in shares])
    axes.set(xlim=(-0.02, 1.02), ylim=(len(shares) - 0.5, -0.5))
    axes.set_xlabel("share of the vertical convolution (0 is all horizontal)")
    return figure


def modes_figure(modes: Sequence[tuple[str, tuple[Tensor, Tensor, Tensor]]]) -> Figure:
    """A row for each global mapping: what its strongest modes read, then what they write."""
    figure = Figure((10.5, 0.2 + 1.15 * len(modes)), layout="constrained")
    cells = figure.add_gridspec(len(modes), 2 * MODES + 1, width_ratios=[1] * MODES + [0.2] + [1] * MODES)
    for row, (label, (gains, reads, writes)) in enumerate(modes):
        for mode, gain in enumerate(gains[:MODES].tolist()):
            sides = {mode: (f"reads {mode + 1}", reads), MODES + 1 + mode: (f"writes ×{gain:.2f}", writes)}
            for column, (title, images) in sides.items():
                axes = figure.add_subplot(cells[row, column], xticks=[], yticks=[])
                peak = images[mode].abs().max().item()
                axes.imshow(images[mode].numpy(), cmap="RdBu_r", vmin=-peak, vmax=peak)
                axes.set_title(title, fontsize=8, pad=3)
                if column == 0:
                    axes.set_ylabel(label.replace(", ", "\n"), fontsize=8)
    return figure


def fields_figure(fields: Mapping[str, Tensor]) -> Figure:
    """A row for each stage, and a column for each variant of the model."""
    stages = len(next(iter(fields.values())))
    figure = Figure((2.1 * len(fields) + 1.2, 2.1 * stages + 0.3), layout="constrained")
    grid = figure.subplots(stages, len(fields), squeeze=False, subplot_kw=dict(xticks=[], yticks=[]))
    for column, (variant, by_stage) in enumerate(fields.items()):
        grid[0, column].set_title(variant, fontsize=10)
        for stage, field in enumerate(by_stage):
            relative = (field / field.max().clamp_min(1e-30)).clamp_min(1e-3).numpy()
            picture = grid[stage, column].imshow(relative, cmap="magma", norm=LogNorm(1e-3, 1))
            grid[stage, column].set_xlabel(f"{100 * field_area(field):.3g}% of the pixels", fontsize=9)
            grid[stage, 0].set_ylabel(f"Stage {stage + 1}")
    figure.colorbar(picture, ax=grid, shrink=0.7, label="share of the strongest pixel")
    return figure
