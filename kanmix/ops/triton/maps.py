"""How the block's kernels divide a map, which is (B, H, W, C) in memory, between their programs.

A program takes up to `WIDTH` channels of one piece of an image, which is `span` positions long, `ROWS` at a time.
It writes sums of its own, with no atomics, so that results repeat exactly.
"""
# mypy: disable-error-code="no-untyped-def"

import functools
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..dispatch import MOST_CHANNELS_FOR_A_PROGRAM, MOST_GPU_PROGRAMS
from .launching import block_size, cdiv, launch, tuned

PROGRAMS = 2048  # enough to fill a large GPU twice
MOST_FOR_AN_IMAGE = tl.constexpr(MOST_GPU_PROGRAMS)
_TILE_VALUES = 1024

#: For a kernel that ends in (channels, positions, span, pieces, WIDTH, ROWS). One compilation serves every size.
map_kernel = triton.jit(do_not_specialize=["positions", "span", "pieces", "across"])


class Division(NamedTuple):
    """`pieces` are those of one image."""

    channels: int
    positions: int
    span: int
    pieces: int
    images: int
    width: int

    @property
    def programs(self) -> int:
        return self.images * self.pieces * cdiv(self.channels, self.width)

    def new_sums(self, like: Tensor, count: int) -> Tensor:
        """For `store_sum`: `count` sums for each channel of each piece."""
        return like.new_empty(self.images, self.pieces, count, self.channels, dtype=torch.float32)

    def run(self, kernel: Any, x: Tensor, *arguments: Any, **constants: Any) -> None:
        tuner = tuned(kernel, ((_TILE_VALUES // self.width, 4, 1),))
        launch(
            tuner,
            lambda _: (self.programs,),
            x.device,
            x,
            *arguments,
            *self[:4],
            WIDTH=self.width,
            **constants,
        )


@functools.lru_cache(1024)
def divide(shape: torch.Size) -> Division:
    images, channels, positions = shape[0], shape[1], shape[2] * shape[3]
    width = block_size(channels, MOST_CHANNELS_FOR_A_PROGRAM)
    pieces = min(cdiv(PROGRAMS, images), MOST_FOR_AN_IMAGE.value) // cdiv(channels, width)
    rows = _TILE_VALUES // width
    span = rows * max(4, cdiv(positions, rows * max(1, pieces)))
    return Division(channels, positions, span, cdiv(positions, span), images, width)


@triton.jit
def own_piece(channels, WIDTH: tl.constexpr):
    """Counted over all the images."""
    return (tl.program_id(0) // tl.cdiv(channels, WIDTH)).to(tl.int64)


@triton.jit
def own_part(channels, positions, span, pieces, WIDTH: tl.constexpr):
    """This program's image, its channels as a row, and the start and the end of its positions."""
    blocks = tl.cdiv(channels, WIDTH)
    piece = tl.program_id(0) // blocks
    columns = tl.program_id(0) % blocks * WIDTH + tl.arange(0, WIDTH)[None, :]
    first = piece % pieces * span
    return (piece // pieces).to(tl.int64), columns, first, tl.minimum(first + span, positions)


@triton.jit
def tile(image, columns, start, stop, channels, positions, ROWS: tl.constexpr):
    """The offsets of the values from position `start` on, and which of them are the program's."""
    rows = start + tl.arange(0, ROWS)[:, None]
    return (image * positions + rows) * channels + columns, (rows < stop) & (columns < channels)


@triton.jit
def shifted(at, inside, start, down, right, across, channels, positions):
    """A `tile` moved within its image, which is `across` wide, and which of its values are still inside."""
    rows, step = start + tl.arange(0, at.shape[0])[:, None], down * across + right
    column = rows % across + right
    in_map = (column >= 0) & (column < across) & (rows + step >= 0) & (rows + step < positions)
    return at + step * channels, inside & in_map


@triton.jit
def read(address, inside):
    return tl.load(address, inside, 0.0).to(tl.float32)


@triton.jit
def write(address, values, inside):
    tl.store(address, values.to(address.dtype.element_ty), inside)


@triton.jit
def store_sum(sums, index, COUNT: tl.constexpr, values, columns, channels):
    """Add up the rows of a tile, as this piece's sum number `index`. Returns that sum."""
    piece = own_piece(channels, columns.shape[1])
    total = tl.sum(values, 0, keep_dims=True)
    tl.store(sums + (piece * COUNT + index) * channels + columns, total, columns < channels)
    return total
