"""What a kanmix.yaml says. kanmix's own layouts of class folders and of masks are written in the same terms."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from ..errors import KanmixError, unknown
from .names import split_named
from .patterns import Pattern, literal
from .text import read_text

LAYOUT_FILES = ("kanmix.yaml", "kanmix.yml")
FIELDS = ("id", "split", "class", "group")
#: In `classes`, every value or label that is not named.
REST = "*"
_PATH_KEYS = ("images", "masks", "boxes", "table", "lists")
_KEYS = (*_PATH_KEYS, "columns", "splits", "classes", "unpaired")


def load_yaml(path: str | Path) -> Any:
    """With every value as text, since a class may be called 'no' or '007'."""
    try:
        return yaml.load(read_text(str(path)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        advice = (
            "Put quotes around anything that starts with { or *, write / in paths, and indent with spaces."
        )
        raise KanmixError(f"Cannot read {path}: {error}\n{advice}") from None


def as_list(key: str, value: Any) -> list[str]:
    """One text, or a list of them."""
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item for item in items):
        raise KanmixError(f"{key} must be a text or a list of texts, not {value!r}. A pattern needs quotes.")
    return items


def _by_split(key: str, value: Any) -> dict[str, list[str]]:
    if not isinstance(value, dict):
        raise KanmixError(f"{key} must have the form {{train: ..., val: ..., test: ...}}, not {value!r}.")
    found: dict[str, list[str]] = {}
    for name, items in value.items():
        if not (named := split_named(name)):
            raise unknown(f"split in {key}", name, ("train", "val", "test"))
        found.setdefault(named[0], []).extend(as_list(key, items))
    return found


def _patterns(key: str, value: Any) -> list[Pattern]:
    if isinstance(value, dict) and all(value.values()):  # YAML reads a bare {id} as a mapping with no value
        return [Pattern(text, split) for split, texts in _by_split(key, value).items() for text in texts]
    return [Pattern(text) for text in as_list(key, value)]


def _columns(value: Any) -> dict[str, list[str]]:
    if not isinstance(value, dict):
        raise KanmixError(f"columns must have the form {{id: image_id, class: dx}}, not {value!r}.")
    if strangers := sorted(value.keys() - {*FIELDS, "file"}):
        raise unknown("key in columns", strangers[0], [*FIELDS, "file"])
    if not value.keys() & {"id", "file"} or len(value) < 2:
        raise KanmixError(
            "columns must name the one with each image's id, and one with its class, split or group."
        )
    if any(isinstance(names, list) and len(names) != 1 for field, names in value.items() if field != "class"):
        raise KanmixError("In columns, only the class may be spread over several.")
    return {field: as_list(f"columns.{field}", names) for field, names in value.items()}


def _flow(value: Any) -> str:
    """As YAML, on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]" if len(value) != 1 else _flow(value[0])
    return value if re.fullmatch(r"\w+", value) else json.dumps(value, ensure_ascii=False)


class Layout:
    """Where the images and their labels are. `settings` are those of a kanmix.yaml, and `file` is that file."""

    def __init__(self, settings: Mapping[str, Any], file: str = "") -> None:
        if strangers := sorted(settings.keys() - set(_KEYS)):
            raise unknown("key", strangers[0], _KEYS)
        self.settings, self.file = dict(settings), file
        self.images, self.masks, self.boxes, self.tables, self.lists = (
            _patterns(key, settings.get(key, [])) for key in _PATH_KEYS
        )
        columns = settings.get("columns", [])
        #: For all the tables, or for each; or none, to go by their headers.
        self.columns = [_columns(each) for each in (columns if isinstance(columns, list) else [columns])]
        splits = _by_split("splits", settings.get("splits", {}))
        #: The split that each value of {split} stands for.
        self.splits = {value.casefold(): split for split, values in splits.items() for value in values}
        classes = settings.get("classes", [])
        #: The class of each label or mask value, or else the classes in order.
        self.renames: dict[str, str] = classes if isinstance(classes, dict) else {}
        self.classes = as_list("classes", list(self.renames.values()) if self.renames else classes)
        self.skips_unpaired = "unpaired" in settings
        self._check()

    def _check(self) -> None:
        in_images, in_labels, in_files = (
            {field for pattern in patterns for field in pattern.fields}
            for patterns in (self.images, self.masks + self.boxes, self.tables + self.lists)
        )
        # A field of another name only ties an image to its labels, so one that is on a single side is a typo.
        if strangers := sorted(((in_images ^ in_labels) | in_files) - set(FIELDS)):
            raise unknown("field", strangers[0], FIELDS)
        has_split = "split" in in_images.union(in_labels, in_files, *self.columns)
        are_split = all("split" in pattern.fields for pattern in self.lists)
        faults = {
            'It needs images, such as images: "photos/{id}.jpg".': not self.images,
            "It names both masks and boxes. Write a file for each task.": self.masks and self.boxes,
            "columns needs a table.": self.columns and not self.tables,
            "Give columns once, or once for each table.": len(self.columns) not in (0, 1, len(self.tables)),
            "splits needs {split} in a pattern, or a split in columns.": self.splits and not has_split,
            "lists needs {split}, or the form {train: FILE, val: FILE}.": not are_split,
            "classes must be a list, or a name for each value.": isinstance(
                self.settings.get("classes"), str
            ),
            "unpaired can only be 'skip'.": self.settings.get("unpaired", "skip") != "skip",
        }
        if found := [message for message, is_fault in faults.items() if is_fault]:
            raise KanmixError(found[0])

    def but(self, **changes: Any) -> "Layout":
        return Layout({**self.settings, **changes}, self.file)

    def __str__(self) -> str:
        return "\n".join(f"{key}: {_flow(value)}" for key, value in self.settings.items())


def _moved(value: Any, start: Path, root: Path | None) -> Any:
    """Patterns that began at `start`: from `root` if they lie in it, and otherwise absolute."""
    if isinstance(value, dict):
        return {key: _moved(item, start, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_moved(item, start, root) for item in value]
    path = os.path.normpath(os.path.join(literal(str(start)), os.path.expanduser(value.replace("\\", "/"))))
    return path.removeprefix(literal(f"{root}/")) if root else path


def load_layout(path: Path, settings: Any) -> tuple[Path, Layout]:
    """The folder of the data, which is the file's own unless the images are elsewhere, and the layout from there."""
    try:
        if not isinstance(settings, dict):
            raise KanmixError('It must hold lines such as images: "photos/{id}.jpg".')
        first = _moved(Layout(settings).images[0].text, path.parent, path.parent)
        root = Path(Pattern(first).folder) if os.path.isabs(first) else path.parent
        moved = {key: _moved(settings[key], path.parent, root) for key in _PATH_KEYS if key in settings}
        layout = Layout({**settings, **moved}, str(path).removeprefix(f"{root}/"))
    except KanmixError as error:
        raise KanmixError(f"{path}: {error}") from None
    if root == Path(root.anchor):
        raise KanmixError(f"{path}: paths start at this file, so leave out the first / of {first}.")
    return root, layout
