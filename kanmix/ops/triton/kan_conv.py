"""Triton kernels for a depthwise convolution whose taps are curves. The expansion stays in registers.

`weight` is (taps, terms, channels), and `L.size` is the side of the filter.
"""
# mypy: disable-error-code="no-untyped-def, assignment, var-annotated"

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..dispatch import channels_last
from ..formula import Formula
from .layer import Layer, columns_of, evaluate_term, layer_with, store_table_sums
from .maps import (
    divide,
    map_kernel,
    own_part,
    own_piece,
    read,
    shifted,
    store_sum,
    tile,
    write,
)
from .terms import write_terms


@triton.jit
def _under_tap(tap, SIGN: tl.constexpr, at, inside, start, across, channels, positions, L: tl.constexpr):
    """The tile that a tap reads; or, with a `SIGN` of −1, the one that it adds to."""
    row, reach = tap // L.size, L.size // 2
    down, right = SIGN * (row - reach), SIGN * (tap - row * L.size - reach)
    return shifted(at, inside, start, down, right, across, channels, positions)


@triton.jit
def _weights(weight, tap, term, columns, channels, L: tl.constexpr):
    return read(weight + (tap * L.terms + term) * channels + columns, columns < channels)


@triton.jit
def _repeated(value, COUNT: tl.constexpr):
    """`(value,) * COUNT`, which Triton 3.6's interpreter cannot assign."""
    values = ()
    for _ in tl.static_range(COUNT):
        values += (value,)
    return values


@map_kernel
def _convolve(
    x,
    table,
    weight,
    bias,
    out,
    across,
    channels,
    positions,
    span,
    pieces,
    L: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        total = tl.broadcast_to(read(bias + columns, columns < channels), (ROWS, WIDTH))
        for tap in range(L.size * L.size):
            near, in_map = _under_tap(tap, 1, at, inside, start, across, channels, positions, L)
            values, added = read(x + near, in_map), total
            for term in tl.static_range(L.terms):
                value = evaluate_term(term, values, table, columns, values, values, L)[0]
                added = tl.fma(value, _weights(weight, tap, term, columns, channels, L), added)
            total = tl.where(in_map, added, total)
        write(out + at, total, inside)


@map_kernel
def _input_gradient(
    x,
    grad,
    table,
    weight,
    d_x,
    table_sums,
    across,
    channels,
    positions,
    span,
    pieces,
    L: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    """Also the sums for the table."""
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    zeros = tl.zeros((ROWS, WIDTH), tl.float32)
    d_table = _repeated(tl.zeros((1, WIDTH), tl.float32), L.terms * L.width)
    for start in range(first, stop, ROWS):
        at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
        seeds = _repeated(zeros, L.terms)
        for tap in range(L.size * L.size):
            near, in_map = _under_tap(tap, -1, at, inside, start, across, channels, positions, L)
            grads, added = read(grad + near, in_map), ()
            for term in tl.static_range(L.terms):
                added += (tl.fma(grads, _weights(weight, tap, term, columns, channels, L), seeds[term]),)
            seeds = added
        values, total, new_table = read(x + at, inside), zeros, ()
        for term in tl.static_range(L.terms):
            results = evaluate_term(term, values, table, columns, seeds[term], total, L)
            total = results[1]
            for k in tl.static_range(L.width):
                part = tl.sum(tl.where(inside, results[2 + k], 0.0), 0, keep_dims=True)
                new_table += (d_table[term * L.width + k] + part,)
        d_table = new_table
        write(d_x + at, total, inside)
    table_sums += own_piece(channels, WIDTH) * (L.terms * L.table_width * L.features)
    for term in tl.static_range(L.terms):
        totals = ()
        for k in tl.static_range(L.width):
            totals += (d_table[term * L.width + k],)
        store_table_sums(table_sums, totals, term, columns_of(term, L), columns, L)


@map_kernel
def _sum_for_weights(
    x,
    grad,
    table,
    sums,
    across,
    channels,
    positions,
    span,
    pieces,
    L: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
):
    image, columns, first, stop = own_part(channels, positions, span, pieces, WIDTH)
    for tap in range(L.size * L.size):
        totals = _repeated(tl.zeros((ROWS, WIDTH), tl.float32), L.terms)
        for start in range(first, stop, ROWS):
            at, inside = tile(image, columns, start, stop, channels, positions, ROWS)
            near, in_map = _under_tap(tap, 1, at, inside, start, across, channels, positions, L)
            values, grads, added = read(x + near, in_map), read(grad + at, inside), ()
            for term in tl.static_range(L.terms):
                value = evaluate_term(term, values, table, columns, values, values, L)[0]
                added += (tl.where(in_map, tl.fma(value, grads, totals[term]), totals[term]),)
            totals = added
        for term in tl.static_range(L.terms):
            store_sum(sums, tap * L.terms + term, L.size * L.size * L.terms, totals[term], columns, channels)


def _layer(formula: Formula, weight: Tensor) -> Layer:
    channels, terms, size, _ = weight.shape
    functions = write_terms(tuple(formula.terms[:terms]), formula.trained)
    return layer_with(
        **functions._asdict(), features=channels, terms=terms, size=size, table_width=formula.columns
    )


def _by_tap(weight: Tensor) -> Tensor:
    return weight.permute(2, 3, 1, 0).contiguous()


def forward(
    formula: Formula, x: Tensor, table: Tensor, weight: Tensor, bias: Tensor, dtype: torch.dtype
) -> Tensor:
    x = channels_last(x)
    out = torch.empty_like(x, dtype=dtype)
    tensors = x, table.contiguous(), _by_tap(weight), bias.contiguous(), out
    divide(x.shape).run(_convolve, *tensors, x.shape[3], L=_layer(formula, weight))
    return out


def backward(formula: Formula, x: Tensor, table: Tensor, weight: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    """The gradients of the map, the table, the weight and the bias."""
    division, layer, (channels, terms, size, _) = divide(x.shape), _layer(formula, weight), weight.shape
    shared = channels_last(x), channels_last(grad), table.contiguous()
    d_x, sums = torch.empty_like(shared[0]), division.new_sums(x, size * size * terms)
    table_sums = table.new_zeros(division.images * division.pieces * terms, formula.columns, channels)
    division.run(_input_gradient, *shared, _by_tap(weight), d_x, table_sums, x.shape[3], L=layer)
    division.run(_sum_for_weights, *shared, sums, x.shape[3], L=layer)
    d_weight = sums.sum((0, 1)).view(size, size, terms, channels).permute(3, 2, 0, 1)
    return d_x, table_sums.sum(0).t(), d_weight, grad.sum((0, 2, 3), dtype=torch.float32)
