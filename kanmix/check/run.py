"""Running every check on a mixer."""

import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np
import torch

from ..cost import count_operations, count_parameters
from ..errors import KanmixError, check_size
from ..registry import PartConfig
from .contract import CHECKS, exports, reach
from .report import Line, MixerReport
from .subject import Subject, cause, users_line

DIM, GRID_SIZE = 64, 14


def check_mixer(
    cfg: PartConfig, dim: int = DIM, grid_size: int | tuple[int, int] = GRID_SIZE, *, onnx: bool = False
) -> MixerReport:
    """Check a mixer's shapes, parameters, gradients, memory formats, autocast, compiling and export.

    A crash in the mixer is a failed line. A config that names no mixer, or a wrong argument, is a
    `KanmixError`. Everything runs on the CPU.

    Args:
        dim, grid_size: what to build it for.
        onnx: also export it to ONNX, which takes some seconds.

    Examples:
        >>> report = kanmix.check_mixer(dict(type="DepthwiseConv", kernel_size=5), dim=8)
        >>> report.ok, report.parameters, report.reach
        (True, 208, (5, 5))
    """
    grid = check_size("grid_size", grid_size)
    report = MixerReport(f"{cfg}, at width {dim} on a {grid[0]}×{grid[1]} map")
    with isolated():
        try:
            subject = Subject(cfg, dim, grid)
        except Exception as error:
            if isinstance(error, KanmixError) and users_line(error) is None:  # the config's fault
                raise
            report.lines["runs"] = Line(False, cause(error))
            return report
        checks = {**CHECKS, **({"onnx": lambda subject: exports(subject, ".onnx")} if onnx else {})}
        for name, check in checks.items():
            if name in ("compile", "export", "onnx") and "parameters" in report.failed:
                report.lines[name] = Line(None, "not tried until its parameters hold still")
                continue
            try:
                detail = check(subject)
                report.lines[name] = (
                    Line(True, detail) if detail else Line(None, "it does not claim any_layout")
                )
            except Exception as error:
                report.lines[name] = Line(False, cause(error))
        report.parameters = count_parameters(subject.mixer)
        with suppress(Exception):  # the lines above give the cause
            report.operations = count_operations(subject.copy(), subject.maps(1))
            report.reach = reach(subject)
    return report


@contextmanager
def isolated() -> Iterator[None]:
    """Seeded, with gradients on, and then the caller's random state again."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for context in (
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            warnings.catch_warnings(),
        ):
            stack.enter_context(context)
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(0)
        yield
