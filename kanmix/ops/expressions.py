"""Formulas of scalars as graphs, with their derivatives. The CPU and the GPU kernels are written from these.

A device supplies only the primitives: add, mul, reciprocal, below, up_to, round, sqrt, log2, exp2, and
decay, which is exp2 of what is never positive. Every other function is defined here, from those.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

LN2 = math.log(2)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One step of a formula. Equal steps are one object, so that each is computed once."""

    kind: str
    arguments: tuple[Expression, ...]
    #: For a function that is no primitive. It has a derivative of its own, more exact than this one's.
    definition: Expression | None = None
    #: Which entry or seed this is.
    index: int = 0

    def __add__(self, other: Expression) -> Expression:
        return _add(self, other)

    def __radd__(self, other: float) -> Expression:
        return _add(other, self)

    def __mul__(self, other: Expression) -> Expression:
        return _multiply(self, other)

    __rmul__ = __mul__

    def __neg__(self) -> Expression:
        return self * -1.0

    def __sub__(self, other: Expression) -> Expression:
        return self + -other

    def __rsub__(self, other: float) -> Expression:
        return other + -self


Expression: TypeAlias = Node | float


@functools.cache
def _node(kind: str, *arguments: Expression, definition: Expression | None = None, index: int = 0) -> Node:
    return Node(kind, arguments, definition, index)


#: The value that a formula is applied to.
X = _node("x")


def entry(column: int) -> Node:
    """The number in this column of the table's row for the input."""
    return _node("entry", index=column)


def seed(term: int) -> Node:
    """The gradient that reaches a term."""
    return _node("seed", index=term)


def _factored(value: Expression) -> tuple[float, Node | None]:
    if not isinstance(value, Node):
        return value, None
    first = value.arguments[0] if value.kind == "mul" else value
    return (1.0, value) if isinstance(first, Node) else (first, value.arguments[1])  # type: ignore[return-value]


def _multiply(a: Expression, b: Expression) -> Expression:
    """Constant factors move to the front, where they meet and merge."""
    (a_scale, a_rest), (b_scale, b_rest) = _factored(a), _factored(b)
    scale, rest = a_scale * b_scale, _node("mul", a_rest, b_rest) if a_rest and b_rest else a_rest or b_rest
    if rest is None or scale == 0:
        return scale
    return rest if scale == 1 else _node("mul", scale, rest)


def _add(a: Expression, b: Expression) -> Expression:
    if a == 0 or b == 0:
        return b if a == 0 else a
    (a_scale, a_rest), (b_scale, b_rest) = _factored(a), _factored(b)
    if a_rest is b_rest:
        return (a_scale + b_scale) * (a_rest or 1.0)
    if a_rest and b_rest and abs(a_scale) == abs(b_scale) != 1:
        return a_scale * _node("add", a_rest, b_rest * (b_scale / a_scale))
    return _node("add", a, b)


def below(a: Expression, b: Expression, then: Expression, otherwise: Expression) -> Expression:
    """`then` where a < b, and `otherwise` elsewhere and for a NaN."""
    if isinstance(a, Node) or isinstance(b, Node):
        return then if then == otherwise else _node("below", a, b, then, otherwise)
    return then if a < b else otherwise


def up_to(a: Expression, b: Expression, then: Expression, otherwise: Expression) -> Expression:
    """`then` where a ≤ b, and `otherwise` elsewhere and for a NaN."""
    if isinstance(a, Node) or isinstance(b, Node):
        return then if then == otherwise else _node("up_to", a, b, then, otherwise)
    return then if a <= b else otherwise


