"""Timing subjects side by side."""

import itertools
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..cost import count_multiply_adds, count_parameters, kept_bytes, peak_bytes
from ..exporting import onnx_file
from ..exporting.writing import export_model
from ..timing import time_in_turns

MODES = ("inference", "training")


@dataclass(frozen=True)
class Subject:
    name: str
    build: Callable[[], nn.Module]
    input_shape: tuple[int, ...]
    compiled: bool = False
    input_gradient: bool = True  # a layer passes one on; a whole model does not


@dataclass(frozen=True)
class Conditions:
    device: torch.device
    mixed_dtype: torch.dtype | None  # of autocast
    repeats: int
    graphs: bool = False  # replay each step as a CUDA graph
    onnx: bool = False  # run an exported file in ONNX Runtime, which only infers

    @property
    def name(self) -> str:
        return "ONNX Runtime" if self.onnx else str(self.mixed_dtype or "float32").removeprefix("torch.")


class _Trial:
    """A subject in one memory format."""

    def __init__(self, subject: Subject, memory_format: torch.memory_format, conditions: Conditions) -> None:
        self.conditions, self.memory_format = conditions, memory_format
        self.module = subject.build().to(conditions.device)
        self.x = torch.randn(subject.input_shape, device=conditions.device).contiguous(
            memory_format=memory_format
        )
        self.x.requires_grad_(subject.input_gradient)
        if memory_format == torch.channels_last:
            self.module.to(memory_format=memory_format)  # type: ignore[call-overload]
        self.call = torch.compile(self.module, dynamic=False) if subject.compiled else self.module
        self.grads: list[Tensor] = []
        self.seconds: dict[str, list[float]] = {}

    def forward(self) -> Sequence[Tensor]:
        dtype = self.conditions.mixed_dtype
        with torch.autocast(self.conditions.device.type, dtype, enabled=dtype is not None):
            out = self.call(self.x)
        return [out] if torch.is_tensor(out) else out

    def step(self, mode: str) -> None:
        with torch.set_grad_enabled(mode == "training"):
            outputs = [out for out in self.forward() if out.requires_grad]
        if mode == "training":
            self.grads = self.grads or [torch.randn_like(out) for out in outputs]
            torch.autograd.backward(outputs, self.grads)
            self.module.zero_grad()
            self.x.grad = None

    def summary(self, mode: str) -> dict[str, Any]:
        name = "channels last" if self.memory_format == torch.channels_last else "contiguous"
        return dict(_quartiles(self.seconds[mode]), memory_format=name)


def _quartiles(seconds: Sequence[float]) -> dict[str, Any]:
    low, median, high = statistics.quantiles([1000 * each for each in seconds], n=4, method="inclusive")
    return dict(median_ms=median, quartiles_ms=[low, high])


def _measure_exported(subjects: Sequence[Subject], conditions: Conditions) -> list[dict[str, Any]]:
    """Each file is written for the one size, and checked as any export is."""
    calls = []
    for subject in subjects:
        with tempfile.TemporaryDirectory() as folder:
            path = export_model(
                subject.build(), Path(folder, "model.onnx"), subject.input_shape[2:], dynamic_size=False
            ).path
            calls.append(
                partial(onnx_file.read(path, conditions.device)[0], torch.randn(subject.input_shape))
            )
    seconds = time_in_turns(calls, conditions.device, conditions.repeats)
    return [
        dict(name=subject.name, input_shape=list(subject.input_shape), inference=_quartiles(taken))
        for subject, taken in zip(subjects, seconds, strict=True)
    ]


def _as_graphs(steps: Sequence[Callable[[], None]], device: torch.device) -> list[Callable[[], None]]:
    """They share their memory, since no step keeps anything."""
    with torch.cuda.device(device):
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
        graphs = [torch.cuda.CUDAGraph() for _ in steps]
        for step, graph in zip(steps, graphs, strict=True):
            with torch.cuda.stream(stream):  # compiling and tuning cannot be recorded
                time_in_turns([step], device, 0)
            with torch.cuda.graph(graph, pool, stream):
                step()
    return [graph.replay for graph in graphs]


def measure(subjects: Sequence[Subject], conditions: Conditions) -> list[dict[str, Any]]:
    """One row for each subject, in its faster memory format. All take turns, so that drift hits them alike."""
    torch.manual_seed(0)
    if conditions.onnx:
        return _measure_exported(subjects, conditions)
    torch.compiler.reset()
    formats = [torch.contiguous_format, torch.channels_last]
    trials = [
        [_Trial(s, f, conditions) for f in formats[: 2 if len(s.input_shape) == 4 else 1]] for s in subjects
    ]
    # Past its limit, torch.compile would fall back to eager code without a word.
    with torch._dynamo.config.patch(recompile_limit=64):
        for mode in MODES:
            for trial in (in_turn := list(itertools.chain(*trials))):
                trial.module.train(mode == "training")
            steps: list[Callable[[], None]] = [partial(trial.step, mode) for trial in in_turn]
            if conditions.graphs:
                steps = _as_graphs(steps, conditions.device)
            for trial, seconds in zip(
                in_turn, time_in_turns(steps, conditions.device, conditions.repeats), strict=True
            ):
                trial.seconds[mode] = seconds
        return [_row(subject, variants) for subject, variants in zip(subjects, trials, strict=True)]


def _row(subject: Subject, variants: list[_Trial]) -> dict[str, Any]:
    best = {mode: min(variants, key=lambda trial: trial.summary(mode)["median_ms"]) for mode in MODES}
    trained, device = best["training"], variants[0].conditions.device
    return dict(
        name=subject.name,
        input_shape=list(subject.input_shape),
        **{mode: trial.summary(mode) for mode, trial in best.items()},
        kept_bytes=kept_bytes(trained.module, trained.forward),
        peak_bytes=peak_bytes(partial(trained.step, "training"), device)
        if device.type in ("cpu", "cuda")
        else None,
        parameters=count_parameters(trained.module),
        multiply_adds=count_multiply_adds(trained.module, trained.x.detach()),
    )
