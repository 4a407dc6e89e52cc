"""From a folder, or a file that describes one, to its one description."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..errors import KanmixError, unknown
from .checks import checked, labelled
from .description import Description, Part, Sample
from .doubts.advice import choices, draft, draft_or_blank
from .doubts.leftovers import unexplained
from .doubts.likely_masks import mask_layouts
from .folders import Listed, Tree, read_tree
from .formats import FORMATS, IN_FILES, IN_NAMES, is_yaml, patterned, read_as, read_yaml
from .layout import LAYOUT_FILES

Folder = str | os.PathLike[str]

_VOLUMES = (".dcm", ".mha", ".mhd", ".nii", ".nii.gz", ".nrrd")
_EXPECTED = {
    "classes": "class folders such as train/<class>/*.jpg or <class>/*.jpg, or a list or CSV of file and label",
    "boxes": "a COCO file such as annotations/train.json, YOLO's text files, or Pascal VOC's XML",
    "masks": "images and masks such as images/train and masks/train, or NAME.jpg beside NAME_mask.png",
}


def _lacking(tree: Tree, task: str | None, wanted: str, other: Description | None = None) -> KanmixError:
    """`other` is what the folder holds instead."""
    if not tree.images:
        volumes = " Volumes are not read: save their slices as 16-bit PNG or TIFF."
        return KanmixError(
            f"There are no images in {tree.root}.{volumes if tree.with_suffix(*_VOLUMES) else ''}"
        )
    expected = "; or ".join(text for kind, text in _EXPECTED.items() if task in (None, kind))
    text = f"{tree.root} does not hold {wanted}. Expected {expected}."
    if not other:
        return KanmixError(text + draft_or_blank(tree, task))
    text += f" It holds {other.task}: name no config, or one for that task."
    if (task, other.task) == ("classes", "boxes") and (choice := choices(tree, ["folders"])):
        text += f"\nIf the names of its folders are what to learn, pass{choice}"
    return KanmixError(text)


def _trusted(reading: Description, task: str | None, is_chosen: bool) -> Description:
    """The description, if the reading accounts for the folder."""
    tree = reading.tree
    try:
        doubt = tree.once((reading, is_chosen), lambda: unexplained(labelled(reading), is_chosen))
    except KanmixError as error:
        raise KanmixError(f"{error}{'' if reading.is_users else draft_or_blank(tree, task)}") from None
    if not doubt:
        return checked(reading)
    if reading.is_users:
        raise KanmixError(
            f"{tree.path(reading.format)} names no split, so kanmix would hold images out at random.{doubt}\n"
            "Name the split with {split}, lists or columns. To pool every image, write images: {train: PATTERN}."
        )
    if reading.format in IN_FILES and (choice := choices(tree, [reading.format])):
        doubt += f"\nIf they do not matter, pass{choice}"
    raise KanmixError(f"{tree.root} is not understood.{doubt}{draft_or_blank(tree, task, reading)}")


def _in_files(tree: Tree, task: str | None) -> list[Description]:
    """A reading in each format that has its labels in files. Boxes or masks show that folders are no classes."""
    found, faults = [], []
    for name in IN_FILES:
        try:
            reading = read_as(tree, name) if task in (None, "classes", FORMATS[name].task) else None
            if reading and reading.has_labels:
                found.append(reading)
        except KanmixError as error:
            faults.append(error)
    if faults:
        others = choices(tree, [reading.format for reading in found])
        others = others and f"\nTo read the folder without that, pass{others}"
        raise KanmixError(f"{faults[0]}{others}{draft(tree, task)}")
    return found


def _recognised(tree: Tree, task: str | None) -> Description:
    """The names of folders are the labels only where no files hold any."""
    found = _in_files(tree, task)
    readings = [reading for reading in found if task in (None, reading.task)]
    if not found and task in (None, "classes") and (folders := read_as(tree, "folders")):
        readings = [folders]
    if not readings:
        raise _lacking(tree, task, task or "labels", *found[:1])
    names = sorted([*(reading.format for reading in readings), *readings[0].rivals])
    if len(names) == 1 or (not found and mask_layouts(tree)):
        return _trusted(readings[0], task, is_chosen=task in ("boxes", "masks"))
    options = choices(tree, names)
    options = options and f" Choose one:{options}"
    if "subfolders" in names:
        options += "\nIf the top folders are splits, name them train, val and test."
    raise KanmixError(
        f"{tree.root} can be read in several ways ({', '.join(names)}).{options}{draft_or_blank(tree, task)}"
    )


def _named(folder: Folder, task: str | None, data_format: str | None) -> Description | None:
    """The unchecked reading that the arguments name, by a YAML file or by a format."""
    path = Path(folder).expanduser()
    if is_yaml(path.name) and not path.is_dir():
        if data_format and not is_yaml(data_format):
            raise KanmixError(
                f"{path} says how to read the data, so --data-format {data_format} has no effect."
            )
        return read_yaml(path.parent.resolve() / path.name, task)
    if not data_format:
        return None
    tree = read_tree(folder)
    if is_yaml(data_format):
        return read_yaml(tree.root / data_format, task, tree)
    if data_format not in FORMATS:
        raise unknown("data format", data_format, [*IN_NAMES, *IN_FILES])
    if task not in (None, gives := FORMATS[data_format].task):
        raise KanmixError(f"The data format {data_format!r} gives {gives}, and this config learns {task}.")
    if not (reading := read_as(tree, data_format)):
        raise _lacking(tree, task, FORMATS[data_format].meaning)
    return reading


def _own_file(tree: Tree) -> str | None:
    return next((name for name in LAYOUT_FILES if name in tree.files), None)


def _as_settled(tree: Tree, task: str | None, settled: str, classes: Sequence[str]) -> Description | None:
    """In a run's format, if that gives no other classes than the run's. A kanmix.yaml comes before a format."""
    with suppress(KanmixError):
        reading = _named(Listed.of(tree), task, settled) if is_yaml(settled) or not _own_file(tree) else None
        if reading and reading.tree is tree:
            is_known = reading.classes and set(reading.classes) <= set(classes)
            return reading if is_known or reading.task == "masks" else None
    return None


def _with_labels(
    folder: Folder, task: str | None, data_format: str | None, classes: Sequence[str], settled: str | None
) -> Description:
    if not (reading := _named(folder, task, data_format)):
        tree = read_tree(folder)
        reading = _as_settled(tree, task, settled, classes) if settled and classes else None
        if not (reading := reading or _named(Listed.of(tree), task, _own_file(tree))):
            return _recognised(tree, task)
    if is_yaml(reading.format) and not reading.has_labels:
        raise KanmixError(
            f"{reading.tree.path(reading.format)} gives no image a label. It needs {{class}} in a pattern, a class "
            "in columns, masks or boxes."
        )
    is_of_saved_runs = not is_yaml(reading.format) and reading.format not in (*IN_NAMES, *IN_FILES)
    if is_of_saved_runs or (data_format and data_format == settled):
        return checked(reading)
    return _trusted(reading, task, is_chosen=True)


def _any_reading(tree: Tree) -> Description:
    """For a job that needs only the images and their splits."""
    for name in [*IN_FILES, "folders"]:
        with suppress(KanmixError):
            if (reading := read_as(tree, name)) and reading.task == "classes" and mask_layouts(tree):
                return replace(patterned.read(tree, mask_layouts(tree)[0].but(unpaired="skip")), format="")
            if reading:
                return reading
    raise _lacking(tree, None, "images")


def _without_labels(folder: Folder, data_format: str | None) -> Description:
    reading = _named(folder, None, None if data_format == "images" else data_format)
    if not reading:
        tree = read_tree(folder)
        reading = _named(Listed.of(tree), None, _own_file(tree)) or _any_reading(tree)
    parts = {
        split: Part(
            [Sample(s.file, group=s.group, spelling=s.spelling) for s in part.samples], part.origin, split
        )
        for split, part in sorted(reading.parts.items())
    }
    name = reading.format if data_format not in (None, "images") or is_yaml(reading.format) else "images"
    images = Description(
        reading.tree, parts, [], reading.has_splits, reading.sources, format=name, task="images"
    )
    if not (data_format or reading.is_users) and (doubt := unexplained(images, is_chosen=True)):
        raise KanmixError(f"{images.tree.root} is not understood.{doubt}{draft_or_blank(images.tree, None)}")
    return images


def describe(
    folder: str | os.PathLike[str],
    task: str | None = None,
    data_format: str | None = None,
    classes: Sequence[str] = (),
    settled: str | None = None,
) -> Description:
    """The one description of a folder of labelled images, or of what a kanmix.yaml or a data.yaml names.

    A folder with no such file is read only if one layout accounts for it. If not, the error offers a kanmix.yaml.

    Args:
        task: 'classes', 'boxes' or 'masks'. By default the folder tells it. 'images' gives the classes where
            the folder has them, and otherwise its images with no labels, under that task.
        data_format: one of `FORMATS`, or the path of a YAML file from the folder.
        classes: those of a run.
        settled: the format of that run, which is taken if it gives no other classes. If it is `data_format` too,
            files that it leaves unexplained do not matter.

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
    if task != "images":
        return _with_labels(folder, task, data_format, classes, settled)
    with suppress(KanmixError):
        return _with_labels(folder, "classes", data_format, classes, settled)
    return _without_labels(folder, data_format)
