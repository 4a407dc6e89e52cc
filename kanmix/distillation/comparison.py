"""Measuring a swapped model against its original."""

import copy
import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from statistics import median

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import KanmixError
from ..modes import evaluating
from ..timing import time_in_turns

_Z_95 = 1.959964
_TIMING_ROUNDS = 9


@dataclasses.dataclass(frozen=True)
class PairedAccuracy:
    """Top-1 of two models on the same images, in percent. Only their differences tell them apart."""

    original: float
    swapped: float
    only_original_right: int
    only_swapped_right: int
    #: The 95% interval of swapped − original (Agresti and Min, 2005).
    interval: tuple[float, float]


def paired_accuracy(original_right: Tensor, swapped_right: Tensor) -> PairedAccuracy:
    count = len(original_right)
    lost, won = int((original_right & ~swapped_right).sum()), int((swapped_right & ~original_right).sum())
    padded = count + 2  # half an image more in each of the four cells
    center = (won - lost) / padded
    reach = _Z_95 * math.sqrt(won + lost + 1 - (won - lost) ** 2 / padded) / padded
    interval = 100 * max(-1, center - reach), 100 * min(1, center + reach)
    original, swapped = (100 * int(right.sum()) / count for right in (original_right, swapped_right))
    return PairedAccuracy(original, swapped, lost, won, interval)


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`agreement` is the percentage of images with the same top class; None for a model without classes."""

    agreement: float | None
    cosine: float
    accuracy: PairedAccuracy | None


@torch.no_grad()
def outputs_of(model: nn.Module, batches: Iterable[Tensor]) -> Tensor:
    """Of a backbone, which gives them in a tuple."""
    like = next(model.parameters())
    with evaluating(model):
        return torch.cat([model(batch.to(like))[0].flatten(1).cpu() for batch in batches])


def compare(original: Tensor, swapped: Tensor, labels: Sequence[int] | None, are_logits: bool) -> Comparison:
    cosine = float(F.cosine_similarity(original, swapped).mean())
    if not are_logits:
        return Comparison(None, cosine, None)
    classes = original.argmax(1), swapped.argmax(1)
    accuracy = None if labels is None else paired_accuracy(*(top == torch.tensor(labels) for top in classes))
    return Comparison(100 * int((classes[0] == classes[1]).sum()) / len(original), cosine, accuracy)


@dataclasses.dataclass(frozen=True)
class Speed:
    """Milliseconds for each image, at one input size."""

    size: tuple[int, int]
    batch_size: int
    original: float
    swapped: float


def resized(model: nn.Module, shape: Sequence[int]) -> nn.Module:
    """A copy of a host that takes (C, H, W) images of this shape."""
    model = copy.deepcopy(model)
    try:
        if hasattr(model, "set_input_size"):
            model.set_input_size(img_size=tuple(shape[1:]))  # type: ignore[operator]
        outputs_of(model, [torch.zeros(1, *shape)])
    except (AssertionError, RuntimeError, ValueError) as error:
        raise KanmixError(f"The model cannot be timed at {shape[1]}×{shape[2]}: {error}") from error
    return model


@torch.no_grad()
def time_models(original: nn.Module, swapped: nn.Module, shape: Sequence[int], batch_size: int) -> Speed:
    """The median of passes that take turns."""
    images = torch.randn(batch_size, *shape, generator=torch.Generator().manual_seed(0))
    images = images.to(next(original.parameters()))
    calls = [functools.partial(resized(model, shape).eval(), images) for model in (original, swapped)]
    seconds = time_in_turns(calls, images.device, _TIMING_ROUNDS)
    return Speed((shape[1], shape[2]), batch_size, *(1000 * median(each) / batch_size for each in seconds))
