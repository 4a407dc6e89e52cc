"""Writes a formula's terms as Triton functions, which a kernel takes as constants."""

import functools
import hashlib
import linecache
from collections.abc import Callable
from typing import Any, NamedTuple

import triton
import triton.language as tl

from ..expressions import Evaluation, Expression, Node, X, gradients, in_order, seed

_NUMBER = "tl.full((), float('{}'), tl.float32)"
_TEMPLATES = {
    "reciprocal": "1.0 / {}",
    "below": "tl.where({} < {}, {}, {})",
    "up_to": "tl.where({} <= {}, {}, {})",
    "round": "tl.floor({} + 0.5)",
    "sqrt": "tl.sqrt({})",
    "log2": "tl.log2({})",
    "exp2": "tl.exp2({})",
    "decay": "tl.exp2({})",
}


class Terms(NamedTuple):
    """A formula for Triton.

    A function takes a block `x`, the term's `entries` as a tuple, the gradient `seed` that reaches the term,
    and a running `dx`. It returns the value, `dx` plus its share, and the gradients of the first `width`
    entries. The compiler drops what goes unused, and computes once what terms have in common.

    Attributes:
        functions: one for all the terms that differ only in their entries.
        kinds: for each term, the index of its function.
        columns: for each term, the `reads` columns of its entries, trained ones first, filled up with −1.
    """

    functions: tuple[Any, ...]
    kinds: tuple[int, ...]
    columns: tuple[tuple[int, ...], ...]
    reads: int
    width: int


def _body(targets: list[Expression], columns: list[int]) -> str:
    lines: list[str] = []
    factors: dict[str, tuple[str, str]] = {}

    def write(template: str, *operands: object) -> str:
        lines.append(f"v{len(lines)} = {template.format(*operands)}")
        return f"v{len(lines) - 1}"

    def multiply(a: str, b: str) -> str:
        product = write("{} * {}", a, b)
        negates = a == _NUMBER.format(-1.0) and b in factors  # a multiply-add takes a sign for free
        factors[product] = (f"{a} * {factors[b][0]}", factors[b][1]) if negates else (a, b)
        return product

    def add(a: str, b: str) -> str:
        """Multiply-adds are fused here and not by the compiler, so that every launch setting rounds alike."""
        a, b = (b, a) if b in factors else (a, b)
        return write("tl.fma({}, {}, {})", *factors[a], b) if a in factors else write("{} + {}", a, b)

    primitives: dict[str, Callable[..., str]] = {
        **{kind: functools.partial(write, template) for kind, template in _TEMPLATES.items()},
        "number": _NUMBER.format,
        "add": add,
        "mul": multiply,
        "x": lambda _: "x",
        "seed": lambda index: "dx" if index else "seed",
        "entry": lambda column: f"entries[{columns.index(column)}]",
    }
    results = [f"tl.broadcast_to({name}, x.shape)" for name in map(Evaluation(primitives), targets)]
    return "".join(f"    {line}\n" for line in [*lines, f"return {', '.join(results)}"])


def _function(body: str) -> Any:
    name = f"term_{hashlib.sha256(body.encode()).hexdigest()[:16]}"
    source, file = f"def {name}(x, entries, seed, dx):\n{body}", f"<{name}>"
    linecache.cache[file] = (
        len(source),
        None,
        source.splitlines(keepends=True),
        file,
    )  # Triton reads the source
    scope = {"tl": tl, "__name__": __name__}
    exec(compile(source, file, "exec"), scope)
    return triton.jit(scope[name])


@functools.cache
def write_terms(terms: tuple[Expression, ...], trained: tuple[Node, ...]) -> Terms:
    used = [[node for node in in_order([term]) if node.kind == "entry"] for term in terms]
    reads, width = max(map(len, used)), max(len(set(own) & set(trained)) for own in used)
    bodies, columns = [], []
    for term, own in zip(terms, used, strict=True):
        own.sort(key=lambda entry: entry not in trained)
        totals, indices = gradients({0: term}), [entry.index for entry in own]
        slopes = [totals.get(entry, 0.0) for entry in own if entry in trained] + [0.0] * width
        bodies.append(_body([term, totals.get(X, 0.0) + seed(1), *slopes[:width]], indices))
        columns.append((*indices, *[-1] * (reads - len(own))))
    distinct = list(dict.fromkeys(bodies))
    return Terms(
        tuple(map(_function, distinct)), tuple(map(distinct.index, bodies)), tuple(columns), reads, width
    )
