"""Label lists: text files with an image's path and its label on each line."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from ..errors import KanmixError


def read_lines(file: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise KanmixError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    lines = enumerate(unicodedata.normalize("NFC", text).split("\n"), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_label_list(
    file: Path, folders: Sequence[Path], classes: Sequence[str] | None
) -> dict[str, list[str]]:
    """The images of each class. A path starts in one of `folders`; a number counts into `classes`."""
    images: dict[str, list[str]] = {}
    for number, line in read_lines(file):
        where = f"{file}, line {number}"
        fields = line.rsplit(maxsplit=1)
        if len(fields) != 2:
            raise KanmixError(f"{where}: expected a path, a space and a label, not {line!r}.")
        name, label = fields[0].replace("\\", "/"), fields[1]
        spellings = (name, unicodedata.normalize("NFD", name))
        candidates = (os.path.join(folder, spelling) for folder in folders for spelling in spellings)
        path = next(filter(os.path.isfile, candidates), None)
        if path is None:
            raise KanmixError(f"{where}: there is no image {name!r} in {folders[0]}.")
        if classes is not None and label.isdecimal():
            if int(label) >= len(classes):
                raise KanmixError(f"{where}: label {label} is not among 0 to {len(classes) - 1}.")
            label = classes[int(label)]
        images.setdefault(label, []).append(path)
    if not images:
        raise KanmixError(f"{file} lists no images.")
    return images
