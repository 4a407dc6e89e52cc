"""A picture of a confusion matrix that stays readable with a thousand classes."""

import itertools
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ...files import replacing
from .confusion import Confusion

_MOST_NAMED = 30
_LONGEST_NAME = 24
_CELL_INCHES = 0.3


def draw_confusion(confusion: Confusion, title: str, path: Path) -> None:
    """With too many classes to name, it names those of the commonest mistakes, beside an overview of all."""
    total = len(confusion.classes)
    ranked = dict.fromkeys(itertools.chain(*confusion.mistakes, range(total)))
    named = list(range(total)) if total <= _MOST_NAMED else list(ranked)[:_MOST_NAMED]
    side = max(2.5, _CELL_INCHES * len(named))
    widths = [side, 2.0, side * 0.8] if total > len(named) else [side, 2.0]
    as_text: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9}
    with matplotlib.rc_context(as_text), warnings.catch_warnings(), replacing(path) as partial:
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(sum(widths) + 2.5, side + 2.5), layout="constrained")
        figure.suptitle(textwrap.fill(title, 75))
        panels = figure.add_gridspec(1, len(widths), width_ratios=widths)
        matrix = figure.add_subplot(panels[0], xlabel="predicted class", ylabel="true class")
        _draw_matrix(matrix, confusion, named)
        _draw_ratios(figure.add_subplot(panels[1], sharey=matrix), confusion, named)
        if total > len(named):
            matrix.set_title(f"The {len(named)} classes of the commonest mistakes")
            _draw_overview(figure.add_subfigure(panels[2]), confusion)
        figure.savefig(partial, format="png", dpi=110)


def _caption(label: int, name: str) -> str:
    """With its number, if the name is cut short or the font may lack its letters."""
    if len(name) > _LONGEST_NAME:
        return f"{name[: _LONGEST_NAME - 6]}… ({label})"
    return name if name.isascii() else f"{name} ({label})"


def _draw_matrix(axes: Any, confusion: Confusion, named: Sequence[int]) -> None:
    counts = confusion.counts[np.ix_(named, named)]
    shades = np.sqrt(counts / confusion.images[named, None].clip(min=1))  # the root shows rare mistakes
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    captions = [_caption(label, confusion.classes[label]) for label in named]
    axes.set_xticks(range(len(named)), captions, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(named)), captions)
    style = dict(ha="center", va="center", fontsize=8 if counts.max() < 1000 else 6, in_layout=False)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shades[row, column] > 0.6 else "black"
        axes.text(column, row, counts[row, column], color=colour, **style)


def _draw_ratios(axes: Any, confusion: Confusion, named: Sequence[int]) -> None:
    for shift, name in ((-0.2, "precision"), (0.2, "recall")):
        axes.barh(np.arange(len(named)) + shift, getattr(confusion, name)[named], 0.4, label=name)
    axes.set(xlim=(0, 1), ylim=(len(named) - 0.5, -0.5), axisbelow=True)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.tick_params(labelleft=False)
    axes.grid(axis="x", alpha=0.3)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, handlelength=1)


def _draw_overview(figure: Any, confusion: Confusion) -> None:
    """Dots, since a cell of the whole matrix may be smaller than a pixel."""
    matrix, ratios = figure.subplots(2, height_ratios=[2, 1])
    total = len(confusion.classes)
    true, predicted = confusion.counts.nonzero()
    fractions = confusion.counts[true, predicted] / confusion.images[true]
    matrix.scatter(predicted, true, s=max(6, (400 / total) ** 2) * np.sqrt(fractions), marker="s", lw=0)
    matrix.set(title=f"All {total:,} classes", xlabel="predicted label", ylabel="true label")
    matrix.set(xlim=(-1, total), ylim=(total, -1))
    ratios.scatter(confusion.recall, confusion.precision, s=12, alpha=0.5, lw=0, clip_on=False)
    ratios.set(title="Each class", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1))
    for axis in (ratios.xaxis, ratios.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
