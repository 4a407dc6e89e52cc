"""One file of images and labels, as people and labelling tools write it: which column is which."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from ...errors import KanmixError, unknown
from ..finder import finder
from ..folders import Tree, is_image_name
from ..names import words
from ..text import NAME_AND_REST, SEPARATORS, Row, class_names, plain_cell, read_text, split_rows

_FILE_WORDS = {"id", "file", "filename", "image", "img", "path", "name"}
LABEL_WORDS = {"label", "class", "classes", "category", "choice", "target", "tag"}
_SPLIT_HEADINGS = (["split"], ["subset"], ["set"], ["data", "set"])
_GROUP_HEADINGS = (["patient"], *([word, "id"] for word in ("patient", "subject", "lesion", "case", "study")))
#: A table with one of these holds a model's predictions, such as kanmix's own, or boxes.
FOREIGN_WORDS = {"score", "confidence", "probability", "xmin", "bbox"}
_SNIFFED = 20_000


class Entry(NamedTuple):
    line: int
    name: str
    label: str  # empty if it has none
    split: str
    group: str = ""


class Table(NamedTuple):
    entries: list[Entry]
    names_labels: bool  # whether its header says which column holds them


def _at_spaces(text: str) -> list[Row]:
    """A path may hold spaces, so it ends with its suffix."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]
    matches = ((number, line, NAME_AND_REST.fullmatch(line)) for number, line in lines)
    rows = [
        (n, list(filter(None, match.groups())) if match else line.rsplit(maxsplit=1))
        for n, line, match in matches
    ]
    if all(
        cells[1:] and re.fullmatch(r"\S+(\s+[-\d.]+){2,}", cells[1]) for _, cells in rows
    ):  # a box follows
        return [(number, [cells[0], *cells[1].split()]) for number, cells in rows]
    return rows


def _heads_files(cells: Sequence[str], column: int) -> bool:
    return len(cells) > max(1, column) and bool(_FILE_WORDS & set(words(cells[column])))


def _file_column(tree: Tree, rows: Sequence[Row]) -> tuple[int, int] | None:
    """The first row that names an image, and the column in which it does."""
    for index, (_, cells) in enumerate(rows):
        for column, cell in enumerate(cells if cells[1:] else ()):
            if is_image_name(cell):
                return index, column
    for index, (_, cells) in enumerate(rows[:5]):  # names without a suffix need a header
        for column in (column for column in range(len(cells)) if _heads_files(cells, column)):
            names = [row[column] for _, row in rows[index + 1 :] if row[column:]]
            if 2 * sum(map(finder(tree).knows, names)) > len(names):
                return index + 1, column
    return None


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"-?[\d.]+", cell))


def _label_columns(
    path: str, header: list[str], rows: Sequence[Row], others: list[int], classes: Collection[str]
) -> list[int]:
    """One that holds the labels, or several that are one-hot. `classes` are those known from elsewhere."""
    values = {column: [cells[column] for _, cells in rows] for column in others}
    if not header and others[1:]:
        texts = [column for column in others if not all(map(_is_number, values[column]))]
        known = [column for column in texts if set(values[column]) <= set(classes)]
        if len(known) == 1 and all(all(values[column]) for column in others):
            return known
        if texts == others[:1] and others[2:]:  # a name, and then numbers such as a box
            return texts
    if header and others[1:] and all(set(values[c]) <= {"0", "1", ""} for c in others):
        return others
    named = [column for column in others if header and LABEL_WORDS & set(words(header[column]))]
    columns = named or others
    pairings = len(set(zip(*(values[column] for column in columns), strict=True)))
    if columns[1:] and (not named or any(len(set(values[column])) != pairings for column in columns)):
        shown = ", ".join(header[column] if header else str(column + 1) for column in columns)
        raise KanmixError(
            f"{path}: the label could be in any of the columns {shown}. "
            "kanmix learns one class for each image, and reads no multi-label list."
        )
    return sorted(columns, key=lambda column: values[column][0].isdecimal())[:1]  # a name before its number


def _is_several(label: str, labels: set[str], are_tags: bool) -> bool:
    pieces = re.split(r"\s*[\s,;|]\s*", label)
    is_listed = label.startswith(("[", "{")) or ";" in label or "|" in label or are_tags
    return len(pieces) > 1 and (is_listed or all(piece in labels or piece.isdecimal() for piece in pieces))


def _rows(tree: Tree, text: str) -> list[Row]:
    """Divided at whichever separator sets the most names of images apart."""

    def merit(rows: list[Row]) -> tuple[int, bool]:
        return sum(any(map(is_image_name, cells)) for _, cells in rows if cells[1:]), bool(
            _file_column(tree, rows)
        )

    ways: list[Callable[[str], list[Row]]] = [
        *(partial(split_rows, separator=each) for each in SEPARATORS),
        _at_spaces,
    ]
    return max(ways, key=lambda way: merit(way(text[:_SNIFFED])))(text)


def _check_one_label_each(path: str, entries: Sequence[Entry], heading: str) -> None:
    labels = {entry.label for entry in entries}
    several = {label for label in labels if _is_several(label, labels, heading.lower() == "tags")}
    if entry := next((entry for entry in entries if entry.label in several), None):
        raise KanmixError(
            f"{path}, line {entry.line}: {entry.name} has several labels ({entry.label}). "
            "kanmix learns one class for each image, and reads no multi-label list."
        )


