"""Images that 8-bit RGB cannot hold: telling a set of them, measuring it, and reading each in full."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..errors import KanmixError, listing
from .images import File, Form, for_each_file, form_of, read_values
from .measuring import spread

#: Formats with 8 bits of grey or RGB at most. Their files need not be opened to know it.
_PHOTO_SUFFIXES = (".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".webp")
_MEASURED_IMAGES, _IMAGES_FOR_ALPHA = 1000, 32
#: A 16-bit picture may join 8-bit ones if it keeps this many of their levels.
_FEWEST_LEVELS = 32


@dataclass(frozen=True)
class Bands:
    """The images that a model takes: the type that their files store, and the mean and the std of each band."""

    dtype: str
    mean: Sequence[float]
    std: Sequence[float]

    def __post_init__(self) -> None:
        if not (len(self.mean) == len(self.std) > 0 and min(self.std) > 0):
            raise KanmixError(f"Each band needs a mean and a positive std, not {self.mean} and {self.std}.")

    def __len__(self) -> int:
        return len(self.mean)

    def __str__(self) -> str:
        return str(Form(len(self), self.dtype))

    def read(self, path: File) -> np.ndarray:
        return read_bands(path, len(self), self.dtype)

    def normalised(self, values: np.ndarray) -> np.ndarray:
        """Where there is no data, it gives the mean, which is 0."""
        mean, std = (np.array(each, np.float32) for each in (self.mean, self.std))
        return np.nan_to_num((values - mean) / std, copy=False)


def read_bands(path: File, bands: int, dtype: str) -> np.ndarray:
    """The file's values, upright, as (height, width, bands) in float32, with NaN where there is no data.

    A further band that the file calls transparency is left out. Any other count or type is an error, since
    its values would mean something else.
    """
    form = form_of(path)
    if not _fits(form, bands, dtype):
        raise KanmixError(f"{path} holds {form}, and this model takes {Form(bands, dtype)}")
    return read_values(path)[..., :bands]


def _fits(form: Form, bands: int, dtype: str) -> bool:
    return form.dtype == dtype and bands in (form.bands, form.bands - form.has_alpha)


def measure_bands(
    training: Sequence[str], others: Sequence[str] = (), prefer_pictures: bool = False
) -> Bands | None:
    """None for ordinary pictures. The figures come from `training`; `others` must be of the same kind.

    With `prefer_pictures`, it is also None for any grey or RGB images that 8 bits can show.
    """
    forms = dict.fromkeys([*training, *others], Form())
    unsure = [path for path in forms if not path.lower().endswith(_PHOTO_SUFFIXES)]
    for_each_file(lambda path: forms.update({path: form_of(path)}), unsure)
    if prefer_pictures and _can_all_be_photos(forms):
        return None
    kinds, first = set(forms.values()), forms[training[0]]
    bands = first.bands - first.has_alpha
    # Writers call a fourth band transparency by default, whatever it holds.
    if first.has_alpha and all(_fits(kind, first.bands, first.dtype) for kind in kinds):
        is_band = not all(kind.has_alpha for kind in kinds) or not _ends_in_transparency(training, first)
        bands += is_band
    if all(kind.is_photo for kind in kinds) and not (first.has_alpha and bands == first.bands):
        return None
    if all(_fits(kind, bands, first.dtype) for kind in kinds):
        return _measured(spread(training, _MEASURED_IMAGES), bands, first.dtype)
    if not _can_all_be_photos(forms):
        examples = {str(form): path for path, form in reversed(forms.items())}
        raise KanmixError(
            "The images differ in their depth or their bands, so their values cannot be compared. Save them "
            "alike. They hold:\n  "
            + listing((f"{kind}, as {path} does" for kind, path in examples.items()), "\n  ")
        )
    return None


def _ends_in_transparency(paths: Sequence[str], form: Form) -> bool:
    """Real transparency is the same all over an image, or mostly either clear or opaque. A measurement is not."""
    opaque = (1, 255) if form.dtype == "float32" else (np.iinfo(form.dtype).max, 255)
    shares = []
    for path in spread(paths, _IMAGES_FOR_ALPHA):
        last = np.nan_to_num(read_values(path)[..., -1])
        is_uniform = last.min() == last.max()
        has_opaque = np.isin(last.max(), opaque)
        shares.append(1.0 if is_uniform else np.isin(last, (0, last.max())).mean() if has_opaque else 0.0)
    return bool(np.mean(shares) > 0.5)


def _can_all_be_photos(forms: Mapping[str, Form]) -> bool:
    """Whether they are pictures, of which none would be flattened by scaling 16 bits to 8."""
    if not all(form.is_picture for form in forms.values()):
        return False
    deep = ((path, form) for path, form in forms.items() if not form.is_photo)
    ranges = (np.ptp(read_values(path)[..., : form.bands - form.has_alpha]) for path, form in deep)
    return not any(0 < each < _FEWEST_LEVELS * 257 for each in ranges)


def _measured(paths: Sequence[str], bands: int, dtype: str) -> Bands:
    moments: dict[str, np.ndarray] = {}

    def measure(path: str) -> None:
        planes = np.moveaxis(read_bands(path, bands, dtype), 2, 0)
        known = (plane[~np.isnan(plane)].astype(np.float64) for plane in planes)
        moments[path] = np.array([(x.size, x.mean(), x.var()) if x.size else (0, 0, 0) for x in known]).T

    for_each_file(measure, paths)
    counts, means, variances = np.stack([moments[path] for path in paths], 1)
    weights = counts / np.maximum(counts.sum(0), 1)
    mean = (weights * means).sum(0)
    std = np.sqrt((weights * (variances + (means - mean) ** 2)).sum(0))
    is_constant = std <= 1e-7 * np.abs(mean)  # as far as float32 can tell
    if is_constant.all():
        raise KanmixError(
            f"The training images, such as {paths[0]}, hold one value or none, so they show nothing."
        )
    std[is_constant] = 1
    return Bands(dtype, *([float(f"{value:.8g}") for value in each] for each in (mean, std)))


def preview(values: np.ndarray) -> Image.Image:
    """A picture to draw on: the first three bands, or else the first, each stretched over the 8 bits."""
    shown = values[..., :3] if values.shape[2] >= 3 else values[..., :1].repeat(3, 2)
    shown = np.where(np.isnan(shown).all((0, 1)), 0, shown)
    low, high = np.nanpercentile(shown, (0.5, 99.5), axis=(0, 1))
    stretched = np.nan_to_num((shown - low) / np.where(high > low, high - low, 1))
    return Image.fromarray(np.rint(255 * stretched.clip(0, 1)).astype(np.uint8))
