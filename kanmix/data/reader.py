"""Choosing the one reading of a folder."""

import os
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ..errors import KanmixError, listing, unknown
from .boxes import checked_boxes
from .description import Description, Sample
from .folders import Tree, read_tree
from .formats import FORMATS
from .mask_values import with_values
from .text import class_names

_EXPECTED = {
    "classes": "class folders such as train/<class>/*.jpg or <class>/*.jpg, or a list or CSV of file and label",
    "boxes": "a COCO file such as annotations/train.json, YOLO's text files, or Pascal VOC's XML",
    "masks": "images and masks such as images/train and masks/train, or NAME.jpg beside NAME_mask.png",
}


def _read(tree: Tree, name: str) -> Description | None:
    if reading := tree.once(name, lambda: FORMATS[name].read(tree)):
        reading.format, reading.task = name, FORMATS[name].task
        reading.parts = {split: replace(part, source=split) for split, part in sorted(reading.parts.items())}
    return reading


def _choice(reading: Description) -> str:
    classes = f" ({listing(reading.classes, ', ')})" if reading.classes else ""
    return f"\n  --data-format {reading.format}: {FORMATS[reading.format].meaning}{classes}"


def _has_labels(reading: Description) -> bool:
    return (
        bool(reading.classes)
        if reading.task == "classes"
        else any(s.objects or s.mask for s in reading.samples)
    )


def _outranks(first: Description, second: Description) -> bool:
    """Whether `second` only takes for classes the folders that the images of `first` happen to be kept in."""
    is_unrelated = set(first.classes).isdisjoint(second.classes) or first.has_splits > second.has_splits
    is_fuller = len(second.classes) < 2 and (len(first.classes) > 1 or first.task != "classes")
    is_by_folders = second.task == "classes" and second.format != "lists"
    return is_by_folders and first is not second and (is_fuller or (first.is_explicit and is_unrelated))


def _covers(first: Description, second: Description) -> bool:
    """Whether `first` holds every labelled split of `second`, unchanged."""
    labelled = {
        split: part for split, part in second.parts.items() if any(s.is_labelled for s in part.samples)
    }
    return all(
        split in first.parts and first.parts[split].samples == part.samples
        for split, part in labelled.items()
    )


def _distinct(readings: Sequence[Description]) -> list[Description]:
    readings = [each for each in readings if not any(_outranks(other, each) for other in readings)]
    kept: list[Description] = []
    for reading in readings:
        if not any(_covers(other, reading) for other in kept):
            kept = [*(other for other in kept if not _covers(reading, other)), reading]
    return kept


def _fits(reading: Description | None, classes: Sequence[str]) -> bool:
    return bool(reading and reading.classes and set(reading.classes) <= set(classes))


def readings_of(
    tree: Tree, task: str | None = None, data_format: str | None = None, classes: Sequence[str] = ()
) -> list[Description]:
    """The different ways in which the folder may be meant, with the images that have no label, and unchecked."""
    # Boxes or masks may show that a classifier's class folders are none.
    names = [
        name for name in FORMATS if task in (None, "classes", FORMATS[name].task) and FORMATS[name].is_tried
    ]
    readings: list[Description] = []
    faults = []
    for name in [data_format] if data_format else names:
        try:
            readings += filter(None, [_read(tree, name)])
        except KanmixError as error:
            faults.append(error)
    known = [reading for reading in readings if reading.task == task and _fits(reading, classes)]
    likely = [reading for reading in readings if reading.is_likely or data_format]
    found = _distinct(
        [each for each in known if each in likely] or known or list(filter(_has_labels, likely))
    )
    if faults:
        others = "".join(_choice(each) for each in found if each.classes[1:] or each.task != "classes")
        raise KanmixError(f"{faults[0]}" + f"\nTo read the folder without that, pass{others}" * bool(others))
    if suited := [reading for reading in found or likely[:1] if task in (None, reading.task)]:
        return suited
    wanted = FORMATS[data_format].meaning if data_format else task
    lack = f"{tree.root} does not hold {wanted}" if tree.images else f"There are no images in {tree.root}"
    other = f" It holds {found[0].task}: name no config, or one for that task." if found else ""
    forced = "".join(_choice(each) for each in likely if each.task == task and each.classes[1:])
    raise KanmixError(f"{lack}.{other} {_expected(task)}" + f"\nOr pass{forced}" * bool(forced))


