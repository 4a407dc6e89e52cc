"""Writing and opening an ONNX file."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.export import ExportedProgram

from ..errors import KanmixError
from . import METADATA_KEY

_OPSET = 18
#: One file holds up to 2 GiB, and the graph needs a little of that.
_MOST_WEIGHT_BYTES = 2**31 - 2**26


def weights_beside(path: Path) -> Path:
    """Where a model's weights go if they are too large for its own file."""
    return path.with_name(f"{path.name}.data")


def write(
    program: ExportedProgram, path: Path, axes: Sequence[str], outputs: Sequence[str], metadata: str
) -> None:
    import onnx
    from onnxscript import ir

    from .onnx_rewrites import rewrite

    try:
        converted = torch.onnx.export(program, output_names=outputs, opset_version=_OPSET, verbose=False)
    except torch.onnx.OnnxExporterError as error:
        raise KanmixError(
            f"This model has no ONNX form; try a .pt2 file. {error.__cause__ or error}"
        ) from error
    assert converted is not None
    rewrite(converted.model)
    named = zip(converted.model.graph.inputs[0].shape or (), axes, strict=True)
    converted.rename_axes({str(axis): name for axis, name in named if not isinstance(axis, int)})
    model = converted.model
    constants = list(model.graph.initializers.values())
    # ONNX Runtime's quantiser would call its copy of val_24 val_242, which is taken.
    for constant in constants:
        if constant.name and constant.name[-1].isdigit():
            constant.name += "_"
    for node in model.graph:
        node.metadata_props.clear()  # the exporter's notes on each node outweigh a small model
        if node.domain not in ("", "ai.onnx"):
            raise KanmixError(
                f"This model needs {node.domain}::{node.op_type}, which is no standard operator."
            )
    model.metadata_props.clear()
    model.metadata_props[METADATA_KEY] = metadata
    weight_bytes = sum(each.const_value.nbytes for each in constants if each.const_value is not None)
    external = weights_beside(path).name if weight_bytes > _MOST_WEIGHT_BYTES else None
    ir.save(model, path, "protobuf", external_data=external)
    onnx.checker.check_model(path)


def read(path: Path, device: torch.device) -> tuple[Callable[[Tensor], Sequence[Tensor]], str]:
    """The function that the file computes, on the CPU, and its metadata."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])

    def run(images: Tensor) -> list[Tensor]:
        return [torch.from_numpy(array) for array in session.run(None, {"images": images.numpy()})]

    return run, session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "{}")
