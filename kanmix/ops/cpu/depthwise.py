"""CPU kernels for depthwise convolutions, whose backward pass is slow in oneDNN.

Maps are (B, H, W, C) in memory. A filter is a sum of centred boxes of taps, each (height, width): one for a
square filter, and two for a cross. `taps` is (1 or B, T + 1, C): each box row by row, then the bias.
"""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from ..depthwise import Boxes
from ..dispatch import channels_last
from .llvm_writer import Floats, Kernel, Value, Variable, Writer
from .maps import Vectors, share_count, sum_of_shares, vectors_for

RUN = 8  # neighbouring outputs, which share their loads


class _DepthwiseWriter(Writer):
    def __init__(self, boxes: Boxes, vectors: Vectors, dtypes: tuple[torch.dtype, torch.dtype]) -> None:
        super().__init__(*vectors)
        self.boxes, self.tap_count = boxes, sum(height * width for height, width in boxes)
        self.images, self.height, self.width, self.channels, self.sets = (self.next_index() for _ in range(5))
        self.x, self.taps, self.result = map(self.next_floats, (dtypes[0], torch.float32, dtypes[1]))

    def each_run(self, taps_by_share: bool) -> Iterator[tuple[Value, Value, Value, Floats]]:
        """For each run of each row, and each vector of channels: y, x, the offset, and the taps."""
        with self.each_item(self.images * self.height) as (share, line):
            y, tap_set = line % self.height, line // self.height % self.sets
            if taps_by_share:
                tap_set += share * self.sets
            with self.loop(self.width, RUN) as x:
                for channel in self.each_vector(self.channels):
                    taps = self.taps + (tap_set * (self.tap_count + 1) * self.channels + channel)
                    start = (line * self.width + x) * self.channels
                    self.prefetch(start + channel * RUN)
                    yield y, x, start + channel, taps

    def prefetch(self, at: Value) -> None:
        """A part of the runs to come. The processor cannot guess them, since a run is read across its columns."""
        lowest_row = max(height for height, _ in self.boxes) // 2
        for step in range(0, RUN * self.lanes, 16):
            self.x.prefetch(at + (self.width * lowest_row + 2 * RUN) * self.channels + step)
            self.result.prefetch(at + self.channels * RUN + step)

    def filter_rows(self, y: Value, at: Value) -> Iterator[tuple[list[Value], Value]]:
        """For each row of each box that meets the image: its taps' numbers, and the offset under its middle."""
        first_tap = 0
        for height, width in self.boxes:
            reach = height // 2
            first, stop = (reach - y).at_least(0), (self.height + reach - y).at_most(height)
            with self.loop(stop, start=first) as row:
                numbers = [row * width + (first_tap + tap) for tap in range(width)]
                yield numbers, at + (row - reach) * self.width * self.channels
            first_tap += height * width

    def columns(self, x: Value, at: Value, reach: int = 0) -> Iterator[tuple[int, Value]]:
        """Each column within `reach` of a run, counted from the leftmost, and its offset, unless it is padding."""
        for step in range(-reach, RUN + reach):
            with self.when(x > -step - 1 if step < 0 else x < self.width - step):
                yield step + reach, at + self.channels * step

    def write_convolution(self, mirrored: bool) -> None:
        """`mirrored` reads the taps from the last to the first, and leaves out the bias."""
        for y, x, at, taps in self.each_run(taps_by_share=False):
            bias = self.zeros() if mirrored else taps[self.channels * self.tap_count]
            totals = [Variable(bias) for _ in range(RUN)]
            for numbers, under in self.filter_rows(y, at):
                places = [self.tap_count - 1 - number for number in numbers] if mirrored else numbers
                weights = [taps[place * self.channels] for place in places]
                for column, offset in self.columns(x, under, len(weights) // 2):
                    value = self.x[offset]
                    for tap, weight in enumerate(weights):
                        if 0 <= column - tap < RUN:
                            totals[column - tap].add(weight * value)
            for column, offset in self.columns(x, at):
                self.result[offset] = totals[column].get()

    def write_tap_gradient(self) -> None:
        """Here `taps` holds each share's sums, and `result` is read: it is the gradient of the output."""
        for y, x, at, taps in self.each_run(taps_by_share=True):
            grads = [Variable(self.zeros()) for _ in range(RUN)]
            for column, offset in self.columns(x, at):
                grads[column].set(self.result[offset])
            taps[self.channels * self.tap_count] += sum((grad.get() for grad in grads[1:]), grads[0].get())
            for numbers, under in self.filter_rows(y, at):
                totals = [Variable(self.zeros()) for _ in numbers]
                for column, offset in self.columns(x, under, len(totals) // 2):
                    value = self.x[offset]
                    for tap, total in enumerate(totals):
                        if 0 <= column - tap < RUN:
                            total.add(grads[column - tap].get() * value)
                for number, total in zip(numbers, totals, strict=True):
                    taps[number * self.channels] += total.get()


@functools.cache
def _kernel(boxes: Boxes, vectors: Vectors, dtypes: tuple[torch.dtype, torch.dtype], result: str) -> Kernel:
    writer = _DepthwiseWriter(boxes, vectors, dtypes)
    if result == "d_taps":
        writer.write_tap_gradient()
    else:
        writer.write_convolution(mirrored=result == "d_x")
    return writer.compile()


def _run(x: Tensor, taps: Tensor, other: Tensor, boxes: Boxes, result: str) -> None:
    images, channels, height, width = x.shape
    kernel = _kernel(boxes, vectors_for(channels), (x.dtype, other.dtype), result)
    kernel.run(
        share_count(x), [images, height, width, channels, taps.shape[-3], channels_last(x), taps, other]
    )


def convolution(x: Tensor, taps: Tensor, boxes: Boxes, dtype: torch.dtype, mirrored: bool = False) -> Tensor:
    out = torch.empty_like(x, dtype=dtype, memory_format=torch.channels_last)
    _run(x, taps.float().contiguous(), out, boxes, "d_x" if mirrored else "out")
    return out


def tap_gradient(x: Tensor, grad: Tensor, taps: Tensor, boxes: Boxes) -> Tensor:
    sums = x.new_zeros((share_count(x), *taps.shape), dtype=torch.float32)
    _run(x, sums, channels_last(grad), boxes, "d_taps")
    return sum_of_shares(sums)
