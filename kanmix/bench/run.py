"""Running suites, and saving their results."""

import itertools
import json
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch

from ..devices import device_name
from ..errors import KanmixError, check_int, unknown
from ..files import WORK_DIRS, check_absent, write_text
from ..timing import now
from ..version import __version__
from .measure import Conditions, measure
from .report import plot, table
from .suites import SUITES, Plan


def _hardware(device: torch.device) -> str:
    if device.type != "cpu":
        return device_name(device)
    return f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def run_suites(suites: Sequence[str], plan: Plan, conditions: Conditions, out: Path | None) -> dict[str, Any]:
    """Print a table for each group. Write the results to `out` as JSON, and a plot beside it."""
    check_int("--repeats", conditions.repeats, minimum=2)
    try:
        now(conditions.device)
    except (RuntimeError, ValueError) as error:
        raise KanmixError(
            f"Cannot time work on {conditions.device}: PyTorch cannot wait for it to finish."
        ) from error
    if conditions.graphs and conditions.device.type != "cuda":
        raise KanmixError(f"--graphs needs a CUDA device, not {conditions.device}.")
    if others := set(suites) - SUITES.keys():
        raise unknown("suite", min(others), SUITES)
    if plan.width is not None and "op" not in suites:
        raise KanmixError("--width is for the op suite.")
    if plan.size is not None and set(suites) == {"op"}:
        raise KanmixError("The op suite has no --size; --batch sets its number of rows.")
    groups = [(suite, *group) for suite in suites for group in SUITES[suite](plan)]
    if out is None:
        names = (WORK_DIRS / "bench" / f"run-{number}.json" for number in itertools.count(1))
        out = next(name for name in names if not name.exists())
    if out.suffix != ".json":
        raise KanmixError(f"--out must name a .json file, not {out}. The plot goes beside it.")
    check_absent([out, out.with_suffix(".png")], "Choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = dict(
        hardware=_hardware(conditions.device),
        precision=f"{conditions.mixed_dtype} autocast".removeprefix("torch.")
        if conditions.mixed_dtype
        else "float32",
        repeats=conditions.repeats,
        graphs=conditions.graphs,
        versions=dict(kanmix=__version__, torch=str(torch.__version__), timm=timm.__version__),
        groups=[],
    )
    way = "; CUDA graphs" if conditions.graphs else ""
    print(
        f"{results['hardware']}; {results['precision']}{way}; medians of {conditions.repeats}\n", flush=True
    )
    for suite, title, subjects in groups:
        try:
            rows = measure(subjects, conditions)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            reason = str(error).splitlines()[0]
            raise KanmixError(f"torch.compile failed ({reason}). --no-compile leaves it out.") from error
        results["groups"].append(dict(suite=suite, title=title, rows=rows))
        print(table(results["groups"][-1]), flush=True)
        write_text(out, json.dumps(results, indent=1) + "\n")
    plot(results["groups"], out.with_suffix(".png"))
    print(f"Results: {out}\nPlot:    {out.with_suffix('.png')}")
    return results
