"""What a TIFF file holds: one picture, a stack of bands, or a volume."""

import math
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: tifffile's letters for the samples of a pixel, channels, and wavelengths.
_BAND_AXES = "SCE"
_FEW_BANDS = 16


def is_plain_photo(file: tifffile.TiffFile) -> bool:
    """Whether it is one page of 8-bit grey or RGB. Its tags tell that in half the time that `Tiff` takes."""
    page = file.pages.first
    kind = page.photometric, page.samplesperpixel
    if kind not in ((PHOTOMETRIC.MINISBLACK, 1), (PHOTOMETRIC.RGB, 3)) or page.dtype != np.uint8:
        return False
    # ImageJ and tifffile may save a stack with one page of tags.
    is_stack = "images=" in page.description or "truncated" in page.description
    return len(file.pages) == 1 and not is_stack and page.imagedepth == 1


class Tiff:
    """The first image in an open file, without its thumbnails and overviews. A volume is a ValueError."""

    def __init__(self, file: tifffile.TiffFile) -> None:
        self.series: Any = file.series[0]
        self.page: Any = self.series.keyframe
        axes, shape = self.series.axes, self.series.shape
        if self.series.kind == "shaped" and axes == "QYX" and _ends_in_bands(shape):
            axes = "YXC"
        self.axes = axes
        self.height, self.width = (shape[axes.index(axis)] for axis in "YX")
        self.bands = math.prod(size for axis, size in zip(axes, shape, strict=True) if axis in _BAND_AXES)
        # Slices that were written one by one are a series each.
        alike = [each for each in file.series if each.shape == shape and not each.keyframe.is_mask]
        slices = len(alike) * math.prod(shape) // (self.height * self.width * self.bands)
        if slices > 1:
            raise ValueError(
                f"it is a volume of {slices} slices, and the models take flat images. Save each slice as a file. "
                "If they are the bands of one image, save them with tifffile.imwrite(file, height_width_bands, "
                "photometric='minisblack', planarconfig='contig')"
            )
        self.orientation = int(self.page.tags.valueof("Orientation", 1))
        self.has_alpha = bool(
            {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & {*self.page.extrasamples[-1:]}
        )

    @property
    def has_coded_colours(self) -> bool:
        """Whether its values mean colours only after a conversion, as a palette's or CMYK's do."""
        is_plain = self.page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
        return self.page.bitspersample < 8 or (self.page.bitspersample == 8 and not is_plain)

    @property
    def is_picture(self) -> bool:
        """Whether it is grey or RGB, in 8 or 16 bits, as a viewer could show it."""
        colours = 3 if self.page.photometric == PHOTOMETRIC.RGB else 1
        return (
            self.series.dtype.name in ("uint8", "uint16")
            and self.bands == self.page.samplesperpixel == colours + self.has_alpha
        )

    def pixels(self) -> np.ndarray:
        """(H, W, bands) in float32, with NaN where GDAL's tag says that there is no data."""
        stored = np.moveaxis(self.series.asarray(), [self.axes.index(axis) for axis in "YX"], [0, 1])
        stored = stored.reshape(self.height, self.width, self.bands)
        if stored.dtype.kind == "c":
            raise ValueError("its values are complex; save their real and imaginary parts as two bands")
        if self.page.photometric == PHOTOMETRIC.MINISWHITE and stored.dtype.kind == "u":
            stored = 2**self.page.bitspersample - 1 - stored
        with np.errstate(over="ignore"):  # the largest float64 is a common mark for no data
            pixels = stored.astype(np.float32)
            if "GDAL_NODATA" in self.page.tags:
                pixels[stored == float(self.page.tags.valueof("GDAL_NODATA").replace(",", "."))] = np.nan
        return pixels


def _ends_in_bands(shape: tuple[int, ...]) -> bool:
    """By default tifffile saves an (H, W, bands) array as H pages, and notes only its shape."""
    side, last = min(shape[:2]), shape[2]
    return last < side and (last <= _FEW_BANDS or 4 * last <= side)
