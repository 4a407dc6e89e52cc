"""The many ways to write one step in PyTorch, brought to one: a name, and the arguments in order."""

from typing import Any

import torch

from .formula import COMPARISONS, ELEMENTWISE, LOGIC, REARRANGING


class NoFormula(Exception):
    """A basis did something for which no kernel can be written."""


_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "div": "div", "truediv": "div", "pow": "pow"}
_BINARY = {**_ARITHMETIC, "and": "bitwise_and", "or": "bitwise_or"}
#: These get their operands the other way round: `2 - x` calls `x.__rsub__(2)`.
_REFLECTED = {f"__r{operator}__": name for operator, name in _BINARY.items()}
OPERATORS = {
    **{f"__{operator}__": name for operator, name in _BINARY.items()},
    **{f"__{name}__": name for name in (*COMPARISONS, "neg", "abs", "getitem")},
    "__invert__": "bitwise_not",
    **_REFLECTED,
}
_ALIASES = {
    "absolute": "abs",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "divide": "div",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "logical_and": "bitwise_and",
    "logical_not": "bitwise_not",
    "logical_or": "bitwise_or",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "ne",
    "subtract": "sub",
    "torch.where": "where",  # a bare 'where' is the method, which takes its arguments in another order
    "true_divide": "div",
}
#: The step for each name of a function, a method or an operator.
STEP_NAMES = {name: name for name in (*ELEMENTWISE, *REARRANGING)} | OPERATORS | _ALIASES

#: What PyTorch calls the arguments, where they are not `input` and `other`.
_PARAMETERS = {
    "cat": ("tensors", "dim"),
    "stack": ("tensors", "dim"),
    "clamp": ("input", "min", "max"),
    "clamp_min": ("input", "min"),
    "clamp_max": ("input", "max"),
    "flatten": ("input", "start_dim", "end_dim"),
    "pow": ("input", "exponent"),
    "unsqueeze": ("input", "dim"),
    "where": ("condition", "input", "other"),
}


def as_step(
    spelling: str, arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[str, tuple[Any, ...]]:
    """The name of the step, and its arguments in the order in which `torch.NAME` takes them."""
    if spelling not in STEP_NAMES:
        raise NoFormula
    name = STEP_NAMES[spelling]
    if spelling in _REFLECTED:
        return name, arguments[::-1]
    if spelling == "where":
        then, condition, otherwise = _in_order(("input", "condition", "other"), arguments, options)
        return name, (condition, then, otherwise)
    return name, _in_order(_PARAMETERS.get(name, ("input", "other")), arguments, options)


def _in_order(
    parameters: tuple[str, ...], arguments: tuple[Any, ...], options: dict[str, Any]
) -> tuple[Any, ...]:
    if not options:
        return arguments
    named = {"dim" if key == "axis" else key: value for key, value in options.items()}
    if named.pop("inplace", False):
        raise NoFormula
    for parameter in parameters[len(arguments) :]:
        if named:
            arguments += (named.pop(parameter, None),)
    if named:  # such as `alpha` or `rounding_mode`
        raise NoFormula
    return arguments


#: Given whole numbers or booleans alone, these return such too. The rest return floats.
_KEEP_THEIR_DTYPE = {
    *REARRANGING,
    *("add", "sub", "mul", "neg", "abs", "relu", "square", "pow", "minimum", "maximum"),
    *("clamp", "clamp_min", "clamp_max", "where", "detach", "ones_like", "zeros_like"),
}


def result_dtype(name: str, arguments: tuple[Any, ...]) -> torch.dtype:
    """The dtype that PyTorch gives a step. A formula has only floats, so what they would get wrong is refused."""
    if name in COMPARISONS:
        return torch.bool
    if name not in _KEEP_THEIR_DTYPE and name not in LOGIC:
        return torch.float32
    if name in REARRANGING:
        operands = arguments[0] if name in ("cat", "stack") else arguments[:1]
    else:
        operands = arguments[1:] if name == "where" else arguments
    dtypes = [_dtype_of(operand) for operand in operands if operand is not None]
    are_booleans = torch.float32 not in dtypes and torch.int64 not in dtypes
    if name in LOGIC and not are_booleans:  # on whole numbers, it works bit by bit
        raise NoFormula
    if torch.float32 in dtypes:
        return torch.float32
    if name == "pow" or (name == "add" and are_booleans):  # 2 ** -1 is 0, and True + True is True
        raise NoFormula
    return torch.bool if are_booleans and name != "square" else torch.int64


def _dtype_of(value: Any) -> torch.dtype:
    """bool, int64 for any whole number, or float32 for any float."""
    if isinstance(value, float):
        return torch.float32
    if isinstance(value, int):
        return torch.bool if isinstance(value, bool) else torch.int64
    if value.dtype.is_floating_point:
        return torch.float32
    return torch.bool if value.dtype == torch.bool else torch.int64
