"""Boxes in Pascal VOC's XML, one file for each image, as LabelMe, LabelImg, CVAT and Roboflow write it too."""

import math
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

from ...errors import KanmixError, listing
from ..description import Description, Sample
from ..folders import Tree
from ..names import folder_of, normal, pair_by_name
from ..text import class_names
from .dividing import divided, training_labels

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _object(path: str, element: ElementTree.Element, first_pixel: int) -> dict[str, Any]:
    try:
        x1, y1, x2, y2 = (float(element.findtext(f"bndbox/{tag}") or "") for tag in _CORNERS)
    except ValueError:
        x1 = y1 = x2 = y2 = math.nan
    if not math.isfinite(x1 + y1 + x2 + y2):
        raise KanmixError(f"{path}: an object lacks a number for one of {', '.join(_CORNERS)}.")
    if not (name := normal(element.findtext("name") or "").strip()):
        raise KanmixError(f"{path}: an object has no name.")
    # LabelMe keeps the corners as they were drawn, and some tools write 0 for the image's edge.
    left, top = (max(low - first_pixel, min(low, 0.0)) for low in (min(x1, x2), min(y1, y2)))
    is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
    return dict(name=name, bbox=[left, top, max(x1, x2) - left, max(y1, y2) - top], iscrowd=int(is_difficult))


def samples_of(tree: Tree, labels: Mapping[str, str], first_pixel: int = 1) -> list[Sample]:
    """As the devkit has it, pixels count from 1 and a box includes both ends: 1 to 10 is the first ten."""
    samples = []
    for image, file in labels.items():
        path = tree.path(file)
        try:
            annotation = ElementTree.parse(path).getroot()
        except (ElementTree.ParseError, ValueError, LookupError) as error:  # the last two are of its encoding
            raise KanmixError(f"{path} is not XML: {error}.") from None
        if annotation.tag == "annotation":
            sides = {
                side: (annotation.findtext(f"size/{side}") or "").strip() for side in ("width", "height")
            }
            stated = {side: int(text) for side, text in sides.items() if text.isdecimal() and int(text)}
            objects = [_object(path, each, first_pixel) for each in annotation.findall("object")]
            samples.append(Sample(image, objects=objects, stated=stated))
    return samples


def read(tree: Tree, first_pixel: int = 1) -> Description | None:
    files = tree.with_suffix(".xml")
    labels = pair_by_name(tree, tree.images, files)
    if not (samples := samples_of(tree, labels, first_pixel)):
        return None
    paired = set(labels.values())
    folders = set(map(folder_of, paired))
    if lonely := [tree.path(file) for file in files if file not in paired and folder_of(file) in folders]:
        raise KanmixError(f"These annotations have no image of the same name: {listing(lonely)}.")
    result, names = divided(tree, samples, "imagesets/main"), class_names(tree)
    present = training_labels(result)
    named = [name for name in names.by_number.values() if name in present or name.strip("_") != "background"]
    result.classes = list(dict.fromkeys([*named, *sorted(present)]))
    result.sources += [*names.files, *(labels[sample.file] for sample in result.samples)]
    return result
