"""The results of a comparison as a table: in Markdown, in LaTeX, and as plain values."""

import math
import re
import statistics
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from scipy import stats

from ...tables import markdown_table
from .costs import Cost
from .trial import Trial

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
}
_LATEX |= {
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
}
_LATEX |= {"†": r"$^\dagger$", **{character: "\\" + character for character in "#$%&_{}"}}


@dataclass(frozen=True)
class Row:
    """A config's run with each seed and fold, and the held-out runs that chose its rate."""

    name: str
    trials: list[Trial]
    tuning: list[Trial]
    cost: Cost

    @property
    def folds(self) -> int:
        """0 without cross-validation."""
        return self.trials[-1].fold or 0

    @property
    def results(self) -> list[float | None]:
        """Of each seed; or of each fold, as the mean over its seeds. None where a run diverged."""
        if not self.folds:
            return [trial.score for trial in self.trials]
        folds = ([t.score for t in self.trials if t.fold == fold] for fold in range(1, self.folds + 1))
        return [None if None in scores else statistics.mean(scores) for scores in folds]  # type: ignore[type-var]

    @property
    def scores(self) -> list[float]:
        """Empty if any run diverged: a mean of the others would flatter the config."""
        return [] if None in self.results else self.results  # type: ignore[return-value]

    @property
    def rates(self) -> list[float]:
        """One, unless its folds chose several."""
        return sorted({trial.lr for trial in self.trials})

    @property
    def mean(self) -> float | None:
        return statistics.mean(self.scores) if self.scores else None

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.scores) if self.scores[1:] else None

    @property
    def minutes(self) -> float:
        return statistics.mean(trial.seconds for trial in self.trials) / 60


def difference(row: Row, first: Row) -> tuple[float | None, float | None, float | None]:
    """Of the means, and the ends of its 95% interval. Runs that all score alike give no interval."""
    if row is first or row.mean is None or first.mean is None:
        return None, None, None
    gap = row.mean - first.mean
    if row.folds:
        # Folds share training images, so Nadeau and Bengio add the ratio of scored to trained ones to 1 / folds.
        variance = statistics.variance(a - b for a, b in zip(row.scores, first.scores, strict=True))
        error = math.sqrt(variance * (1 / row.folds + 1 / (row.folds - 1)))
        half = float(stats.t.ppf(0.975, row.folds - 1)) * error
        return (gap, gap - half, gap + half) if half > 1e-9 else (gap, None, None)
    if not (row.spread or first.spread):
        return gap, None, None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Precision loss")  # one row's seeds may all score alike
        low, high = stats.ttest_ind(row.scores, first.scores, equal_var=False).confidence_interval()
    return gap, float(low), float(high)


def _score(value: float | None) -> str:
    return "diverged" if value is None else f"{value:.1f}"


def _markdown_text(name: str) -> str:
    """Escapes what Markdown would read as markup. An underscore inside a word is none."""
    return re.sub(r"[\\`*|<>\[\]&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(name.split()))


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))


@dataclass(frozen=True)
class Table:
    rows: Sequence[Row]
    metric: str
    held_out: bool

    @property
    def title(self) -> str:
        return self.metric.replace("top-1", "Top-1")

    def _lines(self, as_text: Callable[[str], str]) -> list[list[str]]:
        each = "Each fold" if self.rows[0].folds else "Each seed"
        header = ["", f"{self.title} (%)", "Difference (95%)", each, "Rate", "Parameters"]
        lines = [[*header, "Multiply-adds (M)", "Latency (ms)", "Memory (MiB)", "Minutes a run"]]
        for row in self.rows:
            gap, low, high = (
                None if x is None else f"{x:+.1f}".replace("-", "−") for x in difference(row, self.rows[0])
            )
            cost = row.cost
            lines.append(
                [
                    as_text(row.name),
                    _score(row.mean) + ("" if row.spread is None else f" ± {row.spread:.1f}"),
                    f"{gap} ({low} to {high})" if low else gap or "",
                    ", ".join(map(_score, row.results)),
                    ", ".join(f"{rate:g}" for rate in row.rates),
                    f"{cost.parameters:,}",
                    f"{cost.multiply_adds / 1e6:,.2f}" + ("†" if cost.uncounted else ""),
                    f"{cost.latency_ms:.3g}",
                    f"{cost.kept_bytes / 2**20:.2f}",
                    f"{row.minutes:.1f}",
                ]
            )
        return lines

    def _notes(self, as_text: Callable[[str], str]) -> list[str]:
        images = "a held-out part of the training images" if self.held_out else "the validation images"
        over, interval = "seeds", "Welch's interval"
        if folds := self.rows[0].folds:
            images = f"{folds} folds of the training images"
            over, interval = "folds", "a paired t interval, widened as by Nadeau and Bengio"
        devices = "; ".join(sorted({trial.device for row in self.rows for trial in row.trials}))
        notes = [
            f"{self.title} on {images} after the last epoch: mean ± standard deviation over the {over}, and the "
            f"difference from the first row with {interval}. Costs are for each image of a batch: the time of "
            f"inference, and the memory that training keeps. Trained on: {as_text(devices)}."
        ]
        missed = [f"{row.name} ({', '.join(row.cost.uncounted)})" for row in self.rows if row.cost.uncounted]
        if missed:
            notes.append(f"† The count leaves out work in: {as_text('; '.join(missed))}.")
        return notes

    def markdown(self) -> str:
        parts = [markdown_table(self._lines(_markdown_text)), *self._notes(_markdown_text)]
        if rates := sorted({trial.lr for trial in self.rows[0].tuning}):
            scores = [
                [
                    _markdown_text(f"{row.name}, fold {fold}" if fold else row.name),
                    *(_score(t.score) for t in tried),
                ]
                for row in self.rows
                for fold, tried in groupby(row.tuning, lambda trial: trial.fold)
            ]
            parts.append(markdown_table([["Held out, at rate", *(f"{rate:g}" for rate in rates)], *scores]))
            if ends := [
                _markdown_text(row.name) for row in self.rows if {rates[0], rates[-1]} & {*row.rates}
            ]:
                parts.append(f"The best rate is the lowest or the highest tried for: {', '.join(ends)}.")
        return "\n\n".join(parts) + "\n"

    def latex(self) -> str:
        """A table that needs the package booktabs."""
        header, *body = (" & ".join(map(_latex_text, line)) + r" \\" for line in self._lines(str))
        start = [r"\begin{table*}", r"\centering\footnotesize", r"\begin{tabular}{l" + "r" * 9 + "}"]
        caption = rf"\caption{{{_latex_text(' '.join(self._notes(str)))}}}"
        lines = [*start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", caption]
        return "\n".join([*lines, r"\end{table*}", ""])

    def values(self) -> list[dict[str, Any]]:
        """For each row, its figures unrounded."""
        return [
            dict(name=row.name, metric=self.title, mean=row.mean, std=row.spread)
            | dict(zip(("difference", "low", "high"), difference(row, self.rows[0]), strict=True))
            | dict(seeds=len({trial.seed for trial in row.trials}), folds=row.folds or None)
            | dict(lr=None if row.rates[1:] else row.rates[0], minutes=row.minutes)
            | {**vars(row.cost), "uncounted": " ".join(row.cost.uncounted)}
            for row in self.rows
        ]
