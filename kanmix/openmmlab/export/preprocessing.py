"""The way from a photo to a model's input, as plain data that a file's metadata and its graph both follow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import mmcv
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import KanmixError, check_size
from ...exporting.graphs import Size

Step = Mapping[str, Any]

#: The step that stands for the pipeline of a config that has none.
UNKNOWN = "unknown"

_EDGES = {"short": "short_side", "long": "long_side", "height": "height", "width": "width"}
_FITS = {
    "short_side": "so that the short side is {0}, and the other is rounded down",
    "long_side": "so that the long side is {0}, and the other is rounded down",
    "height": "to a height of {0}, with the width in proportion and rounded down",
    "width": "to a width of {0}, with the height in proportion and rounded down",
    "within": "in proportion, to fit {0[0]}×{0[1]} upright or on its side, rounded to the nearest pixel",
    "exactly": "to a height of {0[0]} and a width of {0[1]}",
}
_PREPROCESSORS = ("", "ClsDataPreprocessor", "DetDataPreprocessor", "SegDataPreProcessor")
_PACKING = ("PackInputs", "PackDetInputs", "PackSegInputs")
_GREY_WEIGHTS = (19595, 38470, 7471)  # ITU-R BT.601, in 65,536ths


@dataclass(frozen=True)
class Preprocessing:
    """Pixels of 0 to 255 in `channel_order` (RGB, BGR or grey) go through `steps`, then (x − mean) / std."""

    channel_order: str = "RGB"
    steps: Sequence[Step] = field(default_factory=list)
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)

    @classmethod
    def from_config(cls, pipeline: Sequence[Step], preprocessor: Mapping[str, Any]) -> "Preprocessing":
        """A step that has no form here keeps its name and its settings."""
        order, steps = "BGR", []
        for step in pipeline:
            if _kind(step) == "LoadImage":
                order = {"bgr": "BGR", "rgb": "RGB", "grey": "grey"}[step.get("channels", "bgr")]
            elif _kind(step) == "LoadImageFromFile":
                order = "grey" if step.get("color_type", "color").startswith("grayscale") else "BGR"
            elif _kind(step) not in _PACKING:
                steps.append(_plain_step(step))
        if _kind(preprocessor) not in _PREPROCESSORS:
            steps.append(_plain_step(preprocessor))
        if order != "grey" and any(map(preprocessor.get, ("to_rgb", "bgr_to_rgb", "rgb_to_bgr"))):
            order = order[::-1]
        return cls(order, steps, preprocessor.get("mean") or cls.mean, preprocessor.get("std") or cls.std)

    def check_known(self, advice: str, in_graph: bool = False) -> None:
        for step in self.steps:
            if step["step"] not in ("resize", "center_crop"):
                raise KanmixError(f"The pipeline's step {step['step']} cannot be exported. {advice}")
            if in_graph and step.get("interpolation", "bilinear") not in ("bilinear", "bicubic"):
                raise KanmixError(
                    f"The pipeline's resize with {step['interpolation']} interpolation cannot be exported; "
                    f"bilinear and bicubic can. {advice}"
                )

    @property
    def fixed_size(self) -> Size | None:
        """The size that it gives every photo, if there is one."""
        sizes = {self.size_of(photo) for photo in ((1, 1), (50, 10_000), (10_000, 50), (10_000, 10_000))}
        return sizes.pop() if len(sizes) == 1 else None

    def size_of(self, photo: Size) -> Size:
        for step in self.steps:
            photo = _size_after(step, *photo)
        return photo

    def ending_at(self, size: Size) -> "Preprocessing":
        """Itself if it always gives that size, or else with one resize in place of its own and of its crops."""
        if self.fixed_size == size:
            return self
        first = next((step for step in self.steps if step["step"] == "resize"), _resize({}, "exactly", size))
        others = [step for step in self.steps if step["step"] not in ("resize", "center_crop")]
        return replace(self, steps=[{**first, "fit": "exactly", "size": list(size)}, *others])

    def described(self) -> list[str]:
        return [
            f"take the {self.channel_order} pixels, from 0 to 255",
            *map(_described, self.steps),
            f"subtract the mean {list(self.mean)}, and divide by the std {list(self.std)}",
        ]

    def with_libraries(self, photo: np.ndarray) -> Tensor:
        """(H, W, 3) RGB bytes to (C, h, w), resized by the library that the pipeline itself calls."""
        pixels = self._in_order(torch.tensor(photo)).numpy()
        for step in self.steps:
            height, width = _size_after(step, *pixels.shape[:2])
            if step["step"] == "resize":
                how = dict(interpolation=step["interpolation"], backend=step["library"])
                planes = pixels[..., 0] if self.channel_order == "grey" else pixels
                pixels = np.atleast_3d(mmcv.imresize(planes, (width, height), **how))
            else:
                top, left = _margin(pixels.shape[0], height), _margin(pixels.shape[1], width)
                pixels = pixels[top : top + height, left : left + width]
        return self._normalised(torch.from_numpy(pixels).permute(2, 0, 1).float())

    def in_graph(self, photos: Tensor) -> Tensor:
        """(B, H, W, 3) RGB bytes to (B, C, h, w), in operators that export."""
        x = torch.stack(self._in_order(photos).unbind(3), 1).float()
        for count, step in enumerate(self.steps, start=1):
            # Tracing cannot tell that a crop always fits, and the model should see a constant size if it does.
            size = replace(self, steps=self.steps[:count]).fixed_size or _size_after(step, *x.shape[2:])
            if step["step"] == "resize":
                x = _resized(x, size, step["interpolation"], step["antialias"])
            else:
                for axis, side in enumerate(size, start=2):
                    x = x.index_select(
                        axis, torch.arange(side, device=x.device) + _margin(x.shape[axis], side)
                    )
        return self._normalised(x)

    def _in_order(self, rgb: Tensor) -> Tensor:
        if self.channel_order != "grey":
            return rgb.flip(-1) if self.channel_order == "BGR" else rgb
        grey = sum(
            (weight * x for weight, x in zip(_GREY_WEIGHTS, rgb.int().split(1, -1), strict=True)), 2**15
        )
        return torch.div(grey, 2**16, rounding_mode="floor").to(torch.uint8)

    def _normalised(self, x: Tensor) -> Tensor:
        mean, std = (
            torch.tensor(v, dtype=x.dtype).view(-1, 1, 1).to(x.device) for v in (self.mean, self.std)
        )
        return (x - mean) / std


def _kind(step: Step) -> str:
    kind = step.get("type", "")
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2]


def _plain_step(step: Step) -> Step:
    """OpenMMLab gives a size as (width, height). Here the height is first."""
    kind = _kind(step)
    if kind == "ResizeEdge":
        return _resize(step, _EDGES[step.get("edge", "short")], step["scale"])
    if kind == "Resize" and step.get("scale"):
        fit = "within" if step.get("keep_ratio") else "exactly"
        return _resize(step, fit, check_size("scale", step["scale"])[::-1])
    if kind == "CenterCrop" and not step.get("auto_pad"):
        return dict(step="center_crop", size=check_size("crop_size", step["crop_size"])[::-1])
    return dict(step=kind, settings={key: repr(value) for key, value in step.items() if key != "type"})


def _resize(step: Step, fit: str, size: int | Size) -> Step:
    library, interpolation = step.get("backend") or "cv2", step.get("interpolation", "bilinear")
    return dict(
        step="resize",
        fit=fit,
        size=size,
        interpolation=interpolation,
        antialias=library == "pillow" and interpolation != "nearest",
        library=library,
    )


def _described(step: Step) -> str:
    if step["step"] == "resize":
        how = f"{step['interpolation']}, {'with' if step['antialias'] else 'no'} antialiasing"
        return f"resize {_FITS[step['fit']].format(step['size'])} ({how}, as {step['library']} does)"
    if step["step"] == "center_crop":
        return "crop the centre, to a height of {} and a width of {}".format(*step["size"])
    if step["step"] == UNKNOWN:
        return "resize and crop as the model was tested; its config has no pipeline that says how"
    return f"apply {step['step']}({', '.join(map('='.join, step['settings'].items()))})"


def _size_after(step: Step, height: Any, width: Any) -> Size:
    """In whole numbers and with no branch on the sides, so that they may be symbols."""
    size, short, long = step.get("size"), torch.sym_min(height, width), torch.sym_max(height, width)
    if size is None:
        return height, width
    if step["step"] == "center_crop":
        return torch.sym_min(height, size[0]), torch.sym_min(width, size[1])
    if step["fit"] == "exactly":
        return size[0], size[1]
    if step["fit"] == "within":
        limit = torch.sym_max(long * min(size), short * max(size))
        return tuple((2 * side * size[0] * size[1] + limit) // (2 * limit) for side in (height, width))
    fitted = dict(short_side=short, long_side=long, height=height, width=width)[step["fit"]]
    return size * height // fitted, size * width // fitted


def _margin(side: int, kept: int) -> int:
    """Half of what a crop removes, with a tie rounded to the even number."""
    return (side - kept + (side - kept) // 2 % 2) // 2


def _resized(x: Tensor, size: Size, interpolation: str, antialias: bool) -> Tensor:
    """Pillow, which antialiases, rounds to bytes after each axis, and OpenCV only at the end."""

    def to_bytes(x: Tensor, size: Size) -> Tensor:
        return (F.interpolate(x, size, mode=interpolation, antialias=antialias) + 0.5).floor().clamp(0, 255)

    if not antialias:
        return to_bytes(x, size)
    for side in reversed(size):  # always along rows: torch's antialiasing is wrong down a single column
        x = to_bytes(x, (x.shape[2], side)).transpose(2, 3)
    return x.contiguous()
