"""Trying a traced program on the other side of each branch that tracing took.

Tracing keeps one side of every `if` on a size, and notes the condition as a guard. A .pt2 file refuses the sizes that
break a guard, and an ONNX file ignores guards. Most come from PyTorch's choice of a memory layout, and change no value.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from ..errors import KanmixError
from .graphs import Graph, as_tuple

#: Batch, height and width.
Shape = tuple[int, int, int]

_SIDES = (*range(1, 1025), *range(1056, 4097, 32))
_BATCHES = (*range(1, 65), 128, 256, 512, 1024)
_MOST_ASPECT, _LARGEST_SQUARE, _TRIALS = 16, 2048, 3


def settle_branches(graph: Graph, program: ExportedProgram, traced: Shape, dynamic_size: bool) -> list[Shape]:
    """Remove the guards that make no difference, and raise if one hides a wrong result.

    Returns shapes that the model takes and the program cannot.
    """
    _open_ranges(program)
    unguarded, candidates = (
        program.module(check_guards=False),
        _candidates(traced, graph.is_batched, dynamic_size),
    )
    verdicts: dict[Shape, bool | None] = {}
    kept = []
    for guard in program._guards_code:
        holds = _compiled(guard, graph.input_axes)
        breaking = [shape for shape in candidates if not holds(*shape)]
        if sum(verdicts.get(shape, False) is True for shape in breaking) < _TRIALS:
            for shape in _spread(breaking, traced):
                if shape not in verdicts:
                    verdicts[shape] = _runs_alike(graph, unguarded, shape)
        found = {verdicts[shape] for shape in breaking if shape in verdicts}
        if True not in found or False in found:
            kept.append(guard)
    program._guards_code = kept
    return [shape for shape, verdict in verdicts.items() if verdict is False]


def _open_ranges(program: ExportedProgram) -> None:
    """A program also checks each size against a range, which only repeats its guards."""
    (images,) = program.graph.find_nodes(op="placeholder", target=program.graph_signature.user_inputs[0])
    for side in images.meta["val"].shape:
        if isinstance(side, torch.SymInt) and side.node.expr in program.range_constraints:
            program.range_constraints[side.node.expr] = ValueRanges(0, int_oo)


def _candidates(traced: Shape, is_batched: bool, dynamic_size: bool) -> list[Shape]:
    """Shapes that differ from the traced one in the batch, in a side or in both sides; the nearest first."""
    batch, height, width = traced
    shapes = {(count, height, width) for count in _BATCHES} if is_batched else set()
    for side in _SIDES if dynamic_size else ():
        shapes.add((batch, side, min(width, _MOST_ASPECT * side)))
        shapes.add((batch, min(height, _MOST_ASPECT * side), side))
        if side <= _LARGEST_SQUARE:
            shapes.add((batch, side, side))

    def distance(shape: Shape) -> float:
        return sum(abs(math.log(side / own)) for side, own in zip(shape, traced, strict=True))

    return sorted(sorted(shapes), key=distance)


def _spread(shapes: Sequence[Shape], traced: Shape) -> list[Shape]:
    """The nearest, and cheap ones further off: tracing notes no branch that an earlier guard has decided."""
    cheap = [shape for shape in shapes[1:] if math.prod(shape) <= 2 * math.prod(traced)]
    return [*shapes[:1], *cheap[len(cheap) // 2 :][:1], *cheap[-1:]]


def _compiled(guard: str, axes: Sequence[str]) -> Callable[..., Any]:
    """A guard is Python source that PyTorch wrote as it traced, such as L['images'].size()[2] <= 500."""
    source = re.sub(r"L\['images'\]\.size\(\)\[(\d)\]", lambda found: axes[int(found[1])], guard)
    source = source.replace("torch.sym_max", "max").replace("torch.sym_min", "min")  # many times as fast
    return eval(f"lambda batch, height, width: {source}", {**SYMPY_INTERP, "math": math, "inf": math.inf})


@torch.no_grad()
def _runs_alike(graph: Graph, program: Callable[..., Any], shape: Shape) -> bool | None:
    """None if the model refuses the shape, and False if only the program does."""
    images = graph.example(shape[0], shape[1:])
    try:
        expected = as_tuple(graph(images))
    except Exception:  # a user's mixer may refuse in any way
        return None
    if not all(each.isfinite().all() for each in expected):
        return None
    try:
        actual = as_tuple(program(images))
    except Exception:
        return False
    if [each.shape for each in actual] != [each.shape for each in expected] or not all(
        torch.allclose(got, wanted, rtol=0, atol=graph.tolerance * max(1, wanted.abs().max().item()))
        for got, wanted in zip(actual, expected, strict=True)
        if wanted.numel()
    ):
        raise KanmixError(
            f"The export failed its check at {tuple(images.shape)}, so nothing was written: the model's code "
            "branches on the size, and a file can hold only one branch. If it is the image's size, fix one with --size."
        )
    return True
