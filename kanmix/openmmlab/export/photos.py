"""A graph that takes photos, and gives its results at their size."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...exporting.graphs import Graph, Outputs, Size, pattern
from .preprocessing import Preprocessing


class OnPhotos(Graph):
    """Another graph, with its preprocessing before it and `for_photo` after."""

    input_axes = ("batch", "height", "width", "channels")

    def __init__(self, graph: Graph, preprocessing: Preprocessing) -> None:
        preprocessing.check_known("Export without --preprocess, and do that step yourself.", in_graph=True)
        super().__init__(graph)
        self.preprocessing, self.settings, self.is_batched = preprocessing, graph.settings, graph.is_batched

    def forward(self, images: Tensor) -> Outputs:
        inputs = self.preprocessing.in_graph(images)
        return for_photo(self.model(inputs), self.settings, inputs.shape[2:], images.shape[1:3])

    def expected(self, images: Tensor, photo: Size | None = None) -> Outputs:
        return self.model.expected(self.preprocessing.in_graph(images), images.shape[1:3])

    def gap(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> tuple[float, float]:
        return self.model.gap(actual, expected)

    def outputs(self, example: Outputs, on_photo: bool = True) -> dict[str, str]:
        return self.model.outputs(example, on_photo)

    def example(self, batch: int, size: Size) -> Tensor:
        if bands := self.preprocessing.bands:
            values = pattern(batch, len(bands), size).permute(0, 2, 3, 1)
            return (values * torch.tensor(bands.std) + torch.tensor(bands.mean)).contiguous()
        return (128 + 48 * pattern(batch, 3, size)).clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()

    def examples(self, size: Size, dynamic_size: bool) -> list[Tensor]:
        """Those to check shrink by exactly 1 and 2, so that every runtime rounds their pixels alike."""
        resize = replace(self.preprocessing, steps=self.preprocessing.steps[:1])
        (height, width), (tall, narrow) = size, resize.size_of((size[0] * 5 // 4 + 3, size[1]))
        sizes = [(2 * height + 5, 3 * width + 9), resize.size_of(size), (2 * tall, 2 * narrow)]
        batches = (2, 1, 3) if self.is_batched else (1, 1, 1)
        return [self.example(batch, sides) for batch, sides in zip(batches, sizes, strict=True)]


def for_photo(
    outputs: Any, settings: Mapping[str, Any], seen: Sequence[int], photo: Sequence[int]
) -> Outputs:
    """A model's outputs for an input of the size `seen`, as `kanmix predict` gives them for the photo."""
    if settings["task"] == "classification":
        return outputs.sigmoid() if settings["activation"] == "sigmoid" else outputs.softmax(1)
    if settings["task"] == "segmentation":
        return F.interpolate(outputs, tuple(photo), mode="bilinear", align_corners=settings["align_corners"])
    if settings["task"] == "detection":
        boxes, *others = outputs
        sides = zip(boxes.unbind(1), (1, 0, 1, 0), strict=True)
        return torch.stack([side * photo[axis] / seen[axis] for side, axis in sides], 1), *others
    return outputs
