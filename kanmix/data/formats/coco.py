"""Boxes in COCO's JSON: a file for each split, or one for all."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...errors import KanmixError, listing
from ..description import Description, Part, Sample
from ..finder import Finder, finder
from ..folders import Tree
from ..names import file_split, stem, words
from .dividing import files_by_split, with_pool

_FIELDS = {
    "images": ("id", "file_name", "width", "height"),
    "categories": ("id", "name"),
    "annotations": ("image_id", "category_id", "bbox"),
}


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _is_valid(field: str, value: Any) -> bool:
    if field == "bbox":
        return isinstance(value, list) and len(value) == 4 and all(map(_is_number, value))
    if field in ("width", "height"):
        return _is_number(value)
    return isinstance(value, str) or (field.endswith("id") and _is_number(value))


def _check_fields(coco: Any, path: str) -> None:
    for section, fields in _FIELDS.items():
        if not isinstance(coco, dict) or not isinstance(coco.get(section), list):
            raise KanmixError(f"{path} is not a COCO file: it has no list of {section}.")
        ids = set()
        for index, entry in enumerate(coco[section]):
            for field in fields:
                if not isinstance(entry, dict) or field not in entry:
                    raise KanmixError(f"{path}: {section}[{index}] has no {field}.")
                if not _is_valid(field, entry[field]):
                    raise KanmixError(f"{path}: {section}[{index}] has the invalid {field} {entry[field]!r}.")
            if "id" in fields:
                if entry["id"] in ids:
                    raise KanmixError(f"{path}: two of its {section} have the id {entry['id']!r}.")
                ids.add(entry["id"])


def load(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())  # from bytes, json takes a byte-order mark
    except ValueError as error:
        raise KanmixError(f"{path} is not JSON in UTF-8 or UTF-16: {error}.") from error


def parse(coco: Any, path: str) -> tuple[list[Sample], dict[Any, str]]:
    """The images, under the names that the file gives them, and the name of each category by its id."""
    _check_fields(coco, path)
    names = {category["id"]: category["name"] for category in coco["categories"]}
    objects: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in coco["images"]}
    for index, annotation in enumerate(coco["annotations"]):
        for field, ids in (("image_id", objects), ("category_id", names)):
            if annotation[field] not in ids:
                raise KanmixError(
                    f"{path}: annotations[{index}] has {field} {annotation[field]!r}, which the file lacks."
                )
        if annotation.get("iscrowd") not in (None, 0, 1):
            raise KanmixError(
                f"{path}: annotations[{index}] has the iscrowd {annotation['iscrowd']!r}, not the number 0 or 1."
            )
        objects[annotation["image_id"]].append({**annotation, "name": names[annotation["category_id"]]})
    return [
        Sample(image["file_name"].replace("\\", "/"), objects=objects[image["id"]], stated=image)
        for image in coco["images"]
    ], names


def _load_if_coco(tree: Tree, file: str) -> Any:
    is_meant = file_split(file) or {"annotation", "instance", "coco"} & set(words(file))
    try:
        coco = load(tree.path(file))
    except KanmixError:
        if is_meant:
            raise
        return None
    annotations = coco.get("annotations") if isinstance(coco, dict) and "images" in coco else None
    is_for_boxes = isinstance(annotations, list) and not any("caption" in each for each in annotations[:1])
    is_unlabelled_test = not annotations and (file_split(file) or [""])[0] == "test"
    return coco if is_for_boxes and not is_unlabelled_test else None


def samples_in(
    tree: Tree, file: str, coco: Any, images: Iterable[str] | None = None
) -> tuple[list[Sample], dict[Any, str]]:
    """As `parse` gives them, under their paths among `images`, which by default are all the folder's files."""
    listed, names = parse(coco, tree.path(file))
    found = (finder(tree) if images is None else Finder(tree, images)).find(
        [each.file for each in listed], file
    )
    if absent := [sample.file for sample, image in zip(listed, found, strict=True) if not image]:
        raise KanmixError(f"{tree.path(file)} lists images that are not in {tree.root}: {listing(absent)}.")
    return [
        sample._replace(file=image.file) for sample, image in zip(listed, found, strict=True) if image
    ], names


def read(tree: Tree) -> Description | None:
    files = tree.with_suffix(".json")
    stems = set(map(stem, tree.images)) - {"train", "val", "test"} if files else set()
    files, loaded = [file for file in files if stem(file) not in stems], {}
    # Only the most plainly named are opened: COCO itself comes with captions and keypoints of the same images.
    while unread := [f for group in files_by_split(files).values() for f in group if f not in loaded]:
        loaded.update({file: _load_if_coco(tree, file) for file in unread})
        files = [file for file in files if loaded.get(file, True)]
    if not files:
        return None
    parts, legends, splits = {}, {}, files_by_split(files)
    for split, group in splits.items():
        samples: dict[str, Sample] = {}
        for file in group:
            listed, legends[file] = samples_in(tree, file, loaded[file])
            for sample in listed:
                if samples.setdefault(sample.file, sample) is not sample:
                    raise KanmixError(
                        f"{sample.file} is listed twice, in {listing(map(tree.path, group))}. Keep one."
                    )
        parts[split] = Part(list(samples.values()), " and ".join(map(tree.path, group)))
    result = with_pool(tree, parts)
    leading = splits.get("train") or splits.get("") or list(legends)
    result.classes = list(dict.fromkeys(name for file in leading for name in legends[file].values()))
    result.legend = legends[leading[0]]
    result.sources += legends
    return result
