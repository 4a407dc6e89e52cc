"""A matrix product that can finish each row of its result while that is still in the cache."""

import functools
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .llvm_writer import Argument, Floats, Kernel, Value, Variable, Writer, transposed
from .maps import vectors_for

ACCUMULATORS, MOST_ROWS = 12, 6  # of a tile of the result, whose sums stay in registers
BAND = 48  # rows of the left matrix: whole tiles, and whole vectors
DEPTH, WIDTH = 128, 512  # of a block of the right matrix, which stays in the second-level cache
_PRODUCTS_FOR_A_THREAD = 1 << 20


class Product(Writer):
    """out (+)= left · right, of (m, k) and (k, n). A subclass may add arguments, and `finish`.

    Each matrix is contiguous, or stored transposed. The rows of `out`, and of a stored transpose, are whole vectors.
    """

    left_transposed = right_transposed = False

    def __init__(self, lanes: int, vectors: int) -> None:
        """A tile is `vectors` wide."""
        super().__init__(lanes)
        self.panel, self.rows = vectors * lanes, min(MOST_ROWS, ACCUMULATORS // vectors)
        self.m, self.n, self.k, self.column_parts, self.adds = (self.next_index() for _ in range(5))
        self.scratch, self.left, self.right, self.out = (self.next_floats() for _ in range(4))
        self.finish_touches: list[Floats] = []  # other (m, n) matrices, to fetch ahead

    def finish(self, row: Value, column: Value) -> None:
        """Called once for each vector of `out`, when its sums are complete."""

    def packing(self, vector: Value, k: Value) -> Value:
        """What to multiply by in place of a vector from row `k` of a right matrix that is not transposed."""
        return vector

    def copied(self, sums: Value, row: Value, first_column: Value) -> None:
        """Called with sums along a transposed left matrix's rows, for each block of the right one."""

    def _pack_right(self, block: Floats, k0: Value, depth: Value, n0: Value, n1: Value) -> None:
        """Copy a block, as panels that are one tile wide."""
        if self.right_transposed:
            with self.loop(n1, self.lanes, n0) as column, self.loop(depth, self.lanes) as k:
                square = [self.right[(column + lane) * self.k + k0 + k] for lane in range(self.lanes)]
                for lane in range(self.lanes):  # the rows are too short for the processor to guess the next
                    self.right.prefetch((column + (lane + 2 * self.lanes)) * self.k + k0 + k)
                within = (column - n0) % self.panel
                for lane, vector in enumerate(transposed(square)):
                    block[(column - n0 - within) * depth + (k + lane) * self.panel + within] = vector
        else:
            with self.loop(depth) as k, self.loop(n1, self.panel, n0) as column:
                for step in range(0, self.panel, self.lanes):
                    at = (column - n0) * depth + k * self.panel + step
                    self.right.prefetch((k0 + k + 4) * self.n + column + step)
                    block[at] = self.packing(self.right[(k0 + k) * self.n + column + step], k0 + k)

    def _band_vectors(self, m0: Value, m1: Value) -> Iterator[tuple[int, Value]]:
        for index, step in enumerate(range(0, BAND, self.lanes)):
            with self.when(m0 + step < m1):
                yield index, m0 + step

    def _multiply_band(
        self, block: Floats, m0: Value, m1: Value, k0: Value, depth: Value, n0: Value, n1: Value
    ) -> None:
        """Add the product of some rows of the left matrix and a packed block."""
        copy, is_last = block + DEPTH * WIDTH, k0 + DEPTH + 1 > self.k
        if self.left_transposed:
            sums = [Variable(self.zeros()) for _ in range(0, BAND, self.lanes)]
            with self.loop(depth) as k:
                for index, row in self._band_vectors(m0, m1):
                    copy[k * BAND + row - m0] = vector = self.left[(k0 + k) * self.m + row]
                    self.left.prefetch((k0 + k + 8) * self.m + row)
                    sums[index].add(vector)
            for index, row in self._band_vectors(m0, m1):
                self.copied(sums[index].get(), row, n0)
        with self.loop(m1, self.rows, m0) as first:
            rows = [
                (first + step).at_most(m1 - 1) for step in range(self.rows)
            ]  # the last may come several times
            if self.left_transposed:
                lines, stride = [copy + (row - m0) for row in rows], BAND
            else:
                lines, stride = [self.left + (row * self.k + k0) for row in rows], 1
            with self.loop(n1, self.panel, n0) as column:
                for line in [] if self.left_transposed else lines:  # the next rows, a little at a time
                    line.prefetch(self.k * self.rows + column - n0)
                with self.when(is_last):
                    for matrix, row in itertools.product(self.finish_touches, rows):
                        matrix.prefetch(row * self.n + column)
                targets = [self.out + (row * self.n + column) for row in rows]
                self._multiply_tile(lines, stride, block + (column - n0) * depth, k0, depth, targets)
            with (
                self.when(is_last),
                self.with_lanes(math.gcd(self.panel, 2 * self.lanes)),
                self.loop(rows[-1] + 1, start=first) as row,
                self.loop(n1, self.lanes, n0) as column,
            ):
                self.finish(row, column)

    def _multiply_tile(
        self, lines: list[Floats], stride: int, panel: Floats, k0: Value, depth: Value, targets: list[Floats]
    ) -> None:
        for target in targets:
            target.prefetch(0)
        steps = range(0, self.panel, self.lanes)
        totals = {(row, step): Variable(self.zeros()) for row in range(self.rows) for step in steps}
        with self.loop(depth) as k:
            for (row, step), total in totals.items():
                total.add(lines[row].splat(k * stride) * panel[k * self.panel + step])
        with self.when(k0 + self.adds > 0):
            for (row, step), total in totals.items():
                total.add(targets[row][step])
        for (row, step), total in totals.items():
            targets[row][step] = total.get()

    def _part(self, size: Value, part: Value, parts: Value, unit: int) -> tuple[Value, Value]:
        units = (size + (unit - 1)) // unit
        first, stop = (units * edge // parts * unit for edge in (part, part + 1))
        return first, stop.at_most(size)

    def write(self) -> Kernel:
        width = WIDTH // self.panel * self.panel
        with self.each_item(self.share_count) as (share, _):
            block = self.scratch + share * (DEPTH * (WIDTH + BAND))
            row_parts = self.share_count // self.column_parts
            top, bottom = self._part(self.m, share // self.column_parts, row_parts, self.lanes)
            first, stop = self._part(self.n, share % self.column_parts, self.column_parts, self.panel)
            with self.loop(stop, width, first) as n0, self.loop(self.k, DEPTH) as k0:
                span = k0, (self.k - k0).at_most(DEPTH), n0, (n0 + width).at_most(stop)
                self._pack_right(block, *span)
                with self.loop(bottom, BAND, top) as m0:
                    self._multiply_band(block, m0, (m0 + BAND).at_most(bottom), *span)
        return self.compile()


@functools.cache
def _kernel(kind: type[Product], lanes: int, vectors: int) -> Kernel:
    return kind(lanes, vectors).write()


@functools.lru_cache(maxsize=256)
def _plan(kind: type[Product], m: int, n: int, k: int, threads: int) -> tuple[Kernel, int, int]:
    """The kernel, how many shares, and how many of them side by side, so that each has the least to read."""
    lanes = math.gcd(
        vectors_for(n)[0], n, m if kind.left_transposed else 0, k if kind.right_transposed else 0
    )
    vectors = next((count for count in (2, 3, 5) if n % (count * lanes) == 0), 1)
    shares = max(1, min(threads, m * n * k // _PRODUCTS_FOR_A_THREAD))
    divisors = (parts for parts in range(1, shares + 1) if shares % parts == 0)
    kernel = _kernel(kind, lanes, vectors)  # type: ignore[arg-type]
    return kernel, shares, min(divisors, key=lambda parts: m * parts / shares + n / parts)


def new_scratch(like: Tensor) -> Tensor:
    return like.new_empty(torch.get_num_threads() * DEPTH * (WIDTH + BAND))


def multiply(
    kind: type[Product],
    sizes: tuple[int, int, int],
    scratch: Tensor,
    *arguments: Argument,
    adds: bool = False,
) -> None:
    """`sizes` is (m, n, k). The arguments are `left`, `right` and `out`, then the kind's own."""
    kernel, shares, column_parts = _plan(kind, *sizes, torch.get_num_threads())  # type: ignore[arg-type]
    kernel.run(shares, [*sizes, column_parts, int(adds), scratch, *arguments])
