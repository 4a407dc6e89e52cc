"""Exporting a model to ONNX or to a `torch.export` program, and checking the result."""

import copy
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram
from torch.fx import config as fx_config
from torch.fx.experimental import _config as shape_config

from ..errors import KanmixError, check_size
from ..files import PARTIAL_SUFFIX, check_absent, replacing
from .branches import settle_branches
from .formats import format_of
from .graphs import Graph, Outputs, as_tuple
from .onnx_file import weights_beside


@dataclass(frozen=True)
class ExportReport:
    """What was written, and its largest difference from PyTorch at each shape that was checked."""

    path: Path
    input_shape: tuple[int | str, ...]
    outputs: list[str]
    differences: dict[tuple[int, ...], float]
    lines: Sequence[str]

    def __str__(self) -> str:
        return "\n  ".join([f"Wrote {self.path} ({self.path.stat().st_size / 2**20:.1f} MiB)", *self.lines])


def export_model(
    model: nn.Module,
    out: str | os.PathLike[str],
    size: int | Sequence[int] = 224,
    *,
    dynamic_size: bool = True,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> ExportReport:
    """Write a model of images to a .onnx or .pt2 file, provided that the file computes the same.

    Args:
        model: a module from (batch, channels, height, width) to a tensor, or a list or dict of them. It is not changed.
        size: the side, or (height, width), at which it is checked.
        dynamic_size: False fixes the file's height and width at `size`.
        metadata: kept in the file as JSON, under the key `kanmix`.

    Examples:
        >>> kanmix.export_model(torch.nn.Conv2d(3, 8, 3), "model.pt2", size=16).input_shape
        ('batch', 3, 'height', 'width')
    """
    check_out(Path(out), overwrite)
    graph = Graph(copy.deepcopy(model)).float().cpu()
    return export_graph(graph, Path(out), check_size("size", size), dynamic_size, lambda _: metadata or {})


def export_graph(
    graph: Graph,
    path: Path,
    size: tuple[int, int],
    dynamic_size: bool,
    metadata: Callable[[dict[str, Any]], Mapping[str, Any]],
) -> ExportReport:
    """`metadata` gets the file's `input` and `outputs`, and gives all that is to be kept in it."""
    traced, *checked = graph.eval().examples(size, dynamic_size)
    expected = _expected(graph, checked)
    dynamic = dict(batch=graph.is_batched, height=dynamic_size, width=dynamic_size)
    shape = tuple(
        n if dynamic.get(n) else side for n, side in zip(graph.input_axes, traced.shape, strict=True)
    )
    dtype, outputs = str(traced.dtype).removeprefix("torch."), graph.outputs(expected[0])
    ends = dict(input=dict(name="images", dtype=dtype, shape=shape), outputs=outputs)
    file = format_of(path, writing=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _staged(path) as staged, _exporting():
        program = _trace(graph, traced, shape)
        batch, height, width = (
            traced.shape[graph.input_axes.index(axis)] for axis in ("batch", "height", "width")
        )
        refused = settle_branches(graph, program, (batch, height, width), dynamic_size)
        file.write(program, staged, graph.input_axes, list(outputs), json.dumps(metadata(ends)))
        runtime, _ = file.read(staged, torch.device("cpu"))
        gaps = [_difference(graph, runtime, *pair) for pair in zip(checked, expected, strict=True)]
        beside = [each.name for each in staged.parent.iterdir() if each != staged]
    lines = [f"input:   images ({', '.join(map(str, shape))}), {dtype}"]
    lines += [f"output:  {name} {meaning}" for name, meaning in outputs.items()]
    for images, wanted, gap in zip(checked, expected, gaps, strict=True):
        boxes = f", over {len(wanted[0])} boxes" if "boxes" in outputs else ""
        lines.append(f"at {tuple(images.shape)} it differs from PyTorch by {gap:.1e}{boxes}")
    if refused:
        lines.append(
            "it cannot take every size that the model takes, such as {} images of {}×{}".format(*refused[0])
        )
    lines += [f"its weights are in {name}, which must stay beside it" for name in beside]
    differences = {tuple(images.shape): gap for images, gap in zip(checked, gaps, strict=True)}
    return ExportReport(path, shape, list(outputs), differences, lines)


def check_out(path: Path, overwrite: bool) -> None:
    format_of(path, writing=True)
    check_absent(
        [] if overwrite else [path, weights_beside(path)], "Choose another --out, or add --overwrite."
    )


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    """A file of the same name in another folder. It and any beside it take their places only if all goes well."""
    with (
        replacing(path) as partial,
        tempfile.TemporaryDirectory(PARTIAL_SUFFIX, f".{path.name}.", path.parent) as folder,
    ):
        yield (staged := Path(folder, path.name))
        staged.replace(partial)
        if weights_beside(staged).exists():
            with replacing(weights_beside(path)) as weights:
                weights_beside(staged).replace(weights)


@contextmanager
def _exporting() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    # Noting each node's Python stack, which no file keeps, takes a tenth of an export. PyTorch 2.11 always does.
    skipped_stacks = getattr(fx_config, "do_not_emit_stack_traces", False)
    fx_config.do_not_emit_stack_traces = True
    try:
        # Otherwise torch.export assumes that no dynamic size is 1, and ViK's last map is one patch wide.
        with shape_config.patch(backed_size_oblivious=True), warnings.catch_warnings():  # type: ignore[attr-defined]
            warnings.simplefilter("ignore", FutureWarning)  # torch's exporters warn of torch's own internals
            yield
    finally:
        fx_config.do_not_emit_stack_traces = skipped_stacks
        for logger, level in levels.items():
            logger.setLevel(level)


@torch.no_grad()
def _expected(graph: Graph, inputs: Sequence[Tensor]) -> list[Outputs]:
    expected: list[Outputs] = []
    sizes = [
        [images.shape[graph.input_axes.index(side)] for side in ("height", "width")] for images in inputs
    ]
    for images, size in zip(inputs, sizes, strict=True):
        try:
            expected.append(graph.expected(images))
        except (RuntimeError, AssertionError, ValueError) as error:
            advice = "It runs at {0}×{1}: fix that with --size {0} {1}" if expected else "See --size"
            raise KanmixError(
                f"The model does not run at {size[0]}×{size[1]}. {advice.format(*sizes[0])}. {error}"
            ) from error
    return expected


def _trace(graph: Graph, example: Tensor, shape: Sequence[int | str]) -> ExportedProgram:
    axes = {index: Dim.DYNAMIC for index, axis in enumerate(shape) if isinstance(axis, str)}
    try:
        program = torch.export.export(graph, (torch.zeros_like(example),), dynamic_shapes=(axes,))
    except Exception as error:  # the model may hold a user's mixer, and tracing can raise anything
        advice = " With --size, height and width need not be dynamic." if "height" in shape else ""
        raise KanmixError(f"torch.export cannot trace this model.{advice}\n{error}") from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it names files on this computer
    return program


@torch.no_grad()
def _difference(
    graph: Graph, runtime: Callable[[Tensor], Sequence[Tensor]], images: Tensor, expected: Outputs
) -> float:
    try:
        gap, scale = graph.gap(runtime(images), as_tuple(expected))
        if not gap <= graph.tolerance * scale:
            raise ValueError(f"it differs from PyTorch by {gap:.1e}.")
    except Exception as error:  # each runtime has errors of its own
        raise KanmixError(
            f"The export failed its check at {tuple(images.shape)}, so nothing was written: {error}\n"
            "If the model's steps depend on the image's size, fix one with --size."
        ) from error
    return gap
