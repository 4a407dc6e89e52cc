"""Class folders and lists as release 0.2.0 read them. Its runs name no format, and must keep their splits."""

from collections.abc import Sequence

from ...data.description import Description
from ...data.folders import Tree, is_image_name
from ...data.formats import FORMATS, Format, class_folders, label_lists
from ...data.names import folder_of

FORMAT = "0.2.0"


def _source(tree: Tree, names: Sequence[str]) -> list[str]:
    """The first of these splits that is a folder of folders, or else has a list."""
    parents, lists = set(map(folder_of, tree.folders)), tree.with_suffix(".txt")
    for name in names:
        found = [folder for folder in parents if folder.lower() == name]
        if found := found or [file for file in lists if file.lower().removeprefix("meta/") == f"{name}.txt"]:
            return found[:1]
    return []


def read(tree: Tree) -> Description | None:
    sources = _source(tree, ["train", "training"]) + _source(tree, ["val", "valid", "validation", "test"])
    if not sources:
        return class_folders.read_top(tree)
    sources += _source(tree, ["test"])
    lists = [file for file in sources if file in tree.files]
    seen = Tree(tree.root)  # without all that it passed over
    seen.folders = tree.folders
    seen.files = {
        file: size
        for file, size in tree.files.items()
        if file.partition("/")[0] in sources
        or file in lists
        or (lists and (is_image_name(file) or file.lower().removeprefix("meta/") == "classes.txt"))
    }
    if reading := (label_lists if lists else class_folders).read(seen):
        reading.tree = tree
    return reading


FORMATS[FORMAT] = Format("classes", "class folders or lists, as that release read them", read)
