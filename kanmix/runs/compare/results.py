"""The files of a comparison."""

import hashlib
import itertools
import json
from pathlib import Path

from ...files import replacing, write_text
from ...tables import write_csv
from .table import Table

_SUFFIXES = (".md", ".tex", ".csv", ".json", ".png")


def plot(table: Table, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, max(3.8, 0.24 * len(table.rows))), layout="constrained")
    panels, handles = figure.subplots(1, 3, sharey=True), {}
    for index, row in enumerate(row for row in table.rows if row.scores):
        style = dict(color=f"C{index % 10}", marker="os^Dv"[index // 10 % 5], capsize=3, linestyle="none")
        costs = row.cost.multiply_adds / 1e6, row.cost.parameters / 1e6, row.cost.latency_ms
        for axes, cost in zip(panels, costs, strict=True):
            handles[row.name] = axes.errorbar(cost, row.mean, row.spread or 0, **style)
    for axes, label in zip(
        panels, ("multiply-adds (M)", "parameters (M)", "latency (ms an image)"), strict=True
    ):
        axes.set_xlabel(label)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(f"{table.title} (%), mean ± standard deviation")
    legend = figure.legend(
        handles.values(), ["name"] * len(handles), loc="outside right upper", frameon=False
    )
    for text, name in zip(legend.get_texts(), handles, strict=True):
        text.set(text=name if len(name) <= 40 else f"{name[:39]}…", parse_math=False)
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def write_results(table: Table, folder: Path) -> None:
    """They replace an earlier comparison's files only while those are as it wrote them. Otherwise they get a number."""
    ledger, stem = folder / "runs" / "written.txt", "held_out" if table.held_out else "comparison"
    if table.rows[0].folds:
        stem = "cross_validation"
    ours = ledger.read_text().split() if ledger.is_file() else []
    stems = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    sets = ([folder / f"{name}{suffix}" for suffix in _SUFFIXES] for name in stems)
    paths = next(paths for paths in sets if all(not path.exists() or _digest(path) in ours for path in paths))
    markdown, latex, csv, record, picture = paths
    values = table.values()
    write_text(markdown, table.markdown())
    write_text(latex, table.latex())
    write_csv(csv, [list(values[0]), *(list(row.values()) for row in values)])
    runs = [dict(trials=row.trials, tuning=row.tuning) for row in table.rows]
    write_text(
        record, json.dumps([a | b for a, b in zip(values, runs, strict=True)], indent=1, default=vars) + "\n"
    )
    plot(table, picture)
    write_text(ledger, "\n".join([*ours, *map(_digest, paths)]))
    print(f"\n{table.markdown()}\nWritten: {', '.join(map(str, paths))}")
