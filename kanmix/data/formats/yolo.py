"""Boxes in YOLO's text files, with the classes and splits of ultralytics' data.yaml, or Darknet's list of names."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...errors import KanmixError, listing
from ..description import Description, Sample
from ..finder import finder
from ..folders import Tree, list_images
from ..images import for_each_file, upright_size
from ..layout import as_list, load_yaml
from ..names import PLAIN, folder_of, folder_split, pair_by_name, split_named, stem
from ..text import class_names, in_number_order, read_lines
from .dividing import divided, part_of, training_labels

_BOX_LINE = r"\d+(\.0+)?(\s+-?[\d.]+(e-?\d+)?){4,}"


def is_settings(content: Any) -> bool:
    """Whether a YAML file holds ultralytics' settings of a data set. That of a model has `nc` too."""
    return isinstance(content, dict) and ("names" in content or {"nc", "train"} <= content.keys())


def find_settings(tree: Tree) -> str:
    """The folder's data.yaml, by whatever name, or ''."""
    files = []
    for file in tree.with_suffix(".yaml", ".yml"):
        try:
            if is_settings(load_yaml(tree.path(file))):
                files.append(file)
        except KanmixError:
            if stem(file).lower() in ("data", "dataset"):
                raise
    files = [file for file in files if stem(file).lower() == "data"] or files
    if files[1:]:
        raise KanmixError(
            f"Several files could be YOLO's data.yaml: {listing(map(tree.path, files))}. Give one to --data."
        )
    return files[0] if files else ""


def names_in(path: str, settings: Mapping[str, Any]) -> dict[int, str]:
    names = settings["names"]
    listed = names if isinstance(names, dict) else dict(enumerate(names)) if isinstance(names, list) else {}
    if not listed or not all(str(key).isdecimal() and isinstance(name, str) for key, name in listed.items()):
        raise KanmixError(
            f"{path}: names must be a list of classes, or their names by number, not {names!r}."
        )
    return dict(sorted((int(number), name) for number, name in listed.items()))


def _names(tree: Tree, file: str, settings: Mapping[str, Any]) -> tuple[dict[int, str], list[str]]:
    """The classes by their numbers, and the files that were read for them."""
    path, count = tree.path(file), str(settings.get("nc", ""))
    if "names" in settings:
        names, sources = names_in(path, settings), []
    else:
        names, sources = class_names(tree).by_number, class_names(tree).files
    if not names and count.isdecimal():
        names = {number: f"class_{number}" for number in range(min(int(count), 100_000))}
    if count and count != str(len(names)):
        raise KanmixError(f"{path}: nc is {count}, but {len(names):,} classes are named.")
    return names, sources


def place_inside(tree: Tree, start: str, entry: str) -> str | None:
    """The folder or file that a path from `start` means, though it may begin in a folder of another machine."""
    pieces = [piece for piece in re.split(r"[/\\]", entry) if piece not in ("", ".", "..")]
    for dropped in range(len(pieces)):
        if dropped and folder_split(pieces[dropped - 1]) and not folder_split("/".join(pieces[dropped:])):
            break  # without its split, the rest would name other images
        place = "/".join(filter(None, [start, *pieces[dropped:]]))
        if place in tree.files or place in tree.folders:
            return place
    return None


def _place(tree: Tree, file: str, base: str, entry: str) -> str | None:
    """An entry starts at the key `path`, and Roboflow's have a `../` too many. The folder's own files come first."""
    start, entry = Path(tree.path(folder_of(file)), os.path.expanduser(base)), entry.replace("\\", "/")
    exact = [os.path.normpath(start / each) for each in (entry, entry.removeprefix("../"))]
    exact = [path.removeprefix(f"{tree.root}/") for path in exact if os.path.exists(path)]
    inside = [path for path in exact if not os.path.isabs(path)]
    moved = place_inside(tree, folder_of(file), f"{base}/{entry}")
    return next(filter(None, [*inside, moved, *exact]), None)


def images_at(tree: Tree, place: str) -> list[str]:
    """Those in a folder, or in a list."""
    path = tree.path(place)
    if os.path.isabs(place):
        tree.stamp = None  # it does not cover these
    if os.path.isdir(path):
        return [image.removeprefix(f"{tree.root}/") for image in list_images(path)]
    names = [line for _, line in read_lines(path)]
    found = finder(tree).find(names, place)
    if absent := [name for name, image in zip(names, found, strict=True) if not image]:
        raise KanmixError(f"{path} lists images that are not in {tree.root}: {listing(absent)}.")
    return [image.file for image in found if image]


def _splits(tree: Tree, file: str, settings: Mapping[str, Any]) -> tuple[dict[str, list[str]], list[str]]:
    """The images of each split, and the lists that were read for them."""
    splits: dict[str, list[str]] = {}
    sources, base = [], str(settings.get("path") or "").replace("\\", "/")
    for key, entries in settings.items():
        split, rank = split_named(key) or ("", PLAIN)
        for entry in as_list(f"{tree.path(file)}: {key}", entries) if rank < PLAIN and entries else ():
            place = _place(tree, file, base, entry)
            if place and (images := images_at(tree, place)):
                splits.setdefault(split, []).extend(images)
                sources.append(place)
            elif (
                split != "test"
            ):  # ultralytics does not look for that in training, and Roboflow always names it
                raise KanmixError(f"{tree.path(file)}: {key} names {entry}, and there are no images there.")
    for split, other in (
        ("val", "train"),
        ("test", "train"),
        ("val", "test"),
    ):  # one folder is often given twice
        if split in splits and splits[split] == splits.get(other):
            del splits[split]
    return splits, sources


