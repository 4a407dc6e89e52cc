"""The way from a photo to a model's input, as plain data that a file's metadata and its graph both follow."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import mmcv
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...data.bands import Bands
from ...data.images import File, read_image
from ...errors import KanmixError, check_size
from ...exporting.graphs import Size
from ..transforms import centre_of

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
    "cover": "in proportion, to just cover {0[0]}×{0[1]}, rounded to the nearest pixel",
    "inside": "in proportion, to just fit inside {0[0]}×{0[1]}, rounded to the nearest pixel",
    "exactly": "to a height of {0[0]} and a width of {0[1]}",
}
_SIZING = ("resize", "center_crop", "crop_or_pad")
_PREPROCESSORS = ("", "ClsDataPreprocessor", "DetDataPreprocessor", "SegDataPreProcessor")
_PACKING = ("PackInputs", "PackDetInputs", "PackSegInputs")
_GREY_WEIGHTS = (19595, 38470, 7471)  # ITU-R BT.601, in 65,536ths


@dataclass(frozen=True)
class Preprocessing:
    """Pixels of 0 to 255 in `channel_order` (RGB, BGR or grey) go through `steps`, then (x − mean) / std.

    If `channel_order` is 'stored', a file's own values of `dtype` are normalised first, and never rounded.
    """

    channel_order: str = "RGB"
    steps: Sequence[Step] = field(default_factory=list)
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    dtype: str = "uint8"

    @classmethod
    def from_config(cls, pipeline: Sequence[Step], preprocessor: Mapping[str, Any]) -> "Preprocessing":
        """A step that has no form here keeps its name and its settings."""
        order, steps, stored = "BGR", [], None
        for step in pipeline:
            if _kind(step) == "LoadImage":
                order = {"bgr": "BGR", "rgb": "RGB", "grey": "grey"}[step.get("channels", "bgr")]
            elif _kind(step) == "LoadImageFromFile":
                order = "grey" if step.get("color_type", "color").startswith("grayscale") else "BGR"
            elif _kind(step) == "LoadImageBands":
                stored = step
            elif _kind(step) not in _PACKING:
                steps.append(_plain_step(step))
        reverses = order != "grey" and any(map(preprocessor.get, ("to_rgb", "bgr_to_rgb", "rgb_to_bgr")))
        if _kind(preprocessor) not in _PREPROCESSORS or (stored and (reverses or preprocessor.get("mean"))):
            steps.append(_plain_step({"type": "data_preprocessor", **preprocessor}))
        if stored:
            return cls("stored", steps, list(stored["mean"]), list(stored["std"]), stored["dtype"])
        if reverses:
            order = order[::-1]
            steps = [{**step, "fill": step["fill"][::-1]} if "fill" in step else step for step in steps]
        return cls(order, steps, preprocessor.get("mean") or cls.mean, preprocessor.get("std") or cls.std)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> "Preprocessing":
        return cls(**{key.name: metadata[key.name] for key in fields(cls) if key.name in metadata})

    def as_metadata(self) -> dict[str, Any]:
        """With the lowest version that can say it."""
        facts = asdict(self)
        if self.bands:
            return {"version": 2, **facts}
        del facts["dtype"]
        return {"version": 1, "pixel_range": [0, 255], **facts}

    @property
    def bands(self) -> Bands | None:
        return Bands(self.dtype, self.mean, self.std) if self.channel_order == "stored" else None

    def read(self, path: File) -> np.ndarray:
        """What `with_libraries` and `in_graph` take."""
        return self.bands.read(path) if self.bands else np.array(read_image(path))

    def check_known(self, advice: str, in_graph: bool = False) -> None:
        for step in self.steps:
            if step["step"] not in _SIZING:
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
        others = [step for step in self.steps if step["step"] not in _SIZING]
        return replace(self, steps=[{**first, "fit": "exactly", "size": list(size)}, *others])

    def described(self) -> list[str]:
        if self.bands:
            return [
                f"take the {self.bands} as the file stores them, in float32",
                f"subtract the mean {list(self.mean)}, divide by the std {list(self.std)}, and put 0 for NaN",
                *map(_described, self.steps),
            ]
        return [
            f"take the {self.channel_order} pixels, from 0 to 255",
            *map(_described, self.steps),
            f"subtract the mean {list(self.mean)}, and divide by the std {list(self.std)}",
        ]

    def with_libraries(self, photo: np.ndarray) -> Tensor:
        """(H, W, C) to (C, h, w), resized by the library that the pipeline itself calls."""
        pixels = self._before_steps(torch.tensor(photo)).numpy()
        for step in self.steps:
            height, width = _size_after(step, *pixels.shape[:2])
            if step["step"] == "resize":
                how = dict(interpolation=step["interpolation"], backend=step["library"])
                planes = pixels[..., 0] if self.channel_order == "grey" else pixels
                pixels = np.atleast_3d(mmcv.imresize(planes, (width, height), **how))
            else:
                pixels = centre_of(pixels, (height, width), step.get("fill", 0))
        x = torch.from_numpy(pixels).permute(2, 0, 1).float()
        return x if self.bands else self._normalised(x)

    def in_graph(self, photos: Tensor) -> Tensor:
        """(B, H, W, C) to (B, C, h, w), in operators that export."""
        x = torch.stack(self._before_steps(photos).unbind(3), 1).float()
        for count, step in enumerate(self.steps, start=1):
            # Tracing cannot tell that a crop always fits, and the model should see a constant size if it does.
            size = replace(self, steps=self.steps[:count]).fixed_size or _size_after(step, *x.shape[2:])
            if step["step"] == "resize":
                x = _resized(x, size, step["interpolation"], step["antialias"], in_bytes=not self.bands)
            else:
                x = _centre(x, size, step.get("fill"))
        return x if self.bands else self._normalised(x)

    def _before_steps(self, photo: Tensor) -> Tensor:
        if not self.bands:
            return self._in_order(photo)
        x = (photo - photo.new_tensor(self.mean)) / photo.new_tensor(self.std)
        return torch.where(x.isnan(), 0, x)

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
    if kind == "ResizeToBox":
        return _resize({**step, "backend": "pillow"}, step["fit"], check_size("scale", step["scale"]))
    if kind == "CenterCropOrPad":
        fill = np.atleast_1d(step.get("pad_val", 0)).tolist()
        return dict(step="crop_or_pad", size=check_size("crop_size", step["crop_size"]), fill=fill)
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
    if step["step"] == "crop_or_pad":
        height, width = step["size"]
        return f"crop the centre, or pad with {step['fill']}, to a height of {height} and a width of {width}"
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
    if step["step"] == "crop_or_pad" or step["fit"] == "exactly":
        return size[0], size[1]
    if step["fit"] in ("cover", "inside"):
        limit = (torch.sym_min if step["fit"] == "cover" else torch.sym_max)(
            height * size[1], width * size[0]
        )
        tall, wide = (_rounded(side * size[0] * size[1], limit) for side in (height, width))
        return torch.sym_max(1, tall), torch.sym_max(1, wide)
    if step["fit"] == "within":
        limit = torch.sym_max(long * min(size), short * max(size))
        return tuple((2 * side * size[0] * size[1] + limit) // (2 * limit) for side in (height, width))
    fitted = dict(short_side=short, long_side=long, height=height, width=width)[step["fit"]]
    return size * height // fitted, size * width // fitted


def _rounded(dividend: Any, divisor: Any) -> Any:
    """The quotient as Python rounds it, with a tie going to the even number."""
    is_odd = dividend // divisor % 2
    return (2 * dividend + divisor - 1 + is_odd) // (2 * divisor)


def _centre(x: Tensor, size: Size, fill: Sequence[float] | None) -> Tensor:
    """As `centre_of`. With no `fill`, the image is at least that large."""
    for axis, kept in enumerate(size, start=2):
        side = x.shape[axis]
        places = torch.arange(kept, device=x.device)
        if fill is None:
            x = x.index_select(axis, places + _rounded(side - kept, 2))
            continue
        padded = torch.sym_max(side, kept)
        places = places + _rounded(padded - kept, 2) - (padded - side) // 2
        nearest = places.clamp(0, side - 1)
        is_inside = (places == nearest)[:, None] if axis == 2 else places == nearest
        x = torch.where(is_inside, x.index_select(axis, nearest), x.new_tensor(fill).view(-1, 1, 1))
    return x


def _resized(x: Tensor, size: Size, interpolation: str, antialias: bool, in_bytes: bool) -> Tensor:
    """Pillow, which antialiases, rounds to bytes after each axis, and OpenCV only at the end."""

    def resize(x: Tensor, size: Size) -> Tensor:
        x = F.interpolate(x, size, mode=interpolation, antialias=antialias)
        return (x + 0.5).floor().clamp(0, 255) if in_bytes else x

    if not antialias:
        return resize(x, size)
    for side in reversed(size):  # always along rows: torch's antialiasing is wrong down a single column
        x = resize(x, (x.shape[2], side)).transpose(2, 3)
    return x.contiguous()
