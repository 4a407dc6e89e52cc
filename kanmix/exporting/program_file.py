"""Writing and opening a `torch.export` program."""

import functools
import io
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node, map_arg

from ..errors import KanmixError
from . import METADATA_KEY
from .graphs import as_tuple


def write(
    program: ExportedProgram, path: Path, axes: Sequence[str], outputs: Sequence[str], metadata: str
) -> None:
    """A program has no names for its axes and outputs."""
    _free_of_the_cpu(program)
    _round_in_whole_numbers(program)
    content = io.BytesIO()  # torch's writer aborts the process if a write fails
    try:
        torch.export.save(program, content, extra_files={METADATA_KEY: metadata})
    except (AssertionError, RuntimeError) as error:
        raise KanmixError(
            f"PyTorch cannot save this program; try --size, or an .onnx file. {error}"
        ) from error
    path.write_bytes(content.getbuffer())


def read(path: Path, device: torch.device) -> tuple[Callable[[Tensor], Sequence[Tensor]], str]:
    """The function that the file computes, and its metadata. PyTorch may run code from the file."""
    notes = {METADATA_KEY: "{}"}
    with path.open("rb") as file, _parsing_each_size_once():
        module = torch.export.load(file, extra_files=notes).module().to(device)
    return lambda images: as_tuple(module(images.to(device))), notes[METADATA_KEY]


@contextmanager
def _parsing_each_size_once() -> Iterator[None]:
    """PyTorch parses the formula of a free size anew for every tensor that has it, which can take many seconds."""
    from torch._export.serde.serialize import GraphModuleDeserializer as Reader

    parse = Reader._parse_sym_expr
    Reader._parse_sym_expr = functools.lru_cache(None, typed=True)(parse)  # type: ignore[assignment]
    try:
        yield
    finally:
        Reader._parse_sym_expr = parse  # type: ignore[method-assign]


def _round_in_whole_numbers(program: ExportedProgram) -> None:
    """PyTorch traces math.ceil(side / patch), as timm's ViTs have it, but cannot save it."""
    graph = program.graph

    def call(function: Callable[..., Any], *arguments: Any) -> Node:
        node = graph.call_function(function, arguments)
        node.meta = {**rounding.meta, "val": function(*map_arg(arguments, lambda each: each.meta["val"]))}
        return node

    for rounding in [node for node in graph.nodes if node.target in (math.ceil, math.floor)]:
        quotient: Any = rounding.args[0]
        parts = map_arg(quotient.args, lambda each: each.meta["val"])
        if quotient.target is operator.truediv and all(
            isinstance(each, int | torch.SymInt) for each in parts
        ):
            dividend, divisor = quotient.args
            with graph.inserting_before(rounding):
                if rounding.target is math.ceil:
                    dividend = call(operator.sub, call(operator.add, dividend, divisor), 1)
                rounding.replace_all_uses_with(call(operator.floordiv, dividend, divisor))
            graph.erase_node(rounding)
    program.graph_module.recompile()


def _free_of_the_cpu(program: ExportedProgram) -> None:
    """Tracing writes the CPU into the graph. What is made or kept there now goes to wherever the images are."""
    graph, aten = program.graph, torch.ops.aten
    (images,) = graph.find_nodes(op="placeholder", target=program.graph_signature.user_inputs[0])
    constants = program.graph_signature.inputs_to_lifted_tensor_constants  # `Module.to` leaves them behind
    for node in list(graph.nodes):
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.name in constants or any(
            isinstance(value, torch.device) for value in (*node.args, *node.kwargs.values())
        ):
            value, users = node.meta["val"], list(node.users)
            with graph.inserting_before(min(users, default=graph.output_node())):
                like = graph.call_function(aten.new_empty.default, (images, [0]), dict(dtype=value.dtype))
                moved = graph.call_function(aten.type_as.default, (node, like))
            like.meta, moved.meta = {**node.meta, "val": value.new_empty(0)}, dict(node.meta)
            for user in users:
                user.replace_input_with(node, moved)
    program.graph_module.recompile()
