"""Decoding an image file: as the picture that a viewer shows, or as the values that it stores."""

import io
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps

from ..errors import KanmixError, listing
from .tiff import SIGNATURES, Tiff, is_plain_photo

File = str | os.PathLike[str]

IMAGE_SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MAX_PIXELS = 80_000_000
#: A resize brings the short side to the model's size, so its memory grows with this ratio.
MAX_ASPECT = 200
_MAX_VALUES = 4 * MAX_PIXELS
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")
_PNG_SIGNATURE, _PNG_HEADER = b"\x89PNG", 26
_PNG_BANDS = {0: 1, 2: 3, 4: 2, 6: 4}  # by the colour type
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that exchange width and height
#: For an EXIF orientation, the axes to reverse after any such exchange.
_REVERSED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
#: Rasters mark missing data with values near the end of float32's range.
_NO_DATA = 1e30
_TIMED_FILES, _LARGEST_BATCH = 8, 64
_SECONDS_FOR_THREADS = 5e-4  # on quicker files, threads only fight for the interpreter


class Form(NamedTuple):
    """How a file stores its pixels."""

    bands: int = 3
    dtype: str = "uint8"
    #: Whether the file calls its last band transparency.
    has_alpha: bool = False
    #: Whether it is grey or RGB in 8 or 16 bits, which `read_image` can show.
    is_picture: bool = True

    @property
    def is_photo(self) -> bool:
        return self.is_picture and self.dtype == "uint8"

    def __str__(self) -> str:
        return f"{self.bands} {'band' if self.bands == 1 else 'bands'} of {self.dtype}"


@contextmanager
def _naming(path: File) -> Iterator[None]:
    """Whatever goes wrong with the file is an error that names it."""
    try:
        yield
    except KanmixError:
        raise
    except Image.DecompressionBombError:
        raise KanmixError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise KanmixError(f"{path} is not an image in a known format ({', '.join(_FORMATS)})") from None
    except Exception as error:  # on a damaged file, each decoder has errors of its own
        raise KanmixError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _check_size(width: int, height: int, bands: int = 1) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if width * height * bands > _MAX_VALUES:
        raise ValueError(f"its {bands} bands hold over {_MAX_VALUES:,} values; cut it into tiles")
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ValueError(f"at {width}×{height}, one side is over {MAX_ASPECT} times the other")


@contextmanager
def _with_pillow(path: File, content: bytes | None = None) -> Iterator[Image.Image]:
    with (
        _naming(path),
        Image.open(path if content is None else io.BytesIO(content), formats=_FORMATS) as image,
    ):
        _check_size(*image.size)
        yield image


@contextmanager
def _with_tifffile(path: File, content: bytes | None = None) -> Iterator[Tiff]:
    with _naming(path), tifffile.TiffFile(path if content is None else io.BytesIO(content)) as file:
        tiff = Tiff(file)
        _check_size(tiff.width, tiff.height, tiff.bands)
        yield tiff


def _header(path: File, content: bytes | None = None) -> bytes:
    if content is not None:
        return content[:_PNG_HEADER]
    with _naming(path), open(path, "rb", buffering=0) as file:
        return file.read(_PNG_HEADER)


def form_of(path: File, content: bytes | None = None) -> Form:
    """From the header of the file, or of its `content`. A volume is an error."""
    header = _header(path, content)
    if header.startswith(SIGNATURES):
        with _naming(path), tifffile.TiffFile(path if content is None else io.BytesIO(content)) as file:
            return _tiff_form(file)
    if header.startswith(_PNG_SIGNATURE) and len(header) == _PNG_HEADER and header[25] in _PNG_BANDS:
        bands = _PNG_BANDS[header[25]]  # Pillow does not tell the depth of a PNG in colour
        return Form(bands, "uint16" if header[24] == 16 else "uint8", has_alpha=bands in (2, 4))
    if header.startswith((b"P2", b"P5", b"P6")):
        with _with_pillow(path, content) as image:
            is_deep = image.mode == "I" or _largest_ppm_value(image) > 255
            return Form(len(image.getbands()), "uint16" if is_deep else "uint8")
    return Form()


def _tiff_form(file: tifffile.TiffFile) -> Form:
    if is_plain_photo(file):
        return Form(file.pages.first.samplesperpixel)
    tiff = Tiff(file)
    if tiff.has_coded_colours:
        return Form()
    dtype = "float32" if tiff.series.dtype.kind == "f" else tiff.series.dtype.name
    return Form(tiff.bands, dtype, tiff.has_alpha, tiff.is_picture)


def _largest_ppm_value(image: Any) -> int:
    return image.tile[0].args[1] if image.tile[0].codec_name == "ppm" else 255


