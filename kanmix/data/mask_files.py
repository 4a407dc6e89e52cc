"""A mask's values, and the classes that they stand for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from PIL.ImageFilter import MinFilter

from ..errors import KanmixError, listing
from .images import open_image

VOID = 255
_COLOUR = 1 << 24  # above every grey


def colour_value(red: Any, green: Any, blue: Any) -> Any:
    """One number for a colour, which for a grey is that grey."""
    return np.where((red == green) & (green == blue), red, _COLOUR | red << 16 | green << 8 | blue)


def is_colour(value: int) -> bool:
    return value >= _COLOUR


def value_text(value: int, as_colour: bool = False) -> str:
    if is_colour(value):
        return f"#{value - _COLOUR:06x}"
    return f"#{value * 0x010101:06x}" if as_colour else str(value)


def parse_value(text: str) -> int:
    """The opposite of `value_text`."""
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return int(colour_value(*bytes.fromhex(text[1:])))
    if not text.isdecimal():
        raise KanmixError(f'A mask\'s value is a number or a colour such as "#ff0000", not {text!r}.')
    return int(text)


def _two_tones(image: Image.Image) -> np.ndarray:
    """JPEG blurs a mask's values. They can be restored if it was black and one plain colour, such as white."""
    pixels = np.asarray(image.convert("RGB"))
    level = pixels.max(axis=2)
    if not level.any():
        return level
    tone = np.array([0, 128, VOID])[
        np.digitize(np.percentile(pixels[level > level.max() // 2], 90, 0), [64, 192])
    ]
    is_marked = level >= (tone.max() + 1) // 2
    strays = np.abs(pixels - is_marked[..., None] * tone.astype(np.int16)).max(axis=2) > tone.max() // 4
    # Along an edge there are always some. Those of a third tone fill an area.
    if not tone.any() or (
        strays.any() and Image.fromarray(strays).convert("L").filter(MinFilter(5)).getbbox()
    ):
        raise ValueError("JPEG changes a mask's values, unless it is black and white; save the masks as PNG")
    return is_marked * colour_value(*tone)


def read_mask(path: str) -> tuple[np.ndarray, np.ndarray | None]:
    """The (H, W) greys, colours or palette indices of a mask; and for indices, the colour of each."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.format == "JPEG":
            return _two_tones(image), None
        if len(image.getbands()) > 1:
            return colour_value(*np.asarray(image.convert("RGB"), np.int32).transpose(2, 0, 1)), None
        values = np.asarray(image)
        if values.min() < 0 or values.max() >= _COLOUR or (image.mode == "F" and (values % 1).any()):
            raise ValueError("a mask's values must be whole numbers from 0")
        colours = [0, 0, 0, VOID, VOID, VOID] if image.mode == "1" else image.getpalette()
    palette = None if colours is None else colour_value(*np.resize(colours, (VOID + 1, 3)).T)
    return values.astype(np.int32 if values.max() > VOID else np.uint8), palette


@dataclass(frozen=True)
class MaskScheme:
    """The classes, the mask value of each, and the values that are neither trained on nor scored.

    For masks in colour, `class_colors` and `void_colors` hold '#rrggbb', and the values just count the classes.
    """

    classes: tuple[str, ...]
    class_values: tuple[int, ...]
    void_values: tuple[int, ...] = ()
    class_colors: tuple[str, ...] = ()
    void_colors: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        values = [*self.class_values, *self.void_values]
        if not 2 <= len(set(self.classes)) == len(self.classes) <= VOID:
            raise KanmixError(
                f"Segmentation needs 2 to {VOID} distinct classes, the background included, "
                f"not: {listing(self.classes)}."
            )
        if {len(self.class_values), len(self.class_colors or self.classes)} != {len(self.classes)}:
            raise KanmixError(f"Each of the {len(self.classes)} classes needs one mask value, or one colour.")
        if len(set(values)) < len(values) or not set(values) <= set(range(VOID + 1)):
            raise KanmixError(f"Mask values must be distinct and from 0 to {VOID}, not {values}.")

    @classmethod
    def from_metainfo(cls, metainfo: Mapping[str, Any]) -> "MaskScheme":
        """The scheme of any mmseg dataset, or of a checkpoint's `dataset_meta`."""
        classes, first = tuple(metainfo["classes"]), int(bool(metainfo.get("reduce_zero_label")))
        return cls(
            classes,
            tuple(metainfo.get("class_values") or range(first, first + len(classes))),
            tuple(metainfo.get("void_values") or range(first)),
            *(tuple(metainfo.get(key) or ()) for key in ("class_colors", "void_colors")),
        )

    @classmethod
    def from_names(cls, named: Sequence[tuple[int, str]], in_colour: bool) -> "MaskScheme":
        """The name 'void' is no class."""
        classes = tuple(name for _, name in named if name.lower() != "void")
        kept, void = (
            tuple(v for v, name in named if (name.lower() == "void") == kind) for kind in (False, True)
        )
        if not in_colour:
            return cls(classes, kept, void)
        colours, void_colours = (tuple(value_text(value, True) for value in group) for group in (kept, void))
        return cls(classes, tuple(range(len(classes))), (), colours, void_colours)

    def as_metainfo(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value or "colors" not in key}

    def names(self) -> dict[int, str]:
        """By mask value. In grey masks, 255 is void unless it is a class."""
        if not self.class_colors:
            return {
                **dict.fromkeys([VOID, *self.void_values], "void"),
                **dict(zip(self.class_values, self.classes, strict=True)),
            }
        values = map(parse_value, (*self.class_colors, *self.void_colors))
        return dict(zip(values, [*self.classes, *["void"] * len(self.void_colors)], strict=True))
