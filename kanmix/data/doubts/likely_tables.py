"""Finding texts that name the images, and guessing what their columns hold."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...errors import KanmixError
from ..folders import Tree
from ..formats.tables import FOREIGN_WORDS, LABEL_WORDS, read_grid
from ..names import normal, split_named, stem, words
from ..text import read_text

TEXTS = (".csv", ".json", ".jsonl", ".lst", ".tsv", ".txt")
_MOST_OPENED, _MOST_READ = 32, 20_000_000
_GROUP_WORDS = {"patient", "subject", "lesion", "case", "study", "group", "video"}
_SPLIT_WORDS = {"split", "partition", "train", "training", "val", "valid", "test"}


class Listing(NamedTuple):
    """A text that names images. A column is known by its heading or, with no header, by its number from 1."""

    file: str
    images: set[str]
    is_bare: bool  # whether it holds nothing but their names
    columns: Mapping[str, tuple[str, ...]]
    #: The likeliest column for each of 'id', 'class', 'split' and 'group', if there is one.
    roles: Mapping[str, str]

    @property
    def holds_predictions(self) -> bool:
        return any(FOREIGN_WORDS & set(words(heading)) for heading in self.columns)


def _images_by_name(tree: Tree) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for file in tree.images:
        for name in (file.rpartition("/")[2], stem(file)):
            found.setdefault(normal(name), []).append(file)
    return found


def _last_name(cell: str) -> str:
    return cell.replace("\\", "/").rpartition("/")[2]


def _columns(path: str, names: set[str]) -> tuple[dict[str, tuple[str, ...]], bool]:
    """With that of the images first; and whether they have headings."""
    rows = [cells for _, cells in read_grid(path)]
    hits = [len(names.intersection(map(_last_name, column))) for column in zip(*rows, strict=True)]
    if not any(hits):
        return {}, False
    at = hits.index(max(hits))
    first = next(number for number, cells in enumerate(rows) if _last_name(cells[at]) in names)
    header = next(
        (
            cells
            for cells in rows[:first]
            if re.fullmatch(r"[^#\d]\D*", cells[at]) and sum(map(bool, cells)) > 1
        ),
        None,
    )
    headings = header or [str(number + 1) for number in range(len(hits))]
    cells = dict(zip(headings, zip(*(row for row in rows[first:] if row[at]), strict=True), strict=True))
    return {heading: cells[heading] for heading in (headings[at], *headings) if heading}, bool(header)


def _roles(columns: Mapping[str, tuple[str, ...]], has_header: bool) -> dict[str, str]:
    first, *others = columns
    values = {heading: set(columns[heading]) - {""} for heading in others}
    few = [each for each in others if 2 <= len(values[each]) <= max(3, len(columns[first]) ** 0.5)]

    def headed(kind: set[str]) -> list[str]:
        return [heading for heading in others if kind & set(words(heading))]

    def names_splits(heading: str) -> bool:
        named = {(split_named(value) or ("",))[0] for value in values[heading]}
        return (
            "train" in named
            and bool(named & {"val", "test"})
            and len(values[heading]) < 5
            and heading not in headed(LABEL_WORDS)
        )

    splits = [heading for heading in few if heading in headed(_SPLIT_WORDS) or names_splits(heading)]
    groups = [heading for heading in headed(_GROUP_WORDS) if heading not in few or "id" in words(heading)]
    # Under a heading, a column of numbers is more likely a size or an age than a class.
    worded = [
        each for each in few if not has_header or any(re.search(r"[^\d.-]", value) for value in values[each])
    ]
    labels = [heading for heading in headed(LABEL_WORDS) + worded if heading not in splits + groups]
    found = {"id": [first], "class": labels, "split": splits, "group": groups}
    return {role: headings[0] for role, headings in found.items() if headings}


def _listing(tree: Tree, file: str) -> Listing | None:
    if re.match("(?i)readme|licen[cs]e", stem(file)):
        return None
    text = read_text(tree.path(file))[:_MOST_READ]
    index = tree.once(_images_by_name, lambda: _images_by_name(tree))
    cells = [_last_name(cell.strip()) for cell in re.split(r'[,;\t|"\n]', text) if cell.strip()]
    names = index.keys() & {*cells, *map(_last_name, text.split())}
    is_bare = all(cell in index for cell in cells[1:]) and (len(cells) > 1 or bool(split_named(stem(file))))
    # Any text may hold a few small numbers, or mention an image or two.
    enough = max(4, len(index) / 4) if all(map(str.isdecimal, names)) else min(len(index) / 8, 20)
    if not names or (len(names) < enough and not is_bare):
        return None
    columns, has_header = ({}, False) if is_bare or ".json" in file else _columns(tree.path(file), names)
    if columns and len(names.intersection(map(_last_name, next(iter(columns.values()))))) < enough:
        return None  # prose, in which the names are not in one column
    roles = _roles(columns, has_header) if columns else {}
    return Listing(file, {image for name in names for image in index[name]}, is_bare, columns, roles)


def listings(tree: Tree, files: Iterable[str]) -> Iterator[Listing]:
    """Among the largest of the files."""
    texts = sorted((file for file in files if file.lower().endswith(TEXTS)), key=lambda f: (-tree.size(f), f))
    for file in texts[:_MOST_OPENED]:
        with suppress(KanmixError):
            found = tree.once((_listing, file), lambda file=file: _listing(tree, file))  # type: ignore[misc]
            if found and not found.holds_predictions:
                yield found
