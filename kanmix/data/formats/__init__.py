"""A reader for each format. It takes a `Tree`, and gives None where the files are not of its format."""

from collections.abc import Callable
from typing import NamedTuple

from ..description import Description
from ..folders import Tree
from . import class_folders, coco, label_lists, masks, voc, yolo


class Format(NamedTuple):
    task: str
    meaning: str
    read: Callable[[Tree], Description | None]
    #: If not, a folder is read this way only where a config or a flag names it.
    is_tried: bool = True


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
