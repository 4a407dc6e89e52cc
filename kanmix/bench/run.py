"""Running suites, and saving their results."""

import itertools
import json
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import timm
import torch

from ..devices import device_name, has_bfloat16_instructions, mixed_dtype
from ..errors import KanmixError, check_int, unknown
from ..extras import require
from ..files import WORK_DIRS, check_absent, write_text
from ..timing import now
from ..version import __version__
from .measure import Conditions, Subject, measure
from .report import best_of, plot, table
from .suites import SUITES, Plan

#: With the dtype of autocast.
_SETTINGS = dict(float32=None, bfloat16=torch.bfloat16, float16=torch.float16, onnx=None)


def _hardware(device: torch.device) -> str:
    if device.type != "cpu":
        return device_name(device)
    return f"{platform.machine()} CPU with {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def conditions_for(
    settings: Sequence[str], device: torch.device, repeats: int, graphs: bool
) -> list[Conditions]:
    """Without `settings`: mixed precision on CUDA, and elsewhere float32, and bfloat16 too if it is fast."""
    if not settings:
        mixed = str(mixed_dtype(device)).removeprefix("torch.")
        settings = (
            [mixed]
            if device.type == "cuda"
            else ["float32", *([mixed] if has_bfloat16_instructions(device) else [])]
        )
    if others := set(settings) - _SETTINGS.keys():
        raise unknown("setting", min(others), _SETTINGS)
    if "onnx" in settings:
        require("export", "ONNX")
        if device.type != "cpu":
            raise KanmixError("ONNX Runtime is timed on a CPU only. Add --device cpu.")
    return [
        Conditions(device, _SETTINGS[name], repeats, graphs, name == "onnx")
        for name in dict.fromkeys(settings)
    ]


def _measured_groups(
    groups: Sequence[tuple[str, str, list[Subject]]], settings: Sequence[Conditions]
) -> Iterator[dict[str, Any]]:
    """Each group in each setting. Then the best, of those that were measured in several."""
    by_title: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for (suite, title, subjects), conditions in itertools.product(groups, settings):
        compiled = all(subject.compiled for subject in subjects)
        is_done = any(each["setting"] == conditions.name for each in by_title.get((suite, title), ()))
        if conditions.onnx and is_done:  # a file is the same, compiled or not
            continue
        try:
            rows = measure(subjects, conditions)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            reason = str(error).splitlines()[0]
            raise KanmixError(f"torch.compile failed ({reason}). --no-compile leaves it out.") from error
        setting = f"{conditions.name}, compiled" if compiled and not conditions.onnx else conditions.name
        by_title.setdefault((suite, title), []).append(
            group := dict(suite=suite, title=title, setting=setting, rows=rows)
        )
        yield group
    for (suite, title), variants in by_title.items():
        if len(variants) > 1:
            yield dict(suite=suite, title=title, setting="each at its best", rows=best_of(variants))


def run_suites(
    suites: Sequence[str], plan: Plan, settings: Sequence[Conditions], out: Path | None
) -> dict[str, Any]:
    """Print a table for each group. Write the results to `out` as JSON, and a plot beside it."""
    conditions = settings[0]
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
    if any(each.onnx for each in settings) and not set(suites) <= {"model", "scaling"}:
        raise KanmixError("The setting 'onnx' is for the model and scaling suites.")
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
        repeats=conditions.repeats,
        graphs=conditions.graphs,
        versions=dict(kanmix=__version__, torch=str(torch.__version__), timm=timm.__version__),
        groups=[],
    )
    way = "; CUDA graphs" if conditions.graphs else ""
    print(f"{results['hardware']}{way}; medians of {conditions.repeats}\n", flush=True)
    for group in _measured_groups(groups, settings):
        results["groups"].append(group)
        print(table(group), flush=True)
        write_text(out, json.dumps(results, indent=1) + "\n")
    plot(results["groups"], out.with_suffix(".png"))
    print(f"Results: {out}\nPlot:    {out.with_suffix('.png')}")
    return results
