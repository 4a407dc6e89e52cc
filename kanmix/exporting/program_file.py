"""Writing and opening a `torch.export` program."""

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.export import ExportedProgram

from . import METADATA_KEY
from .graphs import as_tuple

_SEVERAL_IMAGES = re.compile(r"\S+\.size\(\)\[0\] (>|!=) 1")


def write(
    program: ExportedProgram, path: Path, axes: Sequence[str], outputs: Sequence[str], metadata: str
) -> None:
    """A program has no names for its axes and outputs."""
    _free_of_the_cpu(program)
    # Tracing a convolution on channels-last maps asks for two images or more. Every export is checked with one.
    program._guards_code = [guard for guard in program._guards_code if not _SEVERAL_IMAGES.fullmatch(guard)]
    content = io.BytesIO()  # torch's writer aborts the process if a write fails
    torch.export.save(program, content, extra_files={METADATA_KEY: metadata})
    path.write_bytes(content.getbuffer())


def read(path: Path, device: torch.device) -> tuple[Callable[[Tensor], Sequence[Tensor]], str]:
    """The function that the file computes, and its metadata. PyTorch may run code from the file."""
    notes = {METADATA_KEY: "{}"}
    with path.open("rb") as file:
        module = torch.export.load(file, extra_files=notes).module().to(device)
    return lambda images: as_tuple(module(images.to(device))), notes[METADATA_KEY]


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