def _expected(task: str | None) -> str:
    return f"Expected {'; or '.join(text for kind, text in _EXPECTED.items() if task in (None, kind))}."


def _check_spellings(tree: Tree, classes: Sequence[str]) -> None:
    """Labels that are typed by hand."""
    first: dict[str, str] = {}
    for name in classes:
        if (
            other := first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        ) != name:
            raise KanmixError(
                f"The labels {other!r} and {name!r} may be one class or two. Spell them alike, or name every class "
                f"in {tree.path('classes.txt')}."
            )


def _checked(reading: Description, task: str | None) -> Description:
    tree, parts = reading.tree, {}
    for split, part in reading.parts.items():
        samples = [sample for sample in part.samples if sample.is_labelled]
        if split == "test" and "train" in reading.parts and reading.task == "classes":
            samples *= any(sample.label in reading.classes for sample in samples)  # such as test/unknown/
        if samples:
            parts[split] = replace(part, samples=samples)
        elif split != "test" or len(reading.parts) == 1:
            raise KanmixError(
                f"{part.origin} has no class folders, and no labels. {_expected(task)}{reading.not_understood()}"
            )
    if reading.format == "lists" and not class_names(tree).files:
        _check_spellings(tree, reading.classes)
    if reading.task == "boxes":
        parts = {split: checked_boxes(tree, part) for split, part in parts.items()}
    description = replace(reading, parts=parts)
    return with_values(description, class_names(tree)) if reading.task == "masks" else description


def _without_labels(reading: Description) -> Description:
    parts = {
        split: replace(part, samples=[Sample(each.file, spelling=each.spelling) for each in part.samples])
        for split, part in reading.parts.items()
    }
    return Description(reading.tree, parts, [], reading.has_splits, format=reading.format, task="images")


def _images(folder: str | os.PathLike[str], data_format: str | None, classes: Sequence[str]) -> Description:
    """For a job that needs no labels, and reports an accuracy where there are classes."""
    with suppress(KanmixError):
        return describe(folder, "classes", data_format, classes)
    tree = read_tree(folder)
    reading = readings_of(tree, None, data_format)[0]
    return tree.once((reading, "images"), lambda: _without_labels(reading))


def describe(
    folder: str | os.PathLike[str],
    task: str | None = None,
    data_format: str | None = None,
    classes: Sequence[str] = (),
    settled: str | None = None,
) -> Description:
    """The one description of a folder of labelled images. Where two are possible, an error names both.

    Args:
        task: 'classes', 'boxes' or 'masks'. By default the folder tells it. 'images' gives the classes where
            the folder has them, and otherwise its images with no labels, under that task.
        data_format: one of `FORMATS`, to choose between readings.
        classes: those of a run. A reading that gives no others comes first.
        settled: the format of that run, which is taken without question if it gives no other classes.

    Examples:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> for name in ("cat", "dog"):
        ...     Path("photos", name).mkdir(parents=True)
        ...     Image.new("RGB", (8, 8)).save(f"photos/{name}/1.png")
        >>> description = describe("photos")
        >>> description.task, description.classes
        ('classes', ['cat', 'dog'])
    """
    if data_format is not None and data_format not in FORMATS:
        raise unknown("data format", data_format, FORMATS)
    if task == "images":
        return _images(folder, data_format, classes)
    if data_format and task not in (None, gives := FORMATS[data_format].task):
        raise KanmixError(f"The data format {data_format!r} gives {gives}, and this config learns {task}.")
    tree = read_tree(folder)
    with suppress(KanmixError):
        if classes and settled in FORMATS and not data_format and _fits(_read(tree, str(settled)), classes):
            data_format = settled
    reading, *others = readings_of(tree, task, data_format, classes)
    if others:
        choices = "".join(map(_choice, [reading, *others]))
        if others[0].format in ("top-folders", "subfolders"):
            choices += "\nIf the top folders are splits, name them train, val and test."
        raise KanmixError(f"{tree.root} can be read in several ways. Choose one:{choices}")
    return tree.once(reading, lambda: _checked(reading, task))
