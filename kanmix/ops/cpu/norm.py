"""CPU kernels for onto + keep · scale · norm(x), where the norm is any that scales and shifts each channel.

Maps are (B, H, W, C) in memory. Either pass has three stages: sums over each chunk of an image, then a few factors
for each channel of each set of positions that share their statistics, then one sweep that applies the factors.
"""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from ..dispatch import channels_last
from .llvm_writer import Floats, Kernel, Value, Variable, Writer
from .maps import Vectors, share_count, vectors_for

CHUNK = 64  # positions: few enough to sum in float32, and to stay in the cache
RUN = 8  # positions whose sums stay in registers
#: The rows of a set's factors. Going forward, the result is GAIN · (x − MEAN) + SHIFT.
MEAN, RSTD, GAIN, SHIFT = range(4)
STAGES = range(3)

#: x, what the result is added to, and the result.
Maps = tuple[Tensor, Tensor | None, Tensor]


class _NormWriter(Writer):
    """Any of the tensors but x, the result, `sums` and `factors` may be left out."""

    def __init__(
        self, over: str, vectors: Vectors, x: torch.dtype, other: torch.dtype, result: torch.dtype
    ) -> None:
        super().__init__(*vectors)
        self.over = over
        self.images, self.positions, self.channels = (self.next_index() for _ in range(3))
        self.x, self.onto, self.result = map(self.next_floats, (x, other, result))
        self.sums, self.factors, self.weight, self.bias, self.scale, self.keep = (
            self.next_floats() for _ in range(6)
        )
        self.chunks = (self.positions + (CHUNK - 1)) // CHUNK
        self.images_in_set = self.index(1) if over == "image" else self.images
        self.count = self.as_floats(self.images_in_set * self.positions)

    def each_channel(self) -> Iterator[Value]:
        return self.each_vector(self.channels)

    def row(self, number: Value | int, channel: Value) -> Value:
        return self.channels * number + channel

    def length(self, chunk: Value) -> Value:
        return (self.positions - chunk % self.chunks * CHUNK).at_most(CHUNK)

    @contextmanager
    def each_chunk(self, stage: int) -> Iterator[tuple[Value, Value, Value, Value, Value]]:
        """The offsets of its sums and of its set's factors, its first and end offsets in a map, and its `keep`."""
        with self.each_item(self.images * self.chunks, stage) as (_, chunk):
            image = chunk // self.chunks
            start = (image * self.positions + chunk % self.chunks * CHUNK) * self.channels
            keep = self.keep.or_else(image, 1, splat=True)
            own_factors = image // self.images_in_set * 4 * self.channels
            yield (
                chunk * 2 * self.channels,
                own_factors,
                start,
                start + self.length(chunk) * self.channels,
                keep,
            )

    @contextmanager
    def each_set(self) -> Iterator[tuple[Value, Value]]:
        """Its first chunk, and the offset of its factors. One thread does all."""
        with self.each_item(self.index(1), 1), self.loop(self.images // self.images_in_set) as number:
            yield number * self.chunks, number * 4 * self.channels

    def total(self, first: Value, channel: Value, term: Callable[[Value, Value, Value], Value]) -> Value:
        """Over a set's chunks, of a function of their two sums and their length."""
        total = Variable(self.zeros())
        with self.loop(first + self.images_in_set * self.chunks, start=first) as chunk:
            sums = [self.sums[self.row(chunk * 2 + part, channel)] for part in range(2)]
            total.add(term(sums[0], sums[1], self.as_floats(self.length(chunk))))
        return total.get()

    def pool(self, means: Floats) -> None:
        """From each channel's mean to the set's, where the channels share one."""
        if self.over == "image":
            total = Variable(self.zeros())
            for channel in self.each_channel():
                total.add(means[channel])
            mean = self.sum_of_lanes(total.get()) / self.as_floats(self.channels)
            for channel in self.each_channel():
                means[channel] = mean

    def parameters(self, channel: Value) -> list[Value]:
        return [
            self.weight.or_else(channel, 1),
            self.bias.or_else(channel, 0),
            self.scale.or_else(channel, 1),
        ]

    def add_up(
        self, sums: Value, start: Value, stop: Value, terms: Callable[[Value, Value], tuple[Value, Value]]
    ) -> None:
        """Sums two functions of the channel and the offset over a chunk, reading it nearly in order."""
        with self.loop(stop, self.channels * RUN, start) as first:
            for channel in self.each_channel():
                places = sums + channel, sums + self.row(1, channel)
                totals = [Variable(self.zeros().replace_where(first > start, self.sums[at])) for at in places]
                with self.loop(
                    (first + self.channels * RUN).at_most(stop), self.channels, first + channel
                ) as at:
                    for total, term in zip(totals, terms(channel, at), strict=True):
                        total.add(term)
                for at, total in zip(places, totals, strict=True):
                    self.sums[at] = total.get()

    def sweep(self, start: Value, stop: Value, value: Callable[[Value, Value], Value]) -> None:
        """Writes a function of the channel and the offset over a chunk."""
        with self.loop(stop, self.channels, start) as first:
            for channel in self.each_channel():
                self.result[first + channel] = value(channel, first + channel) + self.onto.or_else(
                    first + channel, 0
                )

    def sum_moments(self) -> None:
        """Each chunk's mean and squared deviations. They start from its first value, in case it is far from zero."""

        def powers(channel: Value, at: Value) -> tuple[Value, Value]:
            deviation = self.x[at] - self.x[start + channel]
            return deviation, deviation * deviation

        with self.each_chunk(0) as (sums, _, start, stop, _):
            self.add_up(sums, start, stop, powers)
            share = self.number(1) / self.as_floats((stop - start) // self.channels)
            for channel in self.each_channel():
                total, second = self.sums[sums + channel], sums + self.row(1, channel)
                self.sums[sums + channel] = self.x[start + channel] + share * total
                self.sums[second] = (self.sums[second] - share * total * total).at_least(0)

    def join_moments(self, first: Value, means: Floats, variances: Floats) -> None:
        def mean(channel: Value) -> Value:
            origin = self.sums[self.row(first * 2, channel)]
            return origin + self.total(first, channel, lambda own, _, n: n * (own - origin)) / self.count

        def variance(channel: Value) -> Value:
            mean = means[channel]
            squares = self.total(first, channel, lambda own, rest, n: rest + n * (own - mean) * (own - mean))
            return squares / self.count

        for target, moment in ((means, mean), (variances, variance)):
            for channel in self.each_channel():
                target[channel] = moment(channel)
            self.pool(target)

    def write_forward(self) -> None:
        running_mean, running_variance = self.next_floats(), self.next_floats()
        eps, momentum = self.next_number(), self.next_number()
        if self.over != "fixed":
            self.sum_moments()
        with self.each_set() as (first, own):
            means, rstds, gains, shifts = (self.factors + self.row(part, own) for part in range(4))
            if self.over != "fixed":
                self.join_moments(first, means, rstds)
            for channel in self.each_channel():
                if self.over == "fixed":
                    means[channel] = running_mean.or_else(channel, 0)
                    rstds[channel] = running_variance.or_else(channel, 1)
                elif self.over == "batch":
                    with self.when(running_mean.is_given()):
                        unbiased = rstds[channel] * self.count / (self.count - 1)
                        for running, new in ((running_mean, means[channel]), (running_variance, unbiased)):
                            running[channel] = (1 - momentum) * running[channel] + momentum * new
                weight, bias, scale = self.parameters(channel)
                rstds[channel] = rstd = self.number(1) / (rstds[channel] + eps).intrinsic("sqrt")
                gains[channel], shifts[channel] = scale * weight * rstd, scale * bias

        def normed(channel: Value, at: Value) -> Value:
            mean, gain, shift = (self.factors[own + self.row(part, channel)] for part in (MEAN, GAIN, SHIFT))
            return keep * (gain * (self.x[at] - mean) + shift)

        with self.each_chunk(2) as (_, own, start, stop, keep):
            self.sweep(start, stop, normed)

    def write_backward(self, grad_dtype: torch.dtype) -> None:
        """`slopes` is laid out as `factors`. `d_parameters` has rows for the weight, the bias and the scale."""
        grad, slopes, d_parameters = self.next_floats(grad_dtype), self.next_floats(), self.next_floats()

        def products(channel: Value, at: Value) -> tuple[Value, Value]:
            kept = keep * grad[at]
            return kept, kept * (self.x[at] - self.factors[own + channel])

        def gradient(channel: Value, at: Value) -> Value:
            direct = keep * self.factors[own + self.row(GAIN, channel)] * grad[at]
            if self.over == "fixed":
                return direct
            level, tilt = (
                slopes[own + channel],
                slopes[own + self.row(1, channel)],
            )  # x moved the statistics too
            return direct - (tilt * (self.x[at] - self.factors[own + channel]) + level)

        with self.each_chunk(0) as (sums, own, start, stop, keep):
            self.add_up(sums, start, stop, products)
        with self.each_set() as (first, own):
            for channel in self.each_channel():
                rstd, (weight, bias, scale) = (
                    self.factors[own + self.row(RSTD, channel)],
                    self.parameters(channel),
                )
                plain_sum = self.total(first, channel, lambda plain, _, __: plain)
                normed_sum = rstd * self.total(first, channel, lambda _, weighted, __: weighted)
                found = scale * normed_sum, scale * plain_sum, weight * normed_sum + bias * plain_sum
                for part, term in enumerate(found):
                    at = self.row(part, channel)
                    d_parameters[at] = term + d_parameters[at].replace_where(first < 1, 0)
                gain = self.factors[own + self.row(GAIN, channel)]
                slopes[own + channel] = gain * plain_sum / self.count
                slopes[own + self.row(1, channel)] = gain * rstd * normed_sum / self.count
            for part in range(2):
                self.pool(slopes + self.row(part, own))
        with self.each_chunk(2) as (_, own, start, stop, keep):
            self.sweep(start, stop, gradient)


@functools.cache
def _kernel(
    over: str, vectors: Vectors, dtypes: tuple[torch.dtype, ...], grad_dtype: torch.dtype | None
) -> Kernel:
    writer = _NormWriter(over, vectors, *dtypes)
    if grad_dtype:
        writer.write_backward(grad_dtype)
    else:
        writer.write_forward()
    return writer.compile()


def _run(
    over: str,
    maps: Maps,
    tensors: tuple[Tensor | int | None, ...],
    grad_dtype: torch.dtype | None = None,
    stages: range = STAGES,
) -> None:
    x, onto, result = maps
    images, channels, height, width = x.shape
    sums = torch.empty(images * -(-height * width // CHUNK) * 2 * channels, dtype=torch.float32, device="cpu")
    dtypes = x.dtype, (result if onto is None else onto).dtype, result.dtype
    kernel = _kernel(over, vectors_for(channels, 2), dtypes, grad_dtype)
    kernel.run(share_count(x), [images, height * width, channels, *maps, sums, *tensors], stages)


def forward(over: str, maps: Maps, tensors: Sequence[Tensor | None], eps: float, momentum: float) -> None:
    """`tensors` are the (sets, 4, C) factors to fill, then weight, bias, scale, keep, mean and variance."""
    _run(over, maps, (*tensors, *struct.unpack("ii", struct.pack("ff", eps, momentum))))


def again(x: Tensor, over: str, factors: Tensor) -> Tensor:
    """The norm's result, from the factors of a forward pass."""
    x = channels_last(x)
    out = torch.empty_like(x)
    _run(over, (x, None, out), (factors.contiguous(), *[None] * 8), stages=STAGES[2:])
    return out


def backward(
    grad: Tensor,
    x: Tensor,
    over: str,
    factors: Tensor,
    parameters: Sequence[Tensor | None],
    onto: Tensor | None = None,
) -> list[Tensor]:
    """The gradients of x (added to `onto`), and stacked, of the first three of weight, bias, scale and keep."""
    x, factors = channels_last(x), factors.contiguous()  # a hook on saved tensors may have changed them
    d_x, d_parameters = torch.empty_like(x), factors.new_empty(3, x.shape[1])
    tensors = factors, *parameters, channels_last(grad), torch.empty_like(factors), d_parameters
    _run(over, (x, onto, d_x), tensors, grad.dtype)
    return [d_x, d_parameters]
