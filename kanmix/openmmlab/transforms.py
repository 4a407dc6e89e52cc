"""Steps of a data pipeline: reading a file as kanmix does, and sizing it as timm does."""

import io
from collections.abc import Sequence
from typing import Any

import mmcv
import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.fileio import LocalBackend, register_backend
from mmengine.registry import TRANSFORMS
from PIL import Image

from ..data.bands import Bands
from ..data.images import read_image
from ..errors import check_size, unknown
from .compat import many_bands

many_bands.install()


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Like LoadImageFromFile, but through `read_image`. `channels` is 'bgr', 'rgb' or 'grey'."""

    def __init__(self, channels: str = "bgr") -> None:
        if channels not in ("bgr", "rgb", "grey"):
            raise unknown("channels", channels, ("bgr", "rgb", "grey"))
        self.channels = channels

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if results.get("img_path") is not None:
            image = read_image(results["img_path"])
        else:  # mmpretrain's inferencers pass the pixels, in BGR or grey
            given = results["img"]
            image = Image.fromarray(given[..., ::-1] if given.ndim == 3 else given).convert("RGB")
        pixels = np.asarray(image.convert("L") if self.channels == "grey" else image)
        results["img"] = mmcv.rgb2bgr(pixels) if self.channels == "bgr" else pixels.copy()
        results["img_shape"] = results["ori_shape"] = pixels.shape[:2]
        return results


@TRANSFORMS.register_module()
class LoadImageBands(BaseTransform):
    """Gives every band of a file at its full depth, as (H, W, bands) in float32, with (x − mean) / std applied.

    So the zeros that later steps pad with are the mean, and the data preprocessor needs no mean of its own.
    """

    def __init__(self, dtype: str, mean: Sequence[float], std: Sequence[float]) -> None:
        self.bands = Bands(dtype, mean, std)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results["img"] = self.bands.normalised(self.bands.read(results["img_path"]))
        results["img_shape"] = results["ori_shape"] = results["img"].shape[:2]
        return results


@TRANSFORMS.register_module()
class ResizeToBox(BaseTransform):
    """Resize in proportion, to 'cover' a box of `scale` (height, width) or to lie 'inside' it."""

    def __init__(self, scale: Sequence[int], fit: str, interpolation: str = "bilinear") -> None:
        if fit not in ("cover", "inside"):
            raise unknown("fit", fit, ("cover", "inside"))
        self.size, self.fit, self.interpolation = check_size("scale", scale), fit, interpolation

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        sides = results["img"].shape[:2]
        ratios = (side / wanted for side, wanted in zip(sides, self.size, strict=True))
        ratio = min(ratios) if self.fit == "cover" else max(ratios)
        height, width = (max(1, round(side / ratio)) for side in sides)
        how = dict(interpolation=self.interpolation, backend="pillow")
        results["img"], results["img_shape"] = (
            mmcv.imresize(results["img"], (width, height), **how),
            (height, width),
        )
        return results


@TRANSFORMS.register_module()
class CenterCropOrPad(BaseTransform):
    """Take the centre, of `crop_size` (height, width). A side that is too short gets `pad_val` at both ends."""

    def __init__(self, crop_size: Sequence[int], pad_val: float | Sequence[float] = 0) -> None:
        self.size, self.pad_val = check_size("crop_size", crop_size), pad_val

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results["img"], results["img_shape"] = centre_of(results["img"], self.size, self.pad_val), self.size
        return results


def centre_of(image: np.ndarray, size: Sequence[int], pad_val: float | Sequence[float]) -> np.ndarray:
    """As torchvision and timm place it: an odd pixel of padding comes last, and a crop's margin rounds to even."""
    height, width = (max(side, kept) for side, kept in zip(image.shape, size, strict=False))
    padded = np.full((height, width, *image.shape[2:]), pad_val, image.dtype)
    top, left = (height - image.shape[0]) // 2, (width - image.shape[1]) // 2
    padded[top : top + image.shape[0], left : left + image.shape[1]] = image
    top, left = round((height - size[0]) / 2), round((width - size[1]) / 2)
    return padded[top : top + size[0], left : left + size[1]]


@register_backend("kanmix")
class DecodedImages(LocalBackend):
    """With `backend_args=dict(backend='kanmix')`, LoadImageFromFile gets the pixels of `read_image`.

    The inferencers of mmdet and mmseg need a step of that name, and keep its arguments.
    """

    def get(self, filepath: Any) -> bytes:
        uncompressed = io.BytesIO()
        read_image(filepath).save(uncompressed, "BMP")
        return uncompressed.getvalue()