def where(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    """`condition` is 1 or 0."""
    if isinstance(condition, Node) and condition.kind in ("below", "up_to"):
        a, b, *branches = condition.arguments
        choose = below if condition.kind == "below" else up_to
        return choose(a, b, *(where(branch, then, otherwise) for branch in branches))
    return below(0.5, condition, then, otherwise)


def equal(a: Expression, b: Expression) -> Expression:
    return up_to(a, b, up_to(b, a, 1.0, 0.0), 0.0)


def absolute(x: Expression) -> Expression:
    return _node("abs", x, definition=below(x, 0.0, -x, x))


def at_least(x: Expression, bound: Expression) -> Expression:
    return _node("at_least", x, bound, definition=below(x, bound, bound, x))


def at_most(x: Expression, bound: Expression) -> Expression:
    return _node("at_most", x, bound, definition=below(bound, x, bound, x))


def reciprocal(x: Expression) -> Expression:
    return _node("reciprocal", x) if isinstance(x, Node) else 1 / x


def sqrt(x: Expression) -> Expression:
    return _node("sqrt", x)


def log(x: Expression) -> Expression:
    return LN2 * _node("log2", x)


def exp(x: Expression) -> Expression:
    scale, rest = _factored(x)
    is_square = rest is not None and rest.kind == "mul" and rest.arguments[0] is rest.arguments[1]
    return _node("decay" if is_square and scale < 0 else "exp2", x * (1 / LN2))


def detach(x: Expression) -> Expression:
    return _node("detach", x, definition=x)


def sigmoid(x: Expression) -> Expression:
    return _node("sigmoid", x, definition=reciprocal(1 + exp(-x)))


def tanh(x: Expression) -> Expression:
    series = x * polynomial([1, -1 / 3, 2 / 15, -17 / 315], x * x)  # near zero, the other form cancels
    return _node("tanh", x, definition=below(x * x, 0.04, series, 2 * sigmoid(2 * x) - 1))


def fit(function: Callable[..., np.ndarray], degree: int, low: float, high: float) -> list[float]:
    """The coefficients, lowest first, of a polynomial that is close to `function` from `low` to `high`."""
    series = Chebyshev.interpolate(function, degree, domain=[low, high])
    return series.convert(kind=Polynomial).coef.astype(float).tolist()


def polynomial(coefficients: list[float], x: Any) -> Any:
    return functools.reduce(lambda total, coefficient: x * total + coefficient, reversed(coefficients))


# cos 2πt and sin(2πt) / t, as polynomials in t².
_COS = fit(lambda square: np.cos(2 * np.pi * np.sqrt(square)), 6, 0, 0.25)
_SIN = fit(lambda square: 2 * np.pi * np.sinc(2 * np.sqrt(square)), 5, 0, 0.25)


def _fraction(x: Expression) -> Expression:
    return x - _node("round", x)


def _turns(angle: Expression) -> Expression:
    # Twice, since for a huge angle a fused multiply-add leaves whole turns in the first fraction.
    return _fraction(_fraction(angle * (0.5 / math.pi)))


def sin(x: Expression) -> Expression:
    turns = _turns(x)
    return _node("sin", x, definition=turns * polynomial(_SIN, turns * turns))


def cos(x: Expression) -> Expression:
    turns = _turns(x)
    return _node("cos", x, definition=polynomial(_COS, turns * turns))


def power(base: Expression, exponent: Expression) -> Expression:
    if not isinstance(exponent, Node) and exponent % 1 == 0:
        if exponent < 0:
            return reciprocal(power(base, -exponent))
        half = power(base, exponent // 2) if exponent > 1 else 1.0
        return half * half * (base if exponent % 2 else 1.0)
    size, parity = exp(exponent * log(absolute(base))), absolute(_fraction(exponent * 0.5))
    sign = below(0.0, absolute(_fraction(exponent)), math.nan, 1 - 4 * parity)
    definition = where(equal(exponent, 0.0), 1.0, below(base, 0.0, size * sign, size))
    return _node("power", base, exponent, definition=definition)


#: From a node's gradient g, the node y and its arguments, to the gradient of each argument.
_BACKWARD: dict[str, Callable[..., tuple[Expression, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "mul": lambda g, y, a, b: (g * b, g * a),
    "reciprocal": lambda g, y, x: (-g * y * y,),
    "below": lambda g, y, a, b, *_: (0.0, 0.0, below(a, b, g, 0.0), below(a, b, 0.0, g)),
    "up_to": lambda g, y, a, b, *_: (0.0, 0.0, up_to(a, b, g, 0.0), up_to(a, b, 0.0, g)),
    "at_least": lambda g, y, x, bound: (below(bound, x, g, 0.0), below(bound, x, 0.0, g)),
    "at_most": lambda g, y, x, bound: (below(x, bound, g, 0.0), below(x, bound, 0.0, g)),
    "abs": lambda g, y, x: (below(x, 0.0, -g, below(0.0, x, g, 0.0)),),
    "sqrt": lambda g, y, x: (0.5 * g * reciprocal(y),),
    "log2": lambda g, y, x: (g * reciprocal(x) * (1 / LN2),),
    "exp2": lambda g, y, x: (g * y * LN2,),
    "decay": lambda g, y, x: (g * y * LN2,),
    "sigmoid": lambda g, y, x: (g * y * (1 - y),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "sin": lambda g, y, x: (g * cos(x),),
    "cos": lambda g, y, x: (-g * sin(x),),
    "power": lambda g, y, a, b: (
        where(equal(b, 0.0), 0.0, g * b * power(a, b - 1)),
        where(equal(a, 0.0), 0.0, g * y * log(a)),
    ),
}


def _operands(node: Node) -> tuple[Expression, ...]:
    return node.arguments if node.definition is None else (node.definition,)


def in_order(
    targets: Iterable[Expression],
    known: Container[Node] = (),
    inputs: Callable[[Node], tuple[Expression, ...]] = _operands,
) -> list[Node]:
    """The nodes that `targets` need beyond the `known` ones, each after its inputs."""
    done: dict[Node, None] = {}
    stack = [(target, False) for target in targets][::-1]
    while stack:  # a recurrence may be deeper than Python's stack
        node, is_ready = stack.pop()
        if isinstance(node, Node) and node not in done and node not in known:
            if is_ready:
                done[node] = None
            else:
                stack += [(node, True), *((part, False) for part in reversed(inputs(node)))]
    return list(done)


def gradients(terms: Mapping[int, Expression]) -> dict[Expression, Expression]:
    """The gradient of Σ seed(m) · terms[m] in each node that has one, such as `X` and the entries."""
    totals: dict[Expression, Expression] = {}
    for index, term in terms.items():
        totals[term] = totals.get(term, 0.0) + seed(index)
    for node in reversed(in_order(terms.values(), inputs=lambda node: node.arguments)):
        if node.kind in _BACKWARD and totals.get(node, 0.0) != 0:
            parts = _BACKWARD[node.kind](totals[node], node, *node.arguments)
            for argument, part in zip(node.arguments, parts, strict=True):
                if isinstance(argument, Node):
                    totals[argument] = totals.get(argument, 0.0) + part
    return totals


class Evaluation:
    """Computes expressions on a device, each node once.

    `primitives` has a function for each primitive, one for 'number', and for 'x', 'entry' and 'seed' one
    that takes the index.
    """

    def __init__(self, primitives: Mapping[str, Callable[..., Any]]) -> None:
        self.primitives = primitives
        self.known: dict[Node, Any] = {}

    def __call__(self, target: Expression) -> Any:
        if not isinstance(target, Node):
            return self.primitives["number"](float(target))
        if target not in self.known:
            for node in in_order([target], self.known):
                operands = [self(operand) for operand in _operands(node)] or [node.index]
                is_primitive = node.definition is None
                self.known[node] = self.primitives[node.kind](*operands) if is_primitive else operands[0]
        return self.known[target]
