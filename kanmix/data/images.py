"""Reading users' image files."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from ..errors import KanmixError, listing

IMAGE_SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM")


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """The file, not yet decoded. Whatever goes wrong with it is an error that names it."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.mode in ("I", "F"):
                raise ValueError("its signed or 32-bit values have no fixed range; save it with 8 or 16 bits")
            yield image
    except Image.DecompressionBombError:
        raise KanmixError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise KanmixError(f"{path} is not an image in a known format ({', '.join(_FORMATS)})") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise KanmixError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def read_image(path: str | os.PathLike[str]) -> Image.Image:
    """The picture as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    with open_image(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
            image = Image.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def check_images(paths: Sequence[str]) -> None:
    """Decode every file, and raise an error that names those that fail."""

    def failures(start: int) -> list[str]:
        found = []
        for path in paths[start : start + batch]:
            try:
                with open_image(path) as image:
                    image.draft(None, (1, 1))  # a JPEG still reads all its data, at an eighth of its size
                    image.load()
            except KanmixError as error:
                found.append(str(error))
        return found

    batch = 256
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        problems = [problem for found in pool.map(failures, range(0, len(paths), batch)) for problem in found]
    if problems:
        raise KanmixError(f"Remove or replace these images:\n  {listing(problems, chr(10) + '  ')}")
