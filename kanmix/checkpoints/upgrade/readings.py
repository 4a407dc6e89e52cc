"""Folders as release 0.3.0 read them, where that differs. Its runs must keep their splits and their labels."""

import re
from collections.abc import Callable
from functools import partial

from ...data.description import Description
from ...data.folders import Tree, is_image_name
from ...data.formats import FORMATS, Format, masks, patterned, voc, yolo
from ...data.formats.dividing import lists_of_names
from ...data.layout import load_yaml
from ...data.names import folder_of, pair_by_name, words
from ...data.text import class_names, first_cell, read_lines

_FAVOURED_LISTS = {"masks": "imagesets/segmentation", "voc": "imagesets/main"}


def _passed_over(tree: Tree, name: str) -> set[str]:
    """It took one year's lists of names, if they had no other columns; and it knew no trimaps."""
    hidden = set()
    for files in lists_of_names(tree, _FAVOURED_LISTS.get(name, "")).values():
        hidden.update(files[1:])
        lines = [line for _, line in read_lines(tree.path(files[0]))]
        has_columns = any(is_image_name(first_cell(line)) and first_cell(line) != line for line in lines)
        if has_columns or (lines and all(re.fullmatch(r"\S+([\s,;]+-?\d+){2,}", line) for line in lines)):
            hidden.add(files[0])
    if name == "masks":
        hidden.update(file for file in tree.images if "trimap" in words(folder_of(file)))
    return hidden


def _masks(tree: Tree) -> Description | None:
    layout = masks.layout_of(tree)
    return patterned.read(tree, layout.but(unpaired="skip")) if layout else None


def _yolo(tree: Tree) -> Description | None:
    """It wanted `names`, ignored `path` and absent entries, and kept repeated lines."""
    labels, file = pair_by_name(tree, tree.images, tree.with_suffix(".txt")), yolo.find_settings(tree)
    if not labels:
        return None
    settings = load_yaml(tree.path(file)) if file else {}
    settings = settings if "names" in settings else {}
    names = yolo.names_in(tree.path(file), settings) if settings else class_names(tree).by_number
    splits: dict[str, list[str]] = {}
    for split in ("train", "val", "test"):
        entries = settings.get(split) or []
        places = [
            yolo.place_inside(tree, folder_of(file), each)
            for each in ([entries] if isinstance(entries, str) else entries)
        ]
        images = [image for place in places if place for image in yolo.images_at(tree, place)]
        if images and images not in splits.values():
            splits[split] = images
    folders = set(map(folder_of, labels))
    images = [image for group in splits.values() for image in group] or [
        image for image in tree.images if folder_of(image) in folders
    ]
    samples = yolo.samples_of(tree, images, labels, names, "kpt_shape" in settings)
    result = yolo.described(tree, samples, splits, labels, names)
    result.sources += [file] if settings else class_names(tree).files
    return result


_READERS: dict[str, Callable[[Tree], Description | None]] = {
    "masks": _masks,
    "voc": partial(voc.read, first_pixel=0),
    "yolo": _yolo,
}


def _read(name: str, tree: Tree) -> Description | None:
    hidden, seen = set() if name in ("lists", "yolo") else _passed_over(tree, name), Tree(tree.root)
    seen.folders, seen.outputs = tree.folders, tree.outputs
    seen.files = {file: size for file, size in tree.files.items() if file not in hidden}
    if reading := _READERS.get(name, FORMATS[name].read)(seen):
        reading.tree = tree
        reading.set_groups({})
    return reading


#: For each format of that release, the name of its reading then.
AS_IN_0_3_0 = {
    name: f"{name} 0.3.0"
    for name in ("folders", "top-folders", "subfolders", "lists", "coco", "yolo", "voc", "masks")
}
FORMATS.update(
    {
        old: Format(FORMATS[name].task, FORMATS[name].meaning, partial(_read, name))
        for name, old in AS_IN_0_3_0.items()
    }
)
