"""Keeping a detector's coordinates in float32 under mixed precision.

mmdet casts anchors and regions to the type of the maps beside them. In bfloat16, x ≥ 1024 moves in steps of 8 px.
"""

from typing import Any

from torch import Tensor, nn

from ...ops.plain import at_least_float32


def _widened(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_floating_point():
        return at_least_float32(value)
    return type(value)(map(_widened, value)) if type(value) in (list, tuple) else value


def _widen_inputs(module: nn.Module, inputs: Any) -> Any:
    return _widened(inputs)


def _widen_outputs(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    return _widened(outputs)


def keep_boxes_precise(model: nn.Module) -> None:
    """The layers still compute in half precision. Any model but mmdet's is left as it is."""
    for module in model.modules():
        kinds = {kind.__name__ for kind in type(module).__mro__ if kind.__module__.startswith("mmdet.")}
        if "BaseRoIExtractor" in kinds:
            module.register_forward_pre_hook(_widen_inputs)
        elif kinds & {"BaseDenseHead", "BBoxHead"}:
            module.register_forward_hook(_widen_outputs)