def _labels(tree: Tree, images: Sequence[str]) -> dict[str, str]:
    """Where ultralytics looks: with `labels` in place of the last folder `images`. Or else in any twin folder."""
    labels = {}
    for image in images:
        file = "/labels/".join(f"/{image}".rsplit("/images/", 1))[1:].rpartition(".")[0] + ".txt"
        if file in tree.files or (file.startswith(("/", "../")) and os.path.isfile(tree.path(file))):
            labels[image] = file
    used = set(labels.values())
    others = [file for file in tree.with_suffix(".txt") if file not in used]
    return labels | pair_by_name(tree, [image for image in images if image not in labels], others)


def _objects(
    path: str, size: tuple[int, int], names: Mapping[int, str], has_points: bool
) -> list[dict[str, Any]]:
    objects = []
    for number, line in read_lines(path):
        try:
            label, *numbers = map(float, line.split())
        except ValueError:
            label, numbers = 0, []
        numbers = numbers[:4] if has_points else numbers
        if len(numbers) < 4 or len(numbers) % 2 or not (label.is_integer() and math.isfinite(sum(numbers))):
            raise KanmixError(
                f"{path}, line {number}: expected a class's number, and x, y, width and height: {line!r}."
            )
        if names and label not in names:
            raise KanmixError(
                f"{path}, line {number}: class {label:g} is not among {min(names)} to {max(names)}."
            )
        scaled = [round(value * size[index % 2], 3) for index, value in enumerate(numbers)]
        xs, ys, found = scaled[::2], scaled[1::2], {"name": names.get(int(label), str(int(label)))}
        if len(scaled) == 4:
            objects.append({**found, "bbox": [xs[0] - xs[1] / 2, ys[0] - ys[1] / 2, xs[1], ys[1]]})
        else:  # an outline, or the corners of a turned box
            box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
            objects.append({**found, "bbox": box, "segmentation": [scaled]})
    return objects


def samples_of(
    tree: Tree,
    images: Sequence[str],
    labels: Mapping[str, str],
    names: Mapping[int, str] | None = None,
    has_points: bool = False,
) -> dict[str, Sample]:
    """An image that has no text file shows no object."""
    samples = {image: Sample(image, objects=[]) for image in images}

    def add(image: str) -> None:
        size = upright_size(tree.path(image))
        samples[image] = Sample(
            image, objects=_objects(tree.path(labels[image]), size, names or {}, has_points)
        )

    for_each_file(add, [image for image in samples if image in labels])
    return samples


def without_repeats(samples: Mapping[str, Sample]) -> dict[str, Sample]:
    """As in ultralytics, a box counts once: its second copy could never be found."""
    return {
        image: sample._replace(
            objects=list({(o["name"], *o["bbox"]): o for o in sample.objects or ()}.values())
        )
        for image, sample in samples.items()
    }


def are_boxes(tree: Tree, files: Iterable[str]) -> bool:
    """An image's text file may be a caption too."""
    texts = (Path(tree.path(file)).read_text("utf-8-sig", errors="replace").strip() for file in files)
    return bool(re.match(_BOX_LINE, next(filter(None, texts), "")))


def described(
    tree: Tree,
    samples: Mapping[str, Sample],
    splits: Mapping[str, list[str]],
    labels: Mapping[str, str],
    names: Mapping[int, str],
) -> Description:
    parts = {}
    for split, images in splits.items():
        is_labelled = any(image in labels for image in images)
        parts[split] = part_of(tree, [samples[image] if is_labelled else Sample(image) for image in images])
    result = Description(tree, parts, [], True) if parts else divided(tree, list(samples.values()))
    if bare := [sample.file for sample in result.samples if sample.is_labelled and sample.file not in labels]:
        result.notes.append(f"{len(bare):,} images have no text file, and so no object: {listing(bare)}")
    result.classes = list(dict.fromkeys(names.values())) or in_number_order(training_labels(result))
    result.sources += labels.values()
    return replace(result, legend=dict(names), is_unnamed=not names)


def read(tree: Tree, file: str = "") -> Description | None:
    """`file` is the data.yaml, by default the one that the folder has."""
    is_given, file = bool(file), file or find_settings(tree)
    settings = load_yaml(tree.path(file)) if file else {}
    labels = _labels(tree, tree.images) if tree.with_suffix(".txt") else {}
    is_elsewhere = is_given or (file and not tree.images)
    if not (is_elsewhere or (labels and (file or are_boxes(tree, labels.values())))):
        return None
    (names, name_files), (splits, lists) = _names(tree, file, settings), _splits(tree, file, settings)
    folders = set(map(folder_of, labels))
    images = [image for group in splits.values() for image in group] or [
        image for image in tree.images if folder_of(image) in folders
    ]
    labels = _labels(tree, list(dict.fromkeys(images)))
    samples = without_repeats(samples_of(tree, images, labels, names, "kpt_shape" in settings))
    result = described(tree, samples, splits, labels, names)
    result.sources += [file, *name_files, *lists]
    return result