@contextmanager
def open_image(path: File) -> Iterator[Image.Image]:
    """A file of one picture, not yet decoded. Whatever goes wrong with it is an error that names it."""
    with _with_pillow(path) as image:
        if image.format == "TIFF":  # Pillow would take the first of several pages
            with _with_tifffile(path) as tiff:
                if tiff.bands > tiff.page.samplesperpixel:
                    raise ValueError(f"it holds {tiff.bands} bands, and not one picture")
        yield image


def read_image(path: File, content: bytes | None = None, draft: bool = False) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, on white where it is transparent.

    With `draft`, a JPEG still reads all its data, but comes at an eighth of its size.
    """
    try:
        with _with_pillow(path, content) as image:
            if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):  # a 16-bit PGM is 'I'
                raise ValueError("its signed or 32-bit values have no fixed range")
            if draft:
                image.draft(None, (1, 1))
            image.load()
            if image.format != "JPEG" or "exif" in image.info or "xmp" in image.info:  # asking takes time
                ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):  # Pillow's own conversion clips at 255
                image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return image if image.mode == "RGB" else image.convert("RGB")
    except KanmixError:
        check_picture(path, content)  # this cause is the better one
        raise


def check_picture(path: File, content: bytes | None = None) -> None:
    """Raise if the file holds more slices or bands than `read_image` would show."""
    if not (form := form_of(path, content)).is_picture:
        raise KanmixError(f"{path} holds {form}, and this model takes grey or RGB pictures") from None


def read_values(path: File, content: bytes | None = None) -> np.ndarray:
    """Every band as it is stored: upright, (H, W, bands) in float32, with NaN where there is no data."""
    form = form_of(path, content)
    if form == Form():
        return np.asarray(read_image(path, content), np.float32)
    if _header(path, content).startswith(SIGNATURES):
        with _with_tifffile(path, content) as tiff:
            pixels, orientation = tiff.pixels(), tiff.orientation
        if form.dtype == "float32":
            pixels[np.abs(pixels) > _NO_DATA] = np.nan
    else:
        with _with_pillow(path, content) as image:
            is_cut = form.dtype == "uint16" and form.bands > 1  # Pillow has only 8 bits for these
            stored = _deep_colours(image) if is_cut else image.convert("L") if image.mode == "1" else image
            pixels = np.atleast_3d(np.array(stored, np.float32))[..., : form.bands]
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if orientation in _QUARTER_TURNS:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(np.flip(pixels, _REVERSED_AXES.get(orientation, ())))


def _deep_colours(image: Any) -> np.ndarray:
    if image.format == "PPM":
        image.fp.seek(image.tile[0].offset)
        values = np.frombuffer(image.fp.read(), ">u2", 3 * image.width * image.height)
        return values.reshape(image.height, image.width, 3)
    import imagecodecs

    image.fp.seek(0)
    return imagecodecs.png_decode(image.fp.read())


def upright_size(path: File) -> tuple[int, int]:
    """The (width, height) that `read_image` and `read_values` give."""
    if _header(path).startswith(SIGNATURES):
        with _with_tifffile(path) as tiff:
            size, orientation = (tiff.width, tiff.height), tiff.orientation
    else:
        with _with_pillow(path) as image:
            size, orientation = image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    return size[::-1] if orientation in _QUARTER_TURNS else size


def for_each_file(action: Callable[[Any], object], paths: Sequence[Any], threads: int | None = None) -> None:
    """Act on every file, and raise one error that names those that fail."""

    def failures(batch: Sequence[Any]) -> list[str]:
        found = []
        for path in batch:
            try:
                action(path)
            except KanmixError as error:
                found.append(str(error))
        return found

    problems, seconds = [], [0.0]
    for path in paths[:_TIMED_FILES]:
        began = time.perf_counter()
        problems += failures([path])
        seconds.append(time.perf_counter() - began)
    threads = threads or min(16, os.cpu_count() or 1)
    size = min(_LARGEST_BATCH, 1 + len(paths) // (4 * threads))
    batches = (paths[start : start + size] for start in range(_TIMED_FILES, len(paths), size))
    with ThreadPoolExecutor(threads) as pool:
        each = pool.map if statistics.median(seconds) > _SECONDS_FOR_THREADS else map
        problems += [problem for found in each(failures, batches) for problem in found]
    if problems:
        raise KanmixError("Remove or replace these files:\n  " + listing(problems, "\n  "))


def check_image(path: File, content: bytes | None = None) -> None:
    """Decode the file as quickly as will show any damage. A volume is an error too."""
    if _header(path, content).startswith(SIGNATURES) and not form_of(path, content).is_photo:
        read_values(path, content)
    else:
        read_image(path, content, draft=True)


def check_images(paths: Sequence[str]) -> None:
    """Decode every file, and raise an error that names those that fail."""
    for_each_file(check_image, paths)