def _label(header: Sequence[str], cells: Sequence[str], columns: Sequence[int]) -> str:
    if columns[1:]:
        return "|".join(header[column] for column in columns if cells[column] == "1")
    return plain_cell(cells[columns[0]])


def read_table(tree: Tree, file: str, classes: Collection[str] = ()) -> Table | None:
    """None if the file does not give images their classes. `classes` are those of the class folders."""
    path = tree.path(file)
    rows = _rows(tree, re.sub(r"(?m)^# .*", "", read_text(path)))
    if not (found := _file_column(tree, rows[:200])):
        return None
    first, at = found
    while first and any(map(NAME_AND_REST.match, rows[first - 1][1])):  # a faulty line is no header
        first -= 1
    above, rows = [cells for _, cells in reversed(rows[:first])], rows[first:]
    header = max(above, key=lambda cells: _heads_files(cells, at), default=[])  # past titles and units
    width = max(len(cells) for _, cells in rows)
    header = header + [""] * (width - len(header)) if header[1:] else []  # a lone cell is a title
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows if cells != header]
    headings = [words(cell) for cell in header]
    if 2 * sum(is_image_name(c[at]) or finder(tree).knows(c[at]) for _, c in rows) <= len(rows):
        return None
    if any(set(heading) & FOREIGN_WORDS for heading in headings):
        return None
    split = next((column for column, heading in enumerate(headings) if heading in _SPLIT_HEADINGS), None)
    others = [c for c in range(width) if c not in (at, split) and any(cells[c] for _, cells in rows)]
    others = [column for column in others if not is_image_name(rows[-1][1][column])]  # such as its mask
    if header and others[1:]:  # pandas writes its index under no heading
        others = [column for column in others if header[column] and headings[column] != ["id"]]
    if not others or (headings and headings[others[0]] == ["id"]):
        return None
    known = [*classes, *class_names(tree).by_number.values()] if not header and others[1:] else []
    columns = _label_columns(path, header, rows, others, known)
    group = next((c for c in others if c not in columns and header and headings[c] in _GROUP_HEADINGS), None)
    entries = [
        Entry(
            line,
            cells[at],
            _label(header, cells, columns),
            *("" if c is None else cells[c] for c in (split, group)),
        )
        for line, cells in rows
    ]
    heading = header[columns[0]] if header else ""
    _check_one_label_each(path, entries, heading)
    return Table(entries, bool(columns[1:] or set(words(heading)) & LABEL_WORDS))


def read_grid(path: str) -> list[Row]:
    """The rows of any table, divided at whichever separator makes the most of them equally wide, and padded."""
    text = read_text(path)

    def merit(separator: str) -> tuple[int, bool, int]:
        widths = Counter(len(cells) for _, cells in split_rows(text[:_SNIFFED], separator) if cells[1:])
        width, count = widths.most_common(1)[0] if widths else (0, 0)
        return count, separator != " ", width

    rows = split_rows(text, max(f"{SEPARATORS} ", key=merit))
    width = max((len(cells) for _, cells in rows), default=0)
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def read_columns(
    tree: Tree, file: str, columns: Mapping[str, list[str]], names_image: Callable[[str], bool]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line, with the fields that it fills. `columns` has the heading of each, or its number from 1."""
    path = tree.path(file)
    if not columns:
        if not (table := read_table(tree, file)):
            raise KanmixError(
                f"Say which of the columns of {path} is which, as in columns: {{id: 1, class: 2}}."
            )
        for line, name, label, split, _ in table.entries:
            yield (
                line,
                {key: cell for key, cell in (("id", name), ("class", label), ("split", split)) if cell},
            )
        return
    rows, wanted = read_grid(path), [name for names in columns.values() for name in names]
    if not rows:
        raise KanmixError(f"{path} holds no table.")
    header, start = [str(number) for number in range(1, len(rows[0][1]) + 1)], 0
    if not all(map(str.isdecimal, wanted)):
        headings = {name.casefold() for name in wanted}
        start = max(range(len(rows[:50])), key=lambda i: len(headings & set(map(str.casefold, rows[i][1]))))
        header, start = rows[start][1], start + 1
    places = {heading.casefold(): column for column, heading in enumerate(header)}
    if absent := [name for name in wanted if name.casefold() not in places]:
        raise unknown(f"column of {path}:", absent[0], filter(None, header))
    at = {field: [places[name.casefold()] for name in names] for field, names in columns.items()}
    lines = [
        (line, {field: cell for field in at if (cell := _label(header, cells, at[field]))})
        for line, cells in rows[start:]
        if cells != header and not cells[0].startswith("# ")
    ]
    key = "file" if "file" in columns else "id"
    lines = [(line, row) for line, row in lines if key in row]  # a total, say, is about no image
    # Above the first image there may be a title, a header or units. They hold no number, as ids mostly do.
    while lines[1:] and not names_image(name := lines[0][1][key]) and not re.search(r"\d", name):
        del lines[0]
    entries = [Entry(line, row[key], row.get("class", ""), "") for line, row in lines]
    _check_one_label_each(path, entries, columns.get("class", [""])[0])
    yield from lines
