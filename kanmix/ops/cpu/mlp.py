"""CPU kernels for a block's MLP: matrix products that end in GELU, its slope, or the residual connection.

They take a run of positions at a time, so that the hidden layer stays in the cache and no large temporary has
to be paged in. Maps are (B, H, W, C) in memory, and the weights contiguous. Runs are passed as addresses, since
slicing a tensor takes longer than a small product.
"""

import functools
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from ..expressions import polynomial
from .llvm_writer import Kernel, Value, Variable, Writer
from .maps import Vectors, share_count, vectors_for
from .matmul import Product, multiply, new_scratch

TILE_VALUES, TILE_ROWS = 1 << 21, 1 << 12  # at most, of the hidden layer, for each thread
_NORMAL_END = 6.0  # past it, the normal distribution's tail is under 1e-9


def _bell(function: Callable[[float], float], distance: Value) -> Value:
    """A function that falls like a Gaussian, from a polynomial for its eighth root: no exponential is needed."""
    distances = np.linspace(0, _NORMAL_END, 601)
    values = np.vectorize(function)(distances)
    weights = values ** (7 / 8) * (1 + distances) + 1e-5  # how far an error in the root moves GELU
    total = polynomial(
        np.polynomial.polynomial.polyfit(distances, values ** (1 / 8), 8, w=weights).tolist(), distance
    )
    for _ in range(3):
        total *= total
    return total


def _gelu(x: Value) -> tuple[Value, Value]:
    """The value and the slope. The optimiser drops the code of one that goes unused."""
    distance = x.at_least(-x).at_most(_NORMAL_END)
    tail = _bell(lambda distance: NormalDist().cdf(-distance), distance)
    slope = tail - distance * _bell(NormalDist().pdf, distance)
    return x.at_least(0) - distance * tail, slope.replace_where(x > 0, 1 - slope)


class _Widen(Product):
    """Leaves the hidden layer in `out`. Its GELU goes to `active` if that is given, which may be `out`."""

    right_transposed = True

    def __init__(self, lanes: int, vectors: int) -> None:
        super().__init__(lanes, vectors)
        self.bias, self.active = self.next_floats(), self.next_floats()
        self.finish_touches = [self.active]

    def finish(self, row: Value, column: Value) -> None:
        at = row * self.n + column
        self.out[at] = hidden = self.out[at] + self.bias[column]
        with self.when(self.active.is_given()):
            self.active[at] = _gelu(hidden)[0]


class _Narrow(Product):
    """x + scale · (the product + bias). Each run of `positions` rows has its own scale."""

    right_transposed = True

    def __init__(self, lanes: int, vectors: int) -> None:
        super().__init__(lanes, vectors)
        self.bias, self.x, self.scales = (self.next_floats() for _ in range(3))
        self.first_row, self.positions = self.next_index(), self.next_index()
        self.finish_touches = [self.x]

    def finish(self, row: Value, column: Value) -> None:
        at, scale = row * self.n + column, self.scales + (self.first_row + row) // self.positions * self.n
        self.out[at] = self.x[at] + scale[column] * (self.out[at] + self.bias[column])


class _BackThroughGelu(Product):
    """The gradient of the hidden layer, through the layer scale. On the way: GELU's output again."""

    def __init__(self, lanes: int, vectors: int) -> None:
        super().__init__(lanes, vectors)
        self.hidden, self.active, self.scale = (self.next_floats() for _ in range(3))
        self.finish_touches = [self.hidden, self.active]

    def packing(self, vector: Value, k: Value) -> Value:
        return vector * self.scale.splat(k)

    def finish(self, row: Value, column: Value) -> None:
        at = row * self.n + column
        self.active[at], slope = _gelu(self.hidden[at])
        self.out[at] *= slope


class _OverRows(Product):
    """The gradient of a weight. On the way, it adds that of the bias to `sums`."""

    left_transposed = True

    def __init__(self, lanes: int, vectors: int) -> None:
        super().__init__(lanes, vectors)
        self.sums = self.next_floats()

    def copied(self, sums: Value, row: Value, first_column: Value) -> None:
        with self.when(first_column < 1):
            self.sums[row] += sums


@functools.cache
def _scaling_kernel(vectors: Vectors) -> Kernel:
    """The gradients of w2 and b2 lack the scale at first. So its own follows from them, and no branch is kept."""
    writer = Writer(*vectors)
    channels, features = writer.next_index(), writer.next_index()
    w2, b2, scale, d_w2, d_b2, d_scale = (writer.next_floats() for _ in range(6))
    with writer.each_item(channels) as (_, channel):
        total = Variable(writer.zeros())
        for feature in writer.each_vector(features):
            at = channel * features + feature
            total.add(d_w2[at] * w2[at])
            d_w2[at] *= scale.splat(channel)
        by_weights = writer.sum_of_lanes(total.get())
        with writer.with_lanes(1):
            d_scale[channel] = by_weights.shuffle(by_weights, [0]) + d_b2[channel] * b2[channel]
            d_b2[channel] *= scale[channel]
    return writer.compile()


