"""The CPU kernel of the KAN layer.

A tile is up to 64 channels of one patch, laid out (feature, row), so that a vector spans rows. A few
features at a time are expanded into basis values and multiplied at once, inside the L1 cache.
Each share sums its own parameter gradients, in a fixed order, so results repeat exactly.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ..expressions import Evaluation, Expression, Node, X, gradients, in_order
from .llvm_writer import Floats, Kernel, Value, Variable, Writer, transposed
from .vector_math import PRIMITIVES

TILE_ROWS = 64
CHUNK_TERMS = 64  # terms expanded at once for each row: 16 KiB a tile
ACCUMULATORS = 12  # of the 16 vector registers that AVX2 has

#: A tensor's address, and the strides of its image, channel, y and x.
Map = tuple[Floats, list[Value]]
#: An address, and the stride of its rows.
Matrix = tuple[Floats, Value | int]


@dataclass(frozen=True)
class Layer:
    """What a kernel is specialised for. Rows count as a map of 1×F patches, and have no residual."""

    terms: tuple[Expression, ...]
    trained: tuple[Node, ...]
    columns: int
    features: int
    outputs: int
    patch_size: int
    lanes: int

    @property
    def chunk_features(self) -> int:
        return min(self.features, max(1, CHUNK_TERMS // len(self.terms)))

    @property
    def whole_outputs(self) -> int:
        """Those that fill whole vectors. The weight's gradient for the rest is summed with rows in the lanes."""
        return self.outputs // self.lanes * self.lanes

    @property
    def scratch_sizes(self) -> tuple[int, ...]:
        """Of the input and output tiles, the expansion, its gradient, the input's, and the transposed tile."""
        chunk = self.chunk_features * len(self.terms)
        heights = self.features, self.outputs, chunk, chunk, self.features, self.whole_outputs
        return tuple(height * TILE_ROWS for height in heights)

    @property
    def sum_shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of a share's gradients: of the whole outputs' weights, then by lane of the rest, the table and the bias."""
        edges, lanes, whole = (self.features, len(self.terms)), self.lanes, self.whole_outputs
        by_lane = (*edges, self.outputs - whole), (self.features, self.columns), (self.outputs,)
        return (*edges, whole), *((*shape, lanes) for shape in by_lane)


@dataclass(frozen=True)
class _Tile:
    position: tuple[Value, Value, Value, Value]  # of its first value, as (image, channel, y, x)
    rows: Value
    padded_rows: Value


class _KernelWriter(Writer):
    """Arguments, in order: the map's shape, scratch, table, weight, then the pass's own."""

    def __init__(self, layer: Layer, dtypes: tuple[torch.dtype, ...]) -> None:
        super().__init__(layer.lanes)
        self.layer, self.map_dtypes = layer, iter(dtypes)
        self.images, self.channels, self.height, self.width = (self.next_index() for _ in range(4))
        self.scratch, self.table, self.weight = (self.next_floats() for _ in range(3))

    def next_map(self) -> Map:
        return self.next_floats(next(self.map_dtypes)), [self.next_index() for _ in range(4)]

    def scratch_of(self, share: Value) -> list[Floats]:
        sizes = self.layer.scratch_sizes
        return [self.scratch + share * sum(sizes) + sum(sizes[:part]) for part in range(len(sizes))]

    @contextmanager
    def each_tile(self) -> Iterator[tuple[Value, _Tile]]:
        patch_height, patch_width = self.layer.patch_size or 1, self.layer.patch_size or self.layer.features
        down = (self.height + (patch_height - 1)) // patch_height
        across = (self.width + (patch_width - 1)) // patch_width
        groups = (self.channels + (TILE_ROWS - 1)) // TILE_ROWS
        tiles = self.images * down * across * groups
        with self.flushing_denormals(), self.each_item(tiles) as (share, tile):
            channel, patch = tile % groups * TILE_ROWS, tile // groups
            y, x = patch // across % down * patch_height, patch % across * patch_width
            rows = (self.channels - channel).at_most(TILE_ROWS)
            pair = 2 * self.lanes
            yield (
                share,
                _Tile((patch // (across * down), channel, y, x), rows, (rows + (pair - 1)) // pair * pair),
            )

    def copy(
        self, tile: _Tile, tensor: Map, lines: Floats, count: int, load: bool, repeat: bool = False
    ) -> None:
        """Move `count` features of a tile between a map and `lines`. What lies outside the map loads as zero.

        So do spare rows, unless they `repeat` the first: a formula need not be finite at zero.
        """
        data, strides = tensor
        image, channel, top, left = tile.position
        corner = data + (image * strides[0] + channel * strides[1])
        patch_width = self.layer.patch_size or count
        whole_rows = tile.rows // self.lanes * self.lanes

        def if_dense(stride: Value) -> Value:
            return whole_rows.replace_where(stride > 1, 0).replace_where(stride < 1, 0)

        in_vectors = done = if_dense(strides[1])
        if not self.layer.patch_size and count >= self.lanes:
            transposed = if_dense(strides[3])
            if load:
                self.transpose((corner, strides[1]), (lines, TILE_ROWS), transposed, count)
            else:
                self.transpose((lines, TILE_ROWS), (corner, strides[1]), count, transposed)
            done = done.at_least(transposed)
        with self.loop(count) as feature:
            y, x = top + feature // patch_width, left + feature % patch_width
            line, place = lines + feature * TILE_ROWS, corner + (y * strides[2] + x * strides[3])
            is_inside = (y < self.height) & (x < (self.width if self.layer.patch_size else count))
            if load:
                first_spare = self.index(0).replace_where(is_inside, done)
                with self.loop(tile.padded_rows, self.lanes, first_spare) as at:
                    line[at] = self.zeros()
            with self.when(is_inside):
                if repeat:
                    with self.loop(tile.padded_rows, self.lanes, done) as at:
                        line[at] = place.splat(0)
                source, target = (place, line) if load else (line, place)
                with self.loop(in_vectors, self.lanes) as at:
                    target[at] = source[at]
                    place.prefetch(at + strides[3] * patch_width)  # the next patch
                with self.loop(tile.rows, start=done) as at:
                    far = at * strides[1]
                    target[at if load else far] = source.scalar(far if load else at)

    def transpose(self, source: Matrix, target: Matrix, height: Value | int, width: Value | int) -> None:
        """target[j, i] = source[i, j]. The last square of a side may overlap the one before."""
        lanes = self.lanes
        with self.loop(height, lanes) as i, self.loop(width, lanes) as j:
            i, j = i.at_most(height - lanes), j.at_most(width - lanes)
            square = [source[0][(i + step) * source[1] + j] for step in range(lanes)]
            for step, vector in enumerate(transposed(square)):
                target[0][(j + step) * target[1] + i] = vector

    def blocks(self, total: int, most: int) -> Iterator[tuple[Value, int]]:
        """Loop over range(total) in nearly equal blocks, as (start, size). The body is written once for each size."""
        size, larger = divmod(total, max(1, -(-total // most)))
        split = larger * (size + 1)
        for start, stop, step in [(0, split, size + 1), (split, total, size)]:
            if start < stop:
                with self.loop(stop, step, start) as first:
                    yield first, step

    def multiply(
        self,
        result: tuple[Floats, int],
        left: tuple[Floats, int, int],
        right: tuple[Floats, int, int],
        shape: tuple[int, int, Value | int],
        add: bool = True,
        by_lane: bool = False,
    ) -> None:
        """result[i, j] (+)= Σ_k left[i, k] · right[k, j], each matrix with its strides.

        `shape` counts the values of i, the vectors along j, and the values of k. With `by_lane`, each
        element of `left` is a vector too.
        """
        (out, out_stride), (a, a_stride, a_step), (b, b_step, b_stride) = result, left, right
        height, vectors, depth = shape
        for i, size in self.blocks(height, ACCUMULATORS // vectors):
            sums = {(row, j): Variable(self.zeros()) for row in range(size) for j in range(vectors)}
            a_block, out_block = a + i * a_stride, out + i * out_stride
            with self.loop(depth) as k:
                a_column, b_row = a_block + k * a_step, b + k * b_step
                read = a_column.__getitem__ if by_lane else a_column.splat
                for (row, j), total in sums.items():
                    total.add(read(row * a_stride) * b_row[j * b_stride])
            for (row, j), total in sums.items():
                at = row * out_stride + j * self.lanes
                out_block[at] = out_block[at] + total.get() if add else total.get()

    def evaluation(self, feature: Value, x: Value, **more: Callable[[int], Value]) -> Evaluation:
        entries = self.table + feature * self.layer.columns
        return Evaluation(
            {**PRIMITIVES, "number": self.number, "x": lambda _: x, "entry": entries.splat, **more}
        )

    def write_forward(self) -> None:
        layer, lanes, terms = self.layer, self.lanes, len(self.layer.terms)
        bias, x_map, out_map = self.next_floats(), self.next_map(), self.next_map()
        with self.each_tile() as (share, tile):
            x, out, expansion, *_ = self.scratch_of(share)
            self.copy(tile, x_map, x, layer.features, load=True, repeat=True)
            with self.loop(layer.outputs) as output, self.loop(tile.padded_rows, lanes) as row:
                at = output * TILE_ROWS + row
                out[at] = x[at] + bias.splat(output) if layer.patch_size else bias.splat(output)
            for first, size in self.blocks(layer.features, layer.chunk_features):
                with (
                    self.with_lanes(2 * lanes),
                    self.loop(size) as step,
                    self.loop(tile.padded_rows, self.lanes) as row,
                ):
                    compute = self.evaluation(first + step, x[(first + step) * TILE_ROWS + row])
                    values = expansion + (step * (terms * TILE_ROWS) + row)
                    for index, term in enumerate(layer.terms):
                        values[index * TILE_ROWS] = compute(term)
                weight = (self.weight + first * (terms * layer.outputs), 1, layer.outputs)
                with self.loop(tile.padded_rows, 2 * lanes) as row:
                    shape = layer.outputs, 2, size * terms
                    self.multiply((out + row, TILE_ROWS), weight, (expansion + row, TILE_ROWS, lanes), shape)
            self.copy(tile, out_map, out, layer.outputs, load=False)

    def write_backward(self) -> None:
        layer, lanes, terms = self.layer, self.lanes, len(self.layer.terms)
        sums = [(self.next_floats(), math.prod(shape)) for shape in layer.sum_shapes]
        x_map, grad_map, dx_map = (self.next_map() for _ in range(3))
        with self.each_tile() as (share, tile):
            x, grad, expansion, d_expansion, dx, grad_t = self.scratch_of(share)
            d_whole, d_rest, d_table, d_bias = (start + share * size for start, size in sums)
            self.copy(tile, x_map, x, layer.features, load=True, repeat=True)
            self.copy(tile, grad_map, grad, layer.outputs, load=True)
            with self.loop(layer.outputs) as output:
                total = Variable(self.zeros())
                with self.loop(tile.padded_rows, lanes) as row:
                    total.add(grad[output * TILE_ROWS + row])
                d_bias[output * lanes] += total.get()
            whole, rest = layer.whole_outputs, layer.outputs - layer.whole_outputs
            self.transpose((grad, TILE_ROWS), (grad_t, whole), whole, tile.padded_rows)
            for first, size in self.blocks(layer.features, layer.chunk_features):
                weight = (self.weight + first * (terms * layer.outputs), layer.outputs, 1)
                with self.loop(tile.padded_rows, 2 * lanes) as row:
                    result, right = (d_expansion + row, TILE_ROWS), (grad + row, TILE_ROWS, lanes)
                    self.multiply(result, weight, right, (size * terms, 2, layer.outputs), add=False)
                with self.loop(size) as step:
                    offset = step * (terms * TILE_ROWS)
                    lines = [part + (first + step) * TILE_ROWS for part in (x, dx, grad)]
                    self.differentiate(
                        tile, first + step, lines, expansion + offset, d_expansion + offset, d_table
                    )
                for at, vectors in self.blocks(whole // lanes, 3):
                    result = (d_whole + (first * (terms * whole) + at * lanes), whole)
                    right, shape = (grad_t + at * lanes, whole, lanes), (size * terms, vectors, tile.rows)
                    self.multiply(result, (expansion, TILE_ROWS, 1), right, shape)
                for at, vectors in self.blocks(rest, 2):
                    result = (d_rest + (first * (terms * rest) + at) * lanes, rest * lanes)
                    right = (grad + (at + whole) * TILE_ROWS, lanes, TILE_ROWS)
                    shape = size * terms, vectors, tile.padded_rows // lanes
                    self.multiply(result, (expansion, TILE_ROWS, lanes), right, shape, by_lane=True)
            self.copy(tile, dx_map, dx, layer.features, load=False)

    def differentiate(
        self, tile: _Tile, feature: Value, lines: list[Floats], values: Floats, seeds: Floats, d_table: Floats
    ) -> None:
        """Recompute one feature's terms, and carry their gradient to the input and the table."""
        layer, lanes, (x, dx, grad) = self.layer, self.lanes, lines
        totals = gradients(dict(enumerate(layer.terms)))
        wanted = {entry: totals[entry] for entry in layer.trained if entry in totals}
        # Each step comes as soon as its seeds have, so that few values wait in registers.
        turns: dict[Expression, int] = {}
        for node in in_order([totals[X], *wanted.values()]):
            if node.kind == "seed":
                turns[node] = node.index
            elif seen := [turns[part] for part in node.arguments if part in turns]:
                turns[node] = min(seen)
        sums = {entry: Variable(self.zeros()) for entry in wanted}
        with self.with_lanes(2 * lanes), self.loop(tile.padded_rows, self.lanes) as row:
            compute = self.evaluation(feature, x[row], seed=lambda index: (seeds + row)[index * TILE_ROWS])
            for index in reversed(range(len(layer.terms))):
                (values + row)[index * TILE_ROWS] = compute(layer.terms[index])
                for step in (step for step, turn in turns.items() if turn == index):
                    compute(step)
                for entry in (entry for entry, total in wanted.items() if turns.get(total) == index):
                    part = compute(wanted[entry])
                    for start in range(0, self.lanes, lanes):
                        sums[entry].add(part.shuffle(part, range(start, start + lanes)))
            dx[row] = compute(totals[X]) + grad[row] if layer.patch_size else compute(totals[X])
        for entry, total in sums.items():
            d_table[(feature * layer.columns + entry.index) * lanes] += total.get()


@functools.cache
def compile_kernel(layer: Layer, dtypes: tuple[torch.dtype, ...], backward: bool) -> Kernel:
    writer = _KernelWriter(layer, dtypes)
    if backward:
        writer.write_backward()
    else:
        writer.write_forward()
    return writer.compile()
