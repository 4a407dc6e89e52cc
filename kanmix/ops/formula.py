"""What the recorded steps of a basis compute for one value: a formula for each term, and its gradients."""

from __future__ import annotations

import functools
import hashlib
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from . import expressions as ex
from .expressions import Expression, Node, below, up_to, where

#: A function's name in torch, and its arguments in order. Step 0 is the input.
Step = tuple[str, tuple[Any, ...]]
#: Of each tensor that the steps use: its shape, and whether it needs a gradient.
Tensors = tuple[tuple[tuple[int, ...], bool], ...]


def _clamp(x: Expression, min: Expression | None = None, max: Expression | None = None) -> Expression:
    x = x if min is None else ex.at_least(x, min)
    return x if max is None else ex.at_most(x, max)


COMPARISONS: dict[str, Callable[..., Expression]] = {
    "lt": lambda a, b: below(a, b, 1.0, 0.0),
    "gt": lambda a, b: below(b, a, 1.0, 0.0),
    "le": lambda a, b: up_to(a, b, 1.0, 0.0),
    "ge": lambda a, b: up_to(b, a, 1.0, 0.0),
    "eq": ex.equal,
    "ne": lambda a, b: where(ex.equal(a, b), 0.0, 1.0),
}
LOGIC: dict[str, Callable[..., Expression]] = {
    "bitwise_and": lambda a, b: where(a, b, 0.0),
    "bitwise_or": lambda a, b: where(a, 1.0, b),
    "bitwise_not": lambda a: where(a, 0.0, 1.0),
}
#: By their names in torch. A boolean is 1 or 0. Just at a clamp's bound, the gradient goes to the bound.
ELEMENTWISE: dict[str, Callable[..., Expression]] = {
    **COMPARISONS,
    **LOGIC,
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{
        name: getattr(ex, name)
        for name in ("reciprocal", "sqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "where", "detach")
    },
    "div": lambda a, b: a * ex.reciprocal(b),
    "pow": ex.power,
    "square": lambda x: x * x,
    "rsqrt": lambda x: ex.reciprocal(ex.sqrt(x)),
    "abs": ex.absolute,
    "relu": lambda x: ex.at_least(x, 0.0),
    "silu": lambda x: x * ex.sigmoid(x),
    "clamp": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "minimum": lambda a, b: below(a, b, a, below(b, a, b, 0.5 * (a + b))),
    "maximum": lambda a, b: below(a, b, b, below(b, a, a, 0.5 * (a + b))),
    "ones_like": lambda x: 1.0,
    "zeros_like": lambda x: 0.0,
    "float": lambda x: x,
}


def _axis(dim: int, rank: int) -> int:
    if dim % rank < 2:
        raise ValueError("The first two axes are the rows and the inputs.")
    return range(rank)[dim]


def _spelled_out(index: Any, rank: int) -> list[Any]:
    parts = list(index) if isinstance(index, tuple) else [index]
    if Ellipsis in parts:
        at, axes_named = parts.index(Ellipsis), len(parts) - 1 - parts.count(None)
        parts[at : at + 1] = [slice(None)] * (rank - axes_named)
    return parts


def _getitem(x: np.ndarray, index: Any) -> np.ndarray:
    parts, everything = _spelled_out(index, x.ndim), slice(None)
    picked = np.broadcast_to(x, (2, 3, *x.shape[2:]))[tuple(parts)]  # two lists may move other axes in front
    if any(part != everything for part in parts[:2]) or picked.shape[:2] != (2, 3):
        raise ValueError("The first two axes are the rows and the inputs.")
    return picked[:1, :1]


def _flatten(x: np.ndarray, start_dim: int, end_dim: int = -1) -> np.ndarray:
    return x.reshape(*x.shape[: _axis(start_dim, x.ndim)], -1, *x.shape[_axis(end_dim, x.ndim) + 1 :])


#: On arrays of expressions. One row and one input stand for all, so their shapes are (1, 1, ...).
REARRANGING: dict[str, Callable[..., np.ndarray]] = {
    "getitem": _getitem,
    "unsqueeze": lambda x, dim: np.expand_dims(x, _axis(dim, x.ndim + 1)),
    "flatten": _flatten,
    "cat": lambda parts, dim: np.concatenate(parts, _axis(dim, parts[0].ndim)),
    "stack": lambda parts, dim: np.stack(parts, _axis(dim, parts[0].ndim + 1)),
}
#: For running the steps again in PyTorch, where it differs from `torch.NAME`. Booleans are 1 and 0 there too.
_IN_TORCH: dict[str, Callable[..., Tensor]] = {
    "float": lambda x: x,
    "silu": F.silu,
    "where": lambda condition, a, b: torch.where(condition.bool(), a, b),
    "bitwise_and": torch.logical_and,
    "bitwise_or": torch.logical_or,
    "bitwise_not": torch.logical_not,
}


def _decode(value: Any, results: Sequence[Any], tensor: Callable[[int], Any]) -> Any:
    if not isinstance(value, tuple):
        return value
    kind, *parts = value
    if kind in ("step", "tensor"):
        return results[parts[0]] if kind == "step" else tensor(parts[0])
    decoded = tuple(_decode(part, results, tensor) for part in parts)
    return slice(*decoded) if kind == "slice" else decoded


class Formula:
    """A basis's functions of `X` and of the entries in its input's row of the table.

    Attributes:
        terms: the basis's functions, then silu(X).
        length: how many steps they take.
        trained: the entries that need a gradient.
    """

    def __init__(self, steps: tuple[Step, ...], tensors: Tensors, features: int) -> None:
        self.steps, self.shapes, self.features = steps, [shape for shape, _ in tensors], features
        self.heights = [1] * len(tensors)
        self._entries: dict[int, np.ndarray] = {}
        self.columns = 0
        results: list[np.ndarray] = [np.full((1, 1), ex.X)]
        for step in steps:
            results.append(self._apply(step, results))
        (functions,) = results[-1].reshape(1, results[-1].shape[2])
        self.terms: tuple[Expression, ...] = (*functions, ELEMENTWISE["silu"](ex.X))
        self.length = len(ex.in_order(self.terms))
        self.trained: tuple[Node, ...] = tuple(
            entry
            for index, (_, learns) in enumerate(tensors)
            if learns
            for entry in self._entries[index].flat
        )

    def _apply(self, step: Step, results: list[np.ndarray]) -> np.ndarray:
        name, arguments = step
        ranks = {
            results[value[1]].ndim for value in arguments if isinstance(value, tuple) and value[0] == "step"
        }
        operands = [_decode(value, results, lambda index: self._place(index, *ranks)) for value in arguments]
        if name in REARRANGING:
            return REARRANGING[name](*operands)
        if len(ranks) > 1:
            raise ValueError("Rows would meet inputs.")
        return np.frompyfunc(ELEMENTWISE[name], len(operands), 1)(*operands)

    def _place(self, index: int, rank: int) -> np.ndarray:
        """The next columns of the table, for a tensor that broadcasts against a result of this rank."""
        rows, height, *shape = (1,) * (rank - len(self.shapes[index])) + self.shapes[index]
        if len(shape) + 2 > rank or rows != 1 or height not in (1, self.features):
            raise ValueError("A tensor differs from row to row.")
        first, self.columns = self.columns, self.columns + math.prod(shape)
        self.heights[index] = height
        self._entries[index] = np.array(list(map(ex.entry, range(first, self.columns)))).reshape(1, 1, *shape)
        return self._entries[index]

    def expand(self, x: Tensor, table: Tensor) -> Tensor:
        """The recorded steps again, in PyTorch, from (..., features) to (..., features, num_bases)."""
        return self.stack_of_terms(x, table, x.ndim - 1).movedim(0, -1)

    def stack_of_terms(self, x: Tensor, table: Tensor, axis: int) -> Tensor:
        """The same, as (num_bases, *x.shape), where `axis` of `x` counts the features.

        The axes that the steps add come first here, so that every step runs along the whole of `x`.
        """
        parts = table.t().split([entries.size for entries in self._entries.values()]) if self.shapes else ()
        results, along_x = [x], [self.features if each == axis else 1 for each in range(x.ndim)]

        def decode(value: Any) -> Any:
            if isinstance(value, float):
                return x.new_tensor(value)
            return _decode(value, results, lambda i: parts[i].reshape(*self._entries[i].shape[2:], *along_x))

        for name, arguments in self.steps:
            operands = list(map(decode, arguments))
            if name in REARRANGING:
                results.append(_rearranged_in_front(name, operands, x.ndim))
            else:
                results.append((_IN_TORCH.get(name) or getattr(torch, name))(*operands).to(x.dtype))
        return results[-1]


def _rearranged_in_front(name: str, operands: list[Any], input_rank: int) -> Tensor:
    """A step that was recorded for (rows, features, *added), on tensors of (*added, *the input's shape)."""
    source, *dims = operands
    rank = 2 + (source[0] if name in ("cat", "stack") else source).ndim - input_rank
    if name == "getitem":
        return source[tuple(_spelled_out(dims[0], rank)[2:])]
    if name == "flatten":
        dims = [*dims, -1][:2]
    rank += name in ("unsqueeze", "stack")
    return getattr(torch, name)(source, *(dim % rank - 2 for dim in dims))


#: By key, since an op in a compiled graph takes text and no object.
FORMULAS: dict[str, Formula] = {}


@torch.compiler.assume_constant_result
def formula_for(
    steps: tuple[Step, ...], tensors: Tensors, features: int
) -> tuple[str, tuple[int, ...]] | None:
    """The key of the steps' formula, and for each tensor whether it has one row or `features`; or None."""
    return _formula_for(steps, tensors, features)


@functools.cache
def _formula_for(
    steps: tuple[Step, ...], tensors: Tensors, features: int
) -> tuple[str, tuple[int, ...]] | None:
    try:
        formula = Formula(steps, tensors, features)
    except (ArithmeticError, LookupError, TypeError, ValueError):  # an option or an axis that has no formula
        return None
    key = hashlib.sha256(repr((steps, tensors, features)).encode()).hexdigest()[:16]
    FORMULAS[key] = formula
    return key, tuple(formula.heights)
