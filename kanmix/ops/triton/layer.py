"""A KAN layer as its kernels see it: the facts that they are compiled for, and its terms."""
# mypy: disable-error-code="no-untyped-def, assignment, var-annotated"

import functools
from typing import Any

import triton
import triton.language as tl


class Layer:
    """What the kernels are specialised for, as attributes. Triton tells one from another by its text."""

    def __init__(self, **facts: Any) -> None:
        self.text = repr(facts)
        vars(self).update({name: tl.constexpr(v) if isinstance(v, int) else v for name, v in facts.items()})

    def __repr__(self) -> str:
        return self.text


layer_with = functools.cache(Layer)


@triton.jit
def columns_of(TERM: tl.constexpr, L: tl.constexpr):
    """As values: Triton 3.6 cannot pass on a tuple of plain numbers."""
    columns = ()
    for k in tl.static_range(L.reads):
        columns += (tl.full((), L.columns[TERM][k], tl.int32),)
    return columns


@triton.jit
def entries_of(table, columns, features, L: tl.constexpr):
    row, entries = table + tl.minimum(features, L.features - 1) * L.table_width, ()
    for k in tl.static_range(L.reads):
        entries += (tl.load(row + tl.maximum(columns[k], 0)),)
    return entries


@triton.jit
def evaluate_term(TERM: tl.constexpr, x, table, features, seed, dx, L: tl.constexpr):
    """What `Terms` describes: the value, the new dx, and the gradients of the trained entries."""
    return L.functions[L.kinds[TERM]](x, entries_of(table, columns_of(TERM, L), features, L), seed, dx)


@triton.jit
def store_table_sums(sums, totals, term, columns, features, L: tl.constexpr):
    """`sums` is (terms, columns, features)."""
    for k in tl.static_range(L.width):
        at = (term * L.table_width + columns[k]) * L.features + features
        tl.store(sums + at, totals[k], (features < L.features) & (columns[k] >= 0))
