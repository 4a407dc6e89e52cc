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

#: A heading, and the key, the unit and the format of its figure. A table has those that its rows have.
_FIGURES = {
    "Kept, MiB": ("kept_bytes", 2**20, ".1f"),
    "Peak, MiB": ("peak_bytes", 2**20, ".1f"),
    "Parameters": ("parameters", 1, ",.0f"),
    "Multiply-adds, G": ("multiply_adds", 1e9, ".3f"),
}
_PANELS = {
    "inference, ms": lambda row: row["inference"]["median_ms"],
    "training, ms": lambda row: row.get("training", {}).get("median_ms", math.nan),
    "peak memory in training, MiB": lambda row: (row.get("peak_bytes") or math.nan) / 2**20,
}


def best_of(groups: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Rows with each subject's fastest setting for each mode, from groups that differ only in their setting."""
    rows = []
    for variants in zip(*(group["rows"] for group in groups), strict=True):
        rows.append({key: variants[0][key] for key in ("name", "input_shape")})
        for mode in MODES:
            pairs = zip(variants, groups, strict=True)
            if times := [dict(row[mode], setting=group["setting"]) for row, group in pairs if mode in row]:
                rows[-1][mode] = min(times, key=lambda time: time["median_ms"])
    return rows


def _time(row: Mapping[str, Any], first: Mapping[str, Any], mode: str) -> str:
    median, (low, high) = row[mode]["median_ms"], row[mode]["quartiles_ms"]
    ratio = "" if row is first else f" ({median / first[mode]['median_ms']:.2f}×)"
    digits = 0 if median >= 100 else 1 if median >= 1 else 3
    setting = f", {row[mode]['setting']}" if "setting" in row[mode] else ""
    return f"{median:.{digits}f} ± {(high - low) / 2:.{digits}f}{ratio}{setting}"


def table(group: Mapping[str, Any]) -> str:
    """Markdown. Times are the median ± half the interquartile range, and a multiple of the first row's."""
    first = group["rows"][0]
    modes = [mode for mode in MODES if mode in first]
    figures = {name: figure for name, figure in _FIGURES.items() if figure[0] in first}
    lines = [["", *(f"{mode.title()}, ms" for mode in modes), *figures]]
    for row in group["rows"]:
        others = [
            "unknown" if row[key] is None else format(row[key] / unit, spec)
            for key, unit, spec in figures.values()
        ]
        lines.append([row["name"], *(_time(row, first, mode) for mode in modes), *others])
    return f"**{_heading(group)}**\n\n{markdown_table(lines)}\n"


def _heading(group: Mapping[str, Any]) -> str:
    return f"{group['title']}; {group['setting']}"


@rc_context({"text.parse_math": False})  # a name may hold dollar signs
def plot(groups: Sequence[Mapping[str, Any]], path: Path) -> None:
    """A row of bar charts for each group, and one row of curves for all that vary the input size."""
    curves = [group for group in groups if group["suite"] == "scaling"]
    bars = [group for group in groups if group["suite"] != "scaling"]
    heights = [2.1] * len(bars) + ([3] if curves else [])
    figure = Figure(figsize=(11, sum(heights)), layout="constrained")
    strips = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[:, 0]
    for strip, group in zip(strips, bars, strict=False):
        strip.suptitle(_heading(group), fontsize=10, weight="bold")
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
                axes.loglog(sides, list(map(read, group["rows"])), "o-", label=_heading(group))
            axes.set_xticks(sides, list(map(str, sides)))
            axes.set_xticks([], minor=True)
            axes.yaxis.set_major_formatter("{x:g}")
            axes.yaxis.set_minor_formatter("")
            axes.set(xlabel="side of the input, px", ylabel=label)
            axes.legend(fontsize=8)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=90)
