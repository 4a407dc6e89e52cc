"""Benchmark results as a table and as a plot."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from ..files import replacing
from ..tables import markdown_table
from .measure import MODES

_COLUMNS = ("", "Inference, ms", "Training, ms", "Kept, MiB", "Peak, MiB", "Parameters", "Multiply-adds, G")
_PANELS = {
    "inference, ms": lambda row: row["inference"]["median_ms"],
    "training, ms": lambda row: row["training"]["median_ms"],
    "peak memory in training, MiB": lambda row: (row["peak_bytes"] or math.nan) / 2**20,
}


def _time(row: Mapping[str, Any], first: Mapping[str, Any], mode: str) -> str:
    median, (low, high) = row[mode]["median_ms"], row[mode]["quartiles_ms"]
    ratio = "" if row is first else f" ({median / first[mode]['median_ms']:.2f}×)"
    digits = 0 if median >= 100 else 1 if median >= 1 else 3
    return f"{median:.{digits}f} ± {(high - low) / 2:.{digits}f}{ratio}"


def table(group: Mapping[str, Any]) -> str:
    """Markdown. Times are the median ± half the interquartile range, and a multiple of the first row's."""
    lines = [list(_COLUMNS)]
    for row in group["rows"]:
        times = [_time(row, group["rows"][0], mode) for mode in MODES]
        memory = [
            "unknown" if row[key] is None else f"{row[key] / 2**20:.1f}"
            for key in ("kept_bytes", "peak_bytes")
        ]
        lines.append(
            [row["name"], *times, *memory, f"{row['parameters']:,}", f"{row['multiply_adds'] / 1e9:.3f}"]
        )
    return f"**{group['title']}**\n\n{markdown_table(lines)}\n"


@rc_context({"text.parse_math": False})  # a name may hold dollar signs
def plot(groups: Sequence[Mapping[str, Any]], path: Path) -> None:
    """A row of bar charts for each group, and one row of curves for all that vary the input size."""
    curves = [group for group in groups if group["suite"] == "scaling"]
    bars = [group for group in groups if group["suite"] != "scaling"]
    heights = [2.1] * len(bars) + ([3] if curves else [])
    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    strips = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    for strip, group in zip(strips, bars, strict=False):
        strip.suptitle(group["title"], fontsize=10, weight="bold")
        for axes, (label, read) in zip(
            strip.subplots(1, len(_PANELS), sharey=True), _PANELS.items(), strict=True
        ):
            rows = group["rows"][::-1]
            colours = ["0.7"] * (len(rows) - 1) + ["C0"]
            drawn = axes.barh([row["name"] for row in rows], list(map(read, rows)), color=colours)
            axes.bar_label(drawn, fmt="{:,.4g}", padding=2, fontsize=8)
            axes.margins(x=0.2)
            axes.set_xlabel(label)
    if curves:
        for axes, (label, read) in zip(strips[-1].subplots(1, len(_PANELS)), _PANELS.items(), strict=True):
            for group in curves:
                sides = [row["input_shape"][-1] for row in group["rows"]]
                axes.loglog(sides, list(map(read, group["rows"])), "o-", label=group["title"])
            axes.set_xticks(sides, list(map(str, sides)))
            axes.set_xticks([], minor=True)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
            axes.set(xlabel="side of the input, px", ylabel=label)
            axes.legend(fontsize=8)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=90)
