"""Letting mmcv resize and pad any image. With Pillow it takes only bytes, and OpenCV limits the channels."""

import functools
from typing import Any

import mmcv
import numpy as np
from mmcv.image import geometric
from PIL import Image

_MOST_OPENCV_BANDS = 4
_mmcv_resize, _mmcv_pad = geometric.imresize, geometric.impad


def _has_many_bands(image: np.ndarray) -> bool:
    return image.ndim == 3 and image.shape[2] > _MOST_OPENCV_BANDS


@functools.wraps(_mmcv_resize)
def _resize(
    img: np.ndarray,
    size: tuple[int, int],
    return_scale: bool = False,
    interpolation: str = "bilinear",
    out: np.ndarray | None = None,
    backend: str | None = None,
) -> Any:
    if backend == "pillow" and img.dtype == np.float32:
        method = geometric.pillow_interp_codes[interpolation]
        planes = np.ascontiguousarray(np.moveaxis(np.atleast_3d(img), 2, 0))
        resized = np.dstack([np.asarray(Image.fromarray(plane).resize(size, method)) for plane in planes])
        resized = resized.reshape(*resized.shape[:2], *img.shape[2:])
    elif _has_many_bands(img) and out is None:
        resized = np.dstack(
            [_mmcv_resize(part, size, False, interpolation, None, backend) for part in _parts(img)]
        )
    else:
        return _mmcv_resize(img, size, return_scale, interpolation, out, backend)
    return (resized, size[0] / img.shape[1], size[1] / img.shape[0]) if return_scale else resized


@functools.wraps(_mmcv_pad)
def _pad(img: np.ndarray, *, pad_val: Any = 0, **how: Any) -> np.ndarray:
    if not _has_many_bands(img):
        return _mmcv_pad(img, pad_val=pad_val, **how)
    values = np.broadcast_to(pad_val, img.shape[2]).tolist()
    return np.dstack([_mmcv_pad(img[..., band], pad_val=value, **how) for band, value in enumerate(values)])


def _parts(image: np.ndarray) -> list[np.ndarray]:
    return np.split(image, range(_MOST_OPENCV_BANDS, image.shape[2], _MOST_OPENCV_BANDS), axis=2)


def install() -> None:
    """Ordinary images still go to mmcv's own functions."""
    for module in (mmcv, mmcv.image, geometric):
        module.imresize, module.impad = _resize, _pad
