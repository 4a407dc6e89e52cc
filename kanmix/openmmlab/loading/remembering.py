"""Decoding the images of a detector or a segmenter once. One image may give hundreds of crops in an epoch."""

import copy
import itertools
from typing import Any

from mmengine.dataset import Compose

from ..datasets import source_datasets

#: Steps that give the same every time, by the names of their classes in mmcv, mmdet, mmseg and kanmix.
_FIXED_STEPS = ("LoadImageFromFile", "LoadImageBands", "LoadAnnotations", "_LoadMask", "Resize")


def _bytes_of(value: Any) -> int:
    return getattr(getattr(value, "masks", value), "nbytes", 0)  # mmdet wraps its objects' masks


class Remembered:
    """The fixed steps at the start of a pipeline, whose results are kept while they fit."""

    def __init__(self, steps: list[Any], most_bytes: float) -> None:
        self.steps, self.room = Compose(steps), most_bytes
        self.kept: dict[int, dict[str, Any]] = {}

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        if (index := results["sample_idx"]) not in self.kept:
            item = self.steps(results)
            if item is None or (size := sum(map(_bytes_of, item.values()))) > self.room:
                return item
            self.kept[index], self.room = item, self.room - size
        return copy.deepcopy(self.kept[index])  # later steps change theirs in place


def remember_images(dataset: Any, most_bytes: float) -> None:
    """For a dataset that is read without workers, each of which would keep a copy."""
    source, *others = source_datasets(dataset)
    steps = getattr(getattr(source, "pipeline", None), "transforms", [])
    fixed = list(itertools.takewhile(lambda step: type(step).__name__ in _FIXED_STEPS, steps))
    if fixed and not others:
        steps[: len(fixed)] = [Remembered(fixed, most_bytes)]
