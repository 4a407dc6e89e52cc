"""Checking that boxes make sense in their images, and writing them as pycocotools reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..errors import KanmixError, listing
from .description import Description, Part, is_systematic
from .folders import Tree
from .images import for_each_file, upright_size

_ROUNDING = 0.01  # pixels
_TOLERATED = 2  # pixels by which tools overhang, as they count from 0 or from 1


def checked_sizes(
    tree: Tree, stated: Mapping[str, Mapping[str, Any]], where: str
) -> dict[str, tuple[int, int]]:
    """The upright (width, height) of each image, which must be what its annotations state, if they do."""
    sizes: dict[str, tuple[int, int]] = {}
    for_each_file(lambda file: sizes.update({file: upright_size(tree.path(file))}), list(stated))
    wanted = {
        file: (stated[file].get("width", w), stated[file].get("height", h)) for file, (w, h) in sizes.items()
    }
    if problems := [
        "{} is {}×{}, but {}×{} in {}".format(tree.path(file), *size, *wanted[file], where)
        for file, size in sizes.items()
        if size != wanted[file]
    ]:
        raise KanmixError(
            "Annotations would not fit these images, once upright:\n  " + listing(problems, "\n  ")
        )
    return sizes


def checked_boxes(tree: Tree, part: Part) -> Part:
    """With the odd box that overhangs cut to its image, and the odd one of no size left out."""
    sizes = checked_sizes(tree, {sample.file: sample.stated or {} for sample in part.samples}, part.origin)
    samples, cut, empty, faults, total, fit_as_corners = [], [], [], [], 0, True
    for sample in part.samples:
        (width, height), kept = sizes[sample.file], []
        for found in sample.objects or ():
            x, y, w, h = found["bbox"]
            left, top, right, bottom = max(x, 0), max(y, 0), min(x + w, width), min(y + h, height)
            overhang = max(left - x, top - y, x + w - right, y + h - bottom)
            fit_as_corners &= x < w <= width and y < h <= height
            if overhang > _TOLERATED or max(w, h) <= 1 or min(w, h) <= 0:
                faults.append(
                    f"{[round(side, 4) for side in found['bbox']]} in {sample.file} ({width}×{height})"
                )
            if right <= left or bottom <= top:
                empty.append(sample.file)
                continue
            box = found["bbox"]
            if overhang > _ROUNDING:
                cut.append(sample.file)
                box = [left, top, right - left, bottom - top]
            area = found.get("area") or box[2] * box[3]
            kept.append({**found, "bbox": box, "area": area, "iscrowd": int(found.get("iscrowd") or 0)})
        total += len(sample.objects or ())
        samples.append(
            sample._replace(objects=kept, stated={**(sample.stated or {}), "width": width, "height": height})
        )
    if faults and (
        is_systematic(len(faults), total) or len(faults) == total or (fit_as_corners and total > 3)
    ):
        raise KanmixError(
            f"{part.origin}: {len(faults):,} of the {total:,} boxes leave their image or have no size, such as "
            f"{faults[0]}, as left, top, width and height in pixels. COCO's boxes take that form, and not "
            "corners or fractions; YOLO's are the centre, width and height as fractions of the image."
        )
    notes = [
        f"{len(files):,} {what}, in {listing(set(files))}"
        for files, what in (
            (cut, "boxes cut to their image"),
            (empty, "boxes of no size, or outside, left out"),
        )
        if files
    ]
    return replace(part, samples=samples, notes=(*part.notes, *notes))


def check_has_objects(part: Part) -> None:
    crowds = [found["iscrowd"] for sample in part.samples for found in sample.objects or ()]
    if not crowds:
        raise KanmixError(f"{part.origin} has no annotations: there is no object to learn from or to score.")
    if 2 * sum(crowds) > len(crowds):
        raise KanmixError(
            f"{part.origin}: {sum(crowds):,} of the {len(crowds):,} objects are marked iscrowd or difficult, and "
            "such objects are neither learned nor scored. CVAT marks every brush mask so: set iscrowd to 0."
        )


def as_coco(description: Description, part: Part, classes: Sequence[str]) -> dict[str, Any]:
    """mmdet numbers labels by the order of the categories. The data's own ids are kept where they can be."""
    tree, samples, legend = description.tree, part.samples, description.legend
    labels = description.label_numbers(part, classes)
    has_own_ids = list(legend.values()) == list(classes) and all(isinstance(each, int) for each in legend)
    class_ids = list(legend) if has_own_ids and list(legend) == sorted(legend) else range(1, len(classes) + 1)
    own = [(sample.stated or {}).get("id") for sample in samples]
    image_ids = own if None not in own and len(set(own)) == len(own) else range(1, len(samples) + 1)
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in zip(image_ids, samples, strict=True):
        images.append({**(sample.stated or {}), "id": image_id, "file_name": tree.path(sample.file)})
        for found in sample.objects or ():  # pycocotools never counts a match with the id 0
            ids = dict(
                id=len(annotations) + 1, image_id=image_id, category_id=class_ids[labels[found["name"]]]
            )
            annotations.append({**found, **ids})
    categories = [dict(id=number, name=name) for number, name in zip(class_ids, classes, strict=True)]
    return dict(info={}, images=images, annotations=annotations, categories=categories)
