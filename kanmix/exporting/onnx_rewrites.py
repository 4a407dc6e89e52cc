"""Rewriting a graph for ONNX Runtime, which makes a pass over memory for each step that it does not fuse."""

import math
from typing import Any

from onnxscript import ir, rewriter
from onnxscript.rewriter.pattern import RewriteRule


def rewrite(model: ir.Model) -> None:
    rewriter.rewrite(model, [RewriteRule(_gelu, _fusable_gelu), RewriteRule(_bell, _shorter_bell)])
    _take_sizes_by_index(model.graph)


def _number(op: Any, value: float, like: ir.Value) -> Any:
    return op.Constant(value=ir.tensor(value, like.dtype))


def _gelu(op: Any, x: Any) -> Any:
    return x * (0.5 * (op.Erf(x / math.sqrt(2)) + 1.0))


def _fusable_gelu(op: Any, x: ir.Value) -> Any:
    """ONNX Runtime makes one step of these five, but only in this order."""
    twice_the_share = op.Add(op.Erf(op.Div(x, _number(op, math.sqrt(2), x))), _number(op, 1.0, x))
    return op.Mul(op.Mul(x, twice_the_share), _number(op, 0.5, x))


def _bell(op: Any, distance: Any, scale: Any) -> Any:
    scaled = distance * scale
    return op.Exp(-0.5 * scaled * scaled)


def _shorter_bell(op: Any, distance: ir.Value, scale: ir.Value) -> Any:
    """A basis's `scale` is a constant, so the runtime computes the factor once."""
    factor = op.Mul(op.Mul(scale, scale), _number(op, -0.5, scale))
    return op.Exp(op.Mul(op.Mul(distance, factor), distance))


def _take_sizes_by_index(graph: Any) -> None:
    """Shape(start, end) becomes Shape and Gather. ONNX Runtime's quantiser up to 1.30 ignores `start` and `end`."""
    for node in list(graph):
        if node.op_type == "Shape" and node.attributes and node.inputs[0].shape is not None:
            start, end = node.attributes.get_int("start"), node.attributes.get_int("end")
            axes = ir.tensor(list(range(len(node.inputs[0].shape)))[start:end], ir.DataType.INT64)
            whole, wanted = ir.node("Shape", node.inputs), ir.node("Constant", [], dict(value=axes))
            sizes = ir.node("Gather", [*whole.outputs, *wanted.outputs])
            name = node.outputs[0].name
            whole.outputs[0].name, wanted.outputs[0].name = f"{name}_shape", f"{name}_axes"
            new = [whole, wanted, sizes]
            ir.convenience.replace_nodes_and_values(graph, node, [node], new, node.outputs, sizes.outputs)