@functools.cache
def _gelu_kernel(vectors: Vectors, dtype: torch.dtype, backward: bool) -> Kernel:
    writer = Writer(*vectors)
    rows, features = writer.next_index(), writer.next_index()
    hidden, active, grad = (writer.next_floats(dtype) for _ in range(3))
    with writer.each_item(rows) as (_, row):
        for feature in writer.each_vector(features):
            at = row * features + feature
            active[at], slope = _gelu(hidden[at])
            if backward:
                grad[at] *= slope
    return writer.compile()


def gelu(hidden: Tensor, out: Tensor, grad: Tensor | None = None) -> Tensor:
    """Between PyTorch's own products. `out` may be `hidden`. The gradient of `out` becomes that of `hidden`."""
    kernel = _gelu_kernel(vectors_for(hidden.shape[1], 2), hidden.dtype, grad is not None)
    kernel.run(share_count(hidden), [*hidden.shape, hidden, out, grad])
    return out


def _runs(rows: int, features: int) -> tuple[int, list[tuple[int, int]]]:
    """The most rows of a run, and each one's first row and length."""
    limit = max(1, min(TILE_ROWS, TILE_VALUES // features)) * torch.get_num_threads()
    most = math.ceil(rows / math.ceil(rows / limit))
    return most, [(first, min(most, rows - first)) for first in range(0, rows, most)]


def _from_row(matrix: Tensor, row: int) -> int:
    return matrix.data_ptr() + 4 * row * matrix.shape[1]


def forward(
    x: Tensor, normed: Tensor, layers: Sequence[Tensor], scales: Tensor, hidden: Tensor | None
) -> Tensor:
    """`scales` has a row for each image, or one for all. `hidden`, if given, is filled for `backward`."""
    (w1, b1, w2, b2), out, scratch = layers, torch.empty_like(x), new_scratch(x)
    features, channels = w1.shape[:2]
    most, runs = _runs(x.numel() // channels, features)
    active, positions = x.new_empty(most, features), x.numel() // scales.numel()
    for first, rows in runs:
        inputs, onto, result = (_from_row(each, first) for each in (normed, x, out))
        before = active if hidden is None else _from_row(hidden, first)
        multiply(_Widen, (rows, features, channels), scratch, inputs, w1, before, b1, active)
        multiply(
            _Narrow,
            (rows, channels, features),
            scratch,
            active,
            w2,
            result,
            b2,
            onto,
            scales,
            first,
            positions,
        )
    return out


def backward(
    grad: Tensor, normed: Tensor, layers: Sequence[Tensor], scale: Tensor, hidden: Tensor | None, trains: bool
) -> list[Tensor]:
    """The gradients of `normed` and, if they train, of w1, b1, w2, b2 and the (C,) scale."""
    (w1, b1, w2, b2), d_normed, scratch = layers, torch.empty_like(grad), new_scratch(grad)
    features, channels = w1.shape[:2]
    most, runs = _runs(grad.numel() // channels, features)
    active, d_hidden = grad.new_empty(most, features), grad.new_empty(most, features)
    d_w1, d_b1, d_w2, d_b2 = (
        torch.empty_like(w1),
        torch.zeros_like(b1),
        torch.empty_like(w2),
        torch.zeros_like(b2),
    )
    for first, rows in runs:
        inputs, d_out, d_inputs = (_from_row(each, first) for each in (normed, grad, d_normed))
        before = active if hidden is None else _from_row(hidden, first)
        if hidden is None:
            multiply(_Widen, (rows, features, channels), scratch, inputs, w1, before, b1, None)
        multiply(
            _BackThroughGelu, (rows, features, channels), scratch, d_out, w2, d_hidden, before, active, scale
        )
        multiply(Product, (rows, channels, features), scratch, d_hidden, w1, d_inputs)
        if trains:
            multiply(
                _OverRows, (features, channels, rows), scratch, d_hidden, inputs, d_w1, d_b1, adds=first > 0
            )
            multiply(
                _OverRows, (channels, features, rows), scratch, d_out, active, d_w2, d_b2, adds=first > 0
            )
    if not trains:
        return [d_normed]
    d_scale = torch.empty_like(scale)
    arguments = channels, features, w2, b2, scale, d_w2, d_b2, d_scale
    _scaling_kernel(vectors_for(features, 4)).run(share_count(w2), arguments)
    return [d_normed, d_w1, d_b1, d_w2, d_b2, d_scale]
