"""A reader for each format. It takes a `Tree`, and gives None where the files are not of its format."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...errors import KanmixError
from ..description import Description
from ..folders import Tree, read_tree
from ..layout import LAYOUT_FILES, load_layout, load_yaml
from . import class_folders, coco, label_lists, masks, patterned, voc, yolo


class Format(NamedTuple):
    task: str
    meaning: str
    read: Callable[[Tree], Description | None]


#: By the name that `--data-format` takes.
FORMATS = {
    "folders": Format("classes", "a folder for each class", class_folders.read),
    "top-folders": Format("classes", "the top folders are the classes", class_folders.read_top),
    "subfolders": Format("classes", "the second level of folders are the classes", class_folders.read_second),
    "lists": Format("classes", "lists or tables of file and label", label_lists.read),
    "coco": Format("boxes", "boxes in COCO's JSON", coco.read),
    "yolo": Format("boxes", "boxes in YOLO's text files", yolo.read),
    "voc": Format("boxes", "boxes in Pascal VOC's XML", voc.read),
    "masks": Format("masks", "a mask for each image", masks.read),
}
#: The formats whose labels are in files, and those whose labels are the names of folders.
IN_FILES, IN_NAMES = ("lists", "coco", "yolo", "voc", "masks"), ("folders", "top-folders", "subfolders")


def read_as(tree: Tree, name: str) -> Description | None:
    """Unchecked, and with the images that have no label."""
    if reading := tree.once(name, lambda: FORMATS[name].read(tree)):
        reading.format, reading.task = name, FORMATS[name].task
    return reading


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_yaml(path: Path, task: str | None, listed: Tree | None = None) -> Description:
    """Likewise, by a kanmix.yaml or by ultralytics' data.yaml. `listed` may spare listing the folder again."""
    if not path.is_file():
        raise KanmixError(f"There is no file {path}. If the data is elsewhere, name it with --data.")
    settings = load_yaml(path)
    is_yolo = yolo.is_settings(settings) and path.name not in LAYOUT_FILES
    root, layout = (path.parent, None) if is_yolo else load_layout(path, settings)
    tree = listed if listed and listed.root == root.resolve() else read_tree(root)
    wants_classes = bool(task == "classes" and layout and layout.masks + layout.boxes)

    def read() -> Description:
        if layout:
            return patterned.read(tree, layout, wants_classes)
        if not (boxes := yolo.read(tree, path.name)):
            raise KanmixError("It names no images that have labels.")
        return replace(boxes, format=path.name, task="boxes")

    try:
        reading = tree.once((path, repr(settings), wants_classes), read)
    except KanmixError as error:
        raise KanmixError(error if str(error).startswith(str(path)) else f"{path}: {error}") from None
    if task not in (None, reading.task):
        raise KanmixError(f"{path} describes {reading.task}, and this config learns {task}.")
    return reading
