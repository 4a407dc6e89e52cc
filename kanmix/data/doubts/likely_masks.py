"""Finding files that look like masks of the other images, whatever they are called."""

import random
import re
from contextlib import suppress

import numpy as np
from PIL import Image

from ...errors import KanmixError
from ..folders import Tree
from ..formats import patterned
from ..formats.masks import twin_patterns
from ..images import open_image, upright_size
from ..layout import LAYOUT_FILES, Layout
from ..names import folder_of, shared_start, stem
from ..patterns import literal, matching

_PROBES, _MOST_FAILURES, _SIDE = 12, 6, 128
_SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train(ing)?|val(id(ation)?)?|test(ing)?)(?![a-z])")
_ID, _SPLIT = "\0", "\1"  # these stand for the fields while the rest of a path is made literal


def _marks(tree: Tree, file: str) -> np.ndarray | None:
    """Where a small copy differs from its corner. None unless it has large areas of one value, as a mask does."""

    def look() -> np.ndarray | None:
        with suppress(KanmixError), open_image(tree.path(file)) as image:
            image.draft("L", (4 * _SIDE, 4 * _SIDE))
            small = image.resize([min(side, _SIDE) for side in image.size], Image.Resampling.NEAREST)
            values = np.asarray(small.convert("L") if len(small.getbands()) > 1 else small).astype(float)
            has_few_values = values.size > 50 * len(np.unique(values))
            is_flat = has_few_values and (values[:, 1:] == values[:, :-1]).mean() > 0.6
            if not is_flat and values.max() > 240 and ((values < 16) | (values > 240)).mean() > 0.97:
                is_flat, values = True, values > 127  # black and white, as JPEG leaves it
            if is_flat:
                return np.asarray(Image.fromarray(values != values[0, 0]).resize((32, 32)))
        return None

    return tree.once((_marks, file), look)


def _variety(tree: Tree, layout: Layout) -> float:
    """How much its masks differ. 0 unless it pairs much of the folder, and only its masks look like masks."""
    with suppress(KanmixError):
        pairs = [each for each in patterned.read(tree, layout.but(unpaired="skip")).samples if each.masks]
        drawn = random.Random(0).sample(pairs, min(len(pairs), 8))
        marks = [found for each in drawn if (found := _marks(tree, each.masks[0])) is not None]
        photos = sum(_marks(tree, each.file) is None for each in drawn)
        is_much = 4 * sum(1 + len(each.masks) for each in pairs) >= len(tree.images) and len(pairs) > 1
        if is_much and min(len(marks), photos) >= 0.75 * len(drawn) and np.any(marks):
            return 1 + float(np.std(marks, axis=0).sum() / np.sum(marks))
    return 0


def _layout_like(image: str, mask: str) -> Layout:
    """The one that the two paths, with `_ID` in place of their id, are an example of."""
    if _SPLIT_WORD.search(image) and _SPLIT_WORD.search(mask):
        image, mask = _SPLIT_WORD.sub(_SPLIT, image), _SPLIT_WORD.sub(_SPLIT, mask)
    starts = twin_patterns(folder_of(image), folder_of(mask), kept=_ID + _SPLIT)
    images, masks = (
        f"{start}{literal(stem(path))}.*".replace(_ID, "{id}").replace(_SPLIT, "{split}")
        for start, path in zip(starts, (image, mask), strict=True)
    )
    return Layout({"images": images, "masks": masks}, LAYOUT_FILES[0])


def _layout_of(tree: Tree, mask: str) -> Layout | None:
    """Tries each piece of the mask's path as its id, and looks for a photo of its size that has that too."""
    name = stem(mask)
    cuts = [found.start() for found in re.finditer(r"[-_. ]", name)]
    pieces = {name, *(name[:cut] for cut in cuts), *(name[cut + 1 :] for cut in cuts)} - {""}
    for piece in [*sorted(pieces, key=lambda each: (-len(each), each))[:10], *mask.split("/")[-2::-1][:2]]:
        whole = re.compile(rf"(?<![^\W_]){re.escape(piece)}(?![^\W_])")
        others = [file for file in tree.images if piece in file and whole.search(file)]
        others.sort(key=lambda file: -len(shared_start(file.split("/"), mask.split("/"))))
        image = next((file for file in others[:12] if _marks(tree, file) is None), None)
        with suppress(KanmixError):
            if image and upright_size(tree.path(image)) == upright_size(tree.path(mask)):
                layout = _layout_like(whole.sub(_ID, image), whole.sub(_ID, mask))
                if _variety(tree, layout):
                    return layout
    return None


def mask_layouts(tree: Tree) -> list[Layout]:
    """One for each set of likely masks. The most varied comes first: a camera's field of view is always alike."""

    def search() -> list[Layout]:
        draw = random.Random(0)
        one_of_each_folder = list(dict(zip(tree.image_folders, tree.images, strict=True)).values())
        found, taken, failures = [], set[str](), 0
        for files in (one_of_each_folder, tree.images):
            for file in draw.sample(files, min(len(files), _PROBES)):
                if file in taken or failures == _MOST_FAILURES or _marks(tree, file) is None:
                    continue
                if layout := _layout_of(tree, file):
                    found.append(layout)
                    taken.update(matching(tree, layout.masks))
                else:
                    failures += 1
        return sorted(found, key=lambda layout: -_variety(tree, layout))

    return tree.once(mask_layouts, search)
