"""A model as a file will hold it, with what that file must agree with."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import KanmixError

Size = tuple[int, int]
Outputs = Tensor | Sequence[Tensor]

#: The largest difference from PyTorch that passes; times an output's largest value, where that is over 1.
TOLERANCE = 1e-4
#: The same for a model in which rounding settles near ties, so that no two runtimes agree as closely.
TOLERANCE_WITH_TIES = 1e-2


class Graph(nn.Module):
    """Any module of normalised images. `settings` go into the metadata, and `for_photo` follows them."""

    #: Whether the file takes more than one image at a time.
    is_batched = True
    input_axes = ("batch", "channels", "height", "width")

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model
        self.settings: dict[str, Any] = dict(task="features")
        self.names: list[str] = []
        has_ties = any(getattr(module, "has_near_ties", False) for module in model.modules())
        self.tolerance = TOLERANCE_WITH_TIES if has_ties else TOLERANCE

    def forward(self, images: Tensor) -> Outputs:
        outputs = self.model(images)
        if isinstance(outputs, Tensor):
            return outputs
        named = _named_tensors(outputs, "" if isinstance(outputs, Mapping) else "features")
        if not torch.compiler.is_exporting():
            self.names = list(named)
        return tuple(named.values())

    def expected(self, images: Tensor, photo: Size | None = None) -> Outputs:
        """The model's own answer: for the images as they are, or for the photos of that size that they came from."""
        return self(images)

    def gap(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> tuple[float, float]:
        """How far the file is from the model, and the size of the values against which that is judged."""
        for got, wanted in zip(actual, expected, strict=True):
            if got.shape != wanted.shape:
                raise ValueError(f"an output is {tuple(got.shape)}, not {tuple(wanted.shape)}.")
        gaps = torch.stack([(got - wanted).abs().max() for got, wanted in zip(actual, expected, strict=True)])
        scales = torch.stack([wanted.abs().max().clamp(min=1) for wanted in expected])
        worst = (gaps / scales).argmax()
        return gaps[worst].item(), scales[worst].item()

    def outputs(self, example: Outputs, on_photo: bool = False) -> dict[str, str]:
        """The name and the meaning of each."""
        if isinstance(example, Tensor):
            return {"logits": "the model's output"}
        names = self.names or [f"features_{index}" for index in range(len(example))]
        return {name: _axes(maps) for name, maps in zip(names, example, strict=True)}

    def example(self, batch: int, size: Size) -> Tensor:
        layers = (layer for layer in self.modules() if isinstance(layer, nn.Conv2d))
        return pattern(batch, next((layer.in_channels for layer in layers), 3), size)

    def examples(self, size: Size, dynamic_size: bool) -> list[Tensor]:
        """An input to trace with, and then those to check."""
        height, width = size
        sizes = [(2 * height + 5, 2 * width + 9), size, (height * 3 // 4 + 1, width * 5 // 4 + 3)]
        batches = (2, 1, 3) if self.is_batched else (1, 1, 1)
        return [
            self.example(batch, sides if dynamic_size else size)
            for batch, sides in zip(batches, sizes, strict=True)
        ]


def _named_tensors(outputs: Any, name: str) -> dict[str, Tensor]:
    """Those in nested lists and dicts, as the output of a transformers model is."""
    if isinstance(outputs, Tensor):
        return {name: outputs}
    if outputs is None:
        return {}
    if not isinstance(outputs, Mapping | list | tuple):
        raise KanmixError(
            f"A file gives only tensors, and the model's output holds a {type(outputs).__name__}."
        )
    named = {}
    for key, part in outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs):
        named.update(_named_tensors(part, f"{name}_{key}" if name else str(key)))
    return named


def as_tuple(outputs: Outputs) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def _axes(maps: Tensor) -> str:
    return "(batch, channels, rows, columns)" if maps.ndim == 4 else f"{maps.ndim} axes"


def pattern(batch: int, channels: int, size: Size) -> Tensor:
    """Noise on blobs, since in noise alone a detector finds nothing to check."""
    generator = torch.Generator().manual_seed(0)
    blobs = torch.randn(batch, channels, *(side // 24 + 1 for side in size), generator=generator)
    noise = torch.randn(batch, channels, *size, generator=generator)
    return F.interpolate(blobs, size, mode="bicubic") + 0.3 * noise
