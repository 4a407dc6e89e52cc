"""The CPU kernel of the KAN convolution.

Maps are (B, H, W, C) in memory. An item of work is a band of rows, in one vector of channels. The rows under the
filter wait in a ring, with zeros at their ends: expanded ones going forward, and the gradient's going back.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ..dispatch import channels_last
from ..expressions import Evaluation, Expression, Node, X, gradients
from ..formula import Formula
from .llvm_writer import Floats, Kernel, Value, Variable, Writer
from .maps import Vectors, share_count, sum_of_shares, vectors_for
from .vector_math import PRIMITIVES

BAND = 16
RUN = 8  # neighbouring outputs, which share their loads
ACCUMULATORS = 12

#: Of x and of the result; going back, also of the gradient.
Dtypes = tuple[torch.dtype, ...]


class _ConvWriter(Writer):
    """The weight is (terms, taps, C), and the table (columns, C). A line is one term of one row."""

    def __init__(self, terms: tuple[Expression, ...], size: int, vectors: Vectors, dtypes: Dtypes) -> None:
        super().__init__(*vectors)
        self.terms, self.size, self.reach = terms, size, size // 2
        sizes = [self.next_index() for _ in range(6)]
        self.images, self.height, self.width, self.channels, self.line, self.scratch_size = sizes
        self.scratch, self.table, self.weight = (self.next_floats() for _ in range(3))
        self.scratch.padded = True
        self.x, self.result = map(self.next_floats, dtypes[:2])
        self.grad_dtype = dtypes[-1]

    def each_band(self) -> Iterator[tuple[Value, Value, Value, Value, Value]]:
        """The share, the channel, the offset of that channel of the image, and the band's first and end rows."""
        bands, vectors = (self.height + (BAND - 1)) // BAND, (self.channels + (self.lanes - 1)) // self.lanes
        with self.flushing_denormals(), self.each_item(self.images * bands * vectors) as (share, item):
            channel, top = item % vectors * self.lanes, item // vectors % bands * BAND
            image = item // (vectors * bands) * self.height * self.width * self.channels
            for _ in self.vector_at(channel, self.channels):
                yield share, channel, image + channel, top, (top + BAND).at_most(self.height)

    def at(self, y: Value, x: Value) -> Value:
        return (y * self.width + x) * self.channels

    def evaluation(self, channel: Value, x: Value, **more: object) -> Evaluation:
        def entry(column: int) -> Value:
            return self.table[self.channels * column + channel]

        return Evaluation({**PRIMITIVES, "number": self.number, "x": lambda _: x, "entry": entry, **more})  # type: ignore[dict-item]

    @contextmanager
    def rows_near(self, y: Value) -> Iterator[Value]:
        with self.loop(
            (y + (self.reach + 1)).at_most(self.height), start=(y - self.reach).at_least(0)
        ) as row:
            yield row

    def taps(self, term: Value | int, row: Value) -> list[Value]:
        """The offsets of one row of a term's filter."""
        return [((row + term * self.size) * self.size + tap) * self.channels for tap in range(self.size)]

    def correlate(self, totals: Sequence[Variable], line: Floats, weights: Sequence[Value]) -> None:
        for column in range(RUN + self.size - 1):
            value = line[column * self.lanes]
            for tap, weight in enumerate(weights):
                if 0 <= column - tap < RUN:
                    totals[column - tap].add(weight * value)

    def write_forward(self) -> None:
        bias, count, lanes = self.next_floats(), len(self.terms), self.lanes
        for share, channel, start, top, bottom in self.each_band():
            ring = self.scratch + share * self.scratch_size
            with self.loop(bottom + self.reach, start=(top - self.reach).at_least(0)) as newest:
                with self.when(newest < self.height), self.loop(self.width) as x:
                    compute = self.evaluation(channel, self.x[start + self.at(newest, x)])
                    values = ring + (newest % self.size * count * self.line + (x + self.reach) * lanes)
                    for index, node in enumerate(self.terms):
                        values[self.line * index] = compute(node)
                y = newest - self.reach
                with self.when(y > top - 1), self.loop(self.width, RUN) as x:
                    totals = [Variable(bias[channel]) for _ in range(RUN)]
                    with self.rows_near(y) as row, self.loop(count) as term:
                        weights = [
                            self.weight[tap + channel] for tap in self.taps(term, row - y + self.reach)
                        ]
                        line = ring + ((row % self.size * count + term) * self.line + x * lanes)
                        self.correlate(totals, line, weights)
                    for step, total in enumerate(totals):
                        with self.when(x + step < self.width):
                            self.result[start + self.at(y, x + step)] = total.get()

    def write_backward(self, trained: tuple[Node, ...]) -> None:
        """Each share sums the gradients of the weight, the table and the bias, in its own part of `sums`."""
        grad, sums, sums_size = self.next_floats(self.grad_dtype), self.next_floats(), self.next_index()
        for share, channel, start, top, bottom in self.each_band():
            ring, d_weight = self.scratch + share * self.scratch_size, sums + (share * sums_size + channel)
            lines, d_table = (
                ring + self.line * self.size,
                d_weight + self.channels * len(self.terms) * self.size**2,
            )
            d_bias = Variable(self.zeros())
            with self.loop(bottom + self.reach, start=(top - self.reach).at_least(0)) as newest:
                with self.when(newest < self.height), self.loop(self.width) as x:
                    place = newest % self.size * self.line + (x + self.reach) * self.lanes
                    ring[place] = value = grad[start + self.at(newest, x)]
                    with self.when((newest > top - 1) & (newest < bottom)):
                        d_bias.add(value)
                y = newest - self.reach
                with self.when(y > top - 1):
                    self.write_seeds(y, channel, ring, lines)
                    self.differentiate(channel, start + self.at(y, self.index(0)), lines, d_table, trained)
                    self.sum_weight_gradient(y, ring, lines, d_weight)
            d_weight[sums_size - self.channels] += d_bias.get()

    def write_seeds(self, y: Value, channel: Value, ring: Floats, lines: Floats) -> None:
        """The gradient of each term along row y: the output's, through the mirrored filter."""
        with self.loop(len(self.terms)) as term, self.loop(self.width, RUN) as x:
            totals = [Variable(self.zeros()) for _ in range(RUN)]
            with self.rows_near(y) as row:
                weights = [self.weight[tap + channel] for tap in self.taps(term, y - row + self.reach)]
                self.correlate(totals, ring + (row % self.size * self.line + x * self.lanes), weights[::-1])
            for step, total in enumerate(totals):
                lines[term * self.line + (x + step) * self.lanes] = total.get()

    def differentiate(
        self, channel: Value, start: Value, lines: Floats, d_table: Floats, trained: tuple[Node, ...]
    ) -> None:
        """Carry the seeds in `lines` to the input and the table, and leave the terms' values in their place."""
        totals = gradients(dict(enumerate(self.terms)))
        sums = {entry: Variable(self.zeros()) for entry in trained if entry in totals}
        with self.loop(self.width) as x:
            at, values = start + x * self.channels, lines + x * self.lanes
            compute = self.evaluation(channel, self.x[at], seed=lambda index: values[self.line * index])
            self.result[at] = compute(totals.get(X, 0.0))
            for entry, total in sums.items():
                total.add(compute(totals[entry]))
            for index, term in enumerate(self.terms):
                values[self.line * index] = compute(term)
        for entry, total in sums.items():
            d_table[self.channels * entry.index] += total.get()

    def sum_weight_gradient(self, y: Value, ring: Floats, lines: Floats, d_weight: Floats) -> None:
        together = max(1, ACCUMULATORS // self.size)
        with self.rows_near(y) as row:
            grads = ring + row % self.size * self.line
            for first in range(0, len(self.terms), together):
                terms = range(first, min(first + together, len(self.terms)))
                totals = {term: [Variable(self.zeros()) for _ in range(self.size)] for term in terms}
                with self.loop(self.width) as x:
                    near = [grads[(x + column) * self.lanes] for column in reversed(range(self.size))]
                    for term in terms:
                        value = lines[self.line * term + x * self.lanes]
                        for total, grad in zip(totals[term], near, strict=True):
                            total.add(value * grad)
                for term in terms:
                    for tap, total in zip(self.taps(term, y - row + self.reach), totals[term], strict=True):
                        d_weight[tap] += total.get()


@functools.cache
def _kernel(
    formula: Formula, terms: int, size: int, vectors: Vectors, dtypes: Dtypes, backward: bool
) -> Kernel:
    writer = _ConvWriter(formula.terms[:terms], size, vectors, dtypes)
    if backward:
        writer.write_backward(formula.trained)
    else:
        writer.write_forward()
    return writer.compile()


def _run(
    formula: Formula, x: Tensor, table: Tensor, weight: Tensor, dtypes: Dtypes, *own: Tensor | int
) -> Tensor:
    (images, channels, height, width), (_, terms, size, _) = x.shape, weight.shape
    vectors, backward = vectors_for(channels), len(dtypes) == 3
    line = (width + -width % RUN + size - 1) * vectors[0]
    scratch = weight.new_zeros(share_count(x), line * (size + terms if backward else size * terms))
    result = torch.empty_like(x, dtype=dtypes[1], memory_format=torch.channels_last)
    tensors = (
        scratch,
        table.t().contiguous(),
        weight.permute(1, 2, 3, 0).contiguous(),
        channels_last(x),
        result,
    )
    sizes = images, height, width, channels, line, scratch.shape[1]
    _kernel(formula, terms, size, vectors, dtypes, backward).run(scratch.shape[0], [*sizes, *tensors, *own])
    return result


def forward(
    formula: Formula, x: Tensor, table: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype
) -> Tensor:
    return _run(formula, x, table, weight, (x.dtype, dtype), bias.contiguous())


def backward(formula: Formula, x: Tensor, table: Tensor, weight: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    """The gradients of x, the table, the weight and the bias."""
    channels = weight.shape[0]
    counts = [weight.numel() // channels, formula.columns, 1]
    sums = weight.new_zeros(share_count(x), sum(counts), channels)
    d_x = _run(
        formula,
        x,
        table,
        weight,
        (x.dtype, x.dtype, grad.dtype),
        channels_last(grad),
        sums,
        sum(counts) * channels,
    )
    d_weight, d_table, d_bias = sum_of_shares(sums).t().split_with_sizes(counts, 1)
    return d_x, d_table, d_weight.view(weight.shape), d_bias.view(-1)
