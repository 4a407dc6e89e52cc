"""Reading the text files that come with images: lines, tables, and the names of classes."""

import csv
import re
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import KanmixError
from .folders import Tree, is_image_name
from .images import IMAGE_SUFFIXES
from .names import normal, words

#: A line's number in its file, and its cells.
Row = tuple[int, list[str]]
SEPARATORS = ",;\t|"
NAME_AND_REST = re.compile(
    rf"[\"']?(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))[\"']?(?:\s+(.*))?", re.IGNORECASE
)
_NAME_FILES = (
    r"(.*/)?(classes\.txt|class_names\.txt|labelmap\.txt|_?classes\.csv|class_dict\.csv|[^/]*\.names)"
)
_NUMBER_AND_NAME = r"(\d+)\s*[\s,;:]\s*(\S.*)"
_NAME_AND_COLOUR = r"(.+?)\s*:\s*(?:(\d+)[\s,]+(\d+)[\s,]+(\d+))?\s*(?::.*)?"
_WHOLE_NUMBER = re.compile(r"\d+(\.0+|(\.\d+)?[eE]\+\d\d?)")


def read_text(path: str) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise KanmixError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    return normal(text)


def read_lines(path: str) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def first_cell(line: str) -> str:
    """The name that a line starts with. One with spaces must end with an image's suffix."""
    cell = re.split(f"[{SEPARATORS}]", line)[0].strip()
    return found[1] if (found := NAME_AND_REST.fullmatch(cell)) else re.split(r"\s", cell)[0].strip("\"'")


def plain_cell(cell: str) -> str:
    """Stripped, and with a whole number as one: pandas and spreadsheets write 1.0 or 1.00E+00."""
    cell = cell.strip()
    return str(int(float(cell))) if _WHOLE_NUMBER.fullmatch(cell) and float(cell).is_integer() else cell


def split_rows(text: str, separator: str) -> list[Row]:
    """The rows of a table that are not blank."""
    reader = csv.reader(text.splitlines(keepends=True), delimiter=separator, skipinitialspace=True)
    try:
        rows = [(reader.line_num, list(map(plain_cell, cells))) for cells in reader]
    except csv.Error:  # a cell of over 128 kB: this is no table of labels
        return []
    return [row for row in rows if any(row[1])]


def without_number(name: str) -> str:
    found = re.fullmatch(_NUMBER_AND_NAME, name)
    return found[2] if found else name


@dataclass
class ClassNames:
    """What a file such as classes.txt says. `is_counted` is whether the numbers are just its lines, from 0."""

    files: list[str] = field(default_factory=list, compare=False)
    by_number: dict[int, str] = field(default_factory=dict)
    by_colour: dict[tuple[int, ...], str] = field(default_factory=dict)
    is_counted: bool = True


def _names_in_table(path: str) -> ClassNames | None:
    """A column of names, with one of numbers, or three of red, green and blue, or all four."""
    tables = (split_rows(read_text(path), separator) for separator in SEPARATORS)
    rows = max(tables, key=lambda table: sum(len(cells) for _, cells in table))
    first = next(
        (i for i, (_, cells) in enumerate(rows) if cells[1:] and any(map(str.isdecimal, cells))), None
    )
    is_label_list = any(is_image_name(cell) for _, cells in rows for cell in cells)
    if first is None or is_label_list:
        return None
    header = dict(enumerate(rows[first - 1][1] if first else ()))
    numeric = [column for column, cell in enumerate(rows[first][1]) if cell.isdecimal()]
    texts = [column for column, cell in enumerate(rows[first][1]) if cell and column not in numeric]
    name = min(texts, key=lambda c: not {"class", "name", "label"} & set(words(header.get(c, ""))), default=0)
    channels = {header.get(column, "").lower()[:1]: column for column in numeric}
    rgb = numeric[-3:] if len(numeric) > 2 else []
    if channels.keys() >= set("rgb"):
        rgb = [channels[each] for each in "rgb"]
    number = [column for column in numeric if column not in rgb]
    names = ClassNames(is_counted=not number)
    for index, (line, cells) in enumerate(rows[first:]):
        cells = cells + [""] * len(rows[first][1])
        if not (texts and cells[name] and all(cells[column].isdecimal() for column in numeric)) or number[1:]:
            raise KanmixError(
                f"{path}, line {line}: expected a name with its number, or with red, green and blue."
            )
        names.by_number[int(cells[number[0]]) if number else index] = cells[name]
        if rgb:
            names.by_colour[tuple(int(cells[column]) for column in rgb)] = cells[name]
    names.by_number = dict(sorted(names.by_number.items()))
    return names


def _names_in_lines(path: str) -> ClassNames | None:
    """One on each line: alone, after its number, or as in CVAT's labelmap.txt before its colour."""
    lines = {number: line for number, line in read_lines(path) if line != "__ignore__"}
    if path.lower().endswith("labelmap.txt") and any(":" in line for line in lines.values()):
        names = ClassNames()
        for number, line in lines.items():
            if line.startswith("#"):
                continue
            if not (match := re.fullmatch(_NAME_AND_COLOUR, line)):
                raise KanmixError(
                    f"{path}, line {number}: expected a name and a colour, such as road:128,64,128"
                )
            names.by_number[len(names.by_number)] = match[1]
            if match[2]:
                names.by_colour[tuple(map(int, match.groups()[1:]))] = match[1]
        return names
    numbered = {int(m[1]): m[2] for line in lines.values() if (m := re.fullmatch(_NUMBER_AND_NAME, line))}
    if numbered and len(numbered) == len(lines) and min(numbered) <= 1:
        return ClassNames([], dict(sorted(numbered.items())), is_counted=False)
    return ClassNames([], dict(enumerate(lines.values()))) if lines else None


def _read_names(path: str) -> ClassNames | None:
    return (_names_in_table if path.lower().endswith(".csv") else _names_in_lines)(path)


def class_names(tree: Tree) -> ClassNames:
    """From the files of class names that are nearest to the root. Empty if there are none."""
    files = [
        file for file in tree.with_suffix(".txt", ".csv", ".names") if re.fullmatch(_NAME_FILES, file.lower())
    ]
    found = {file: names for file in files if (names := _read_names(tree.path(file)))}
    nearest = [file for file in found if file.count("/") == min(other.count("/") for other in found)]
    if not nearest:
        return ClassNames()
    names = found[nearest[0]]
    if others := [file for file in nearest if found[file] != names]:
        raise KanmixError(f"{tree.path(nearest[0])} and {tree.path(others[0])} name the classes differently.")
    names.files = [file for file in found if found[file] == names]
    return names


def in_number_order(names: set[str]) -> list[str]:
    return sorted(names, key=lambda name: (len(name) if name.isdecimal() else 0, name))
