"""Lists and tables with an image and its class on each line."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...errors import KanmixError, listing
from ..description import Description, Part, Sample
from ..finder import finder
from ..folders import Tree
from ..names import split_named, stem, words
from ..text import ClassNames, class_names, in_number_order
from . import class_folders
from .dividing import by_stated_split, files_by_split, training_labels, with_pool
from .tables import Table, read_table


class _Line(NamedTuple):
    sample: Sample
    where: str
    split: str
    group: str


def _is_for_labels(file: str) -> bool:
    return bool(split_named(stem(file)) or {"label", "classes"} & set(words(stem(file))))


def _tables(tree: Tree, classes: Sequence[str]) -> dict[str, Table]:
    files = [file for file in tree.with_suffix(".txt", ".csv", ".tsv") if "submission" not in file.lower()]
    stems = set(map(stem, tree.images)) - {"train", "val", "test", "labels"} if files else set()
    tables = {}
    for file in (file for file in files if stem(file) not in stems):  # those belong to one image each
        try:
            table = read_table(tree, file, classes)
        except KanmixError:
            if _is_for_labels(file) or not (classes[1:] or file.lower().endswith(".txt")):
                raise
            continue
        if table:
            tables[file] = table
    return tables


def _lines(tree: Tree, tables: dict[str, Table], files: Sequence[str]) -> list[_Line]:
    lines: list[_Line] = []
    first: dict[str, tuple[str, _Line]] = {}
    for file in files:
        entries, path = tables[file].entries, tree.path(file)
        for entry, found in zip(
            entries, finder(tree).find([each.name for each in entries], file), strict=True
        ):
            where = f"{path}, line {entry.line}"
            if found is None:
                raise KanmixError(f"{where}: there is no image {entry.name!r} in {tree.root}.")
            if not entry.label:
                continue
            line = _Line(found._replace(label=entry.label), where, entry.split, entry.group)
            earlier_file, earlier = first.setdefault(found.file, (file, line))
            if earlier.sample.label != entry.label:
                raise KanmixError(
                    f"{where}: {entry.name} has the label {entry.label!r}, and {earlier.sample.label!r} in "
                    f"{earlier.where}. kanmix learns one class for each image, and reads no multi-label list."
                )
            if earlier_file == file:
                lines.append(line)
    return lines


def _by_folders(listed: Part, foldered: Part) -> dict[str, str]:
    """The folder's name for each number, where a list only numbers the class folders."""
    folder_of = {sample.file: sample.label for sample in foldered.samples if sample.label}
    if folder_of.keys() != set(listed.files):
        return {}
    pairs = {(str(sample.label), folder_of[sample.file]) for sample in listed.samples}
    numbers, names = ({pair[side] for pair in pairs} for side in (0, 1))
    is_numbering = len(pairs) == len(numbers) == len(names) and numbers != names
    return dict(sorted(pairs)) if is_numbering and all(map(str.isdecimal, numbers)) else {}


def _meanings(lines: Sequence[_Line], names: ClassNames, folder_names: Sequence[str]) -> dict[str, str]:
    """The class of each number that is not itself the name of a class."""
    labels = {str(line.sample.label) for line in lines}
    numbers, by_number = {label for label in labels if label.isdecimal()}, names.by_number
    if not by_number and not labels <= set(folder_names):
        by_number = dict(enumerate(folder_names))
    strangers = {number for number in numbers if int(number) not in by_number}
    if not by_number or (strangers and numbers <= set(by_number.values())):
        return {}
    if line := next((line for line in lines if line.sample.label in strangers), None):
        raise KanmixError(
            f"{line.where}: label {line.sample.label} is not among {min(by_number)} to {max(by_number)}, "
            f"the numbers of the classes in {names.files[0] if names.files else 'the training folder'}."
        )
    return {number: by_number[int(number)] for number in in_number_order(numbers)}


def _parts(tree: Tree, lines: dict[str, list[_Line]], files: dict[str, list[str]]) -> Description:
    parts = {
        split: Part([line.sample for line in lines[split]], " and ".join(map(tree.path, files[split])))
        for split in files
    }
    stated = {line.sample: split_named(line.split) for line in lines.get("", ())}
    return with_pool(
        tree, parts, by_stated_split(tree, [line.sample for line in lines.get("", ())], stated.get)
    )


def _contradicts(result: Description, folders: Description, is_meant: bool) -> bool:
    """Whether the class folders may be the truth, and not the lists. `is_meant` is whether those say 'label'."""
    if is_meant and (
        set(result.classes).isdisjoint(folders.classes) or result.has_splits > folders.has_splits
    ):
        return False  # the folders are just where the images are kept
    listed = {(split, *sample[:2]) for split, part in result.parts.items() for sample in part.samples}
    classes = set(folders.classes)
    return any(
        sample.label in classes and (split, *sample[:2]) not in listed
        for split, part in folders.parts.items()
        for sample in part.samples
    )


def read(tree: Tree) -> Description | None:
    """A split that has no list comes from its class folders."""
    try:
        folders = tree.once("folders", lambda: class_folders.read(tree))
    except KanmixError:
        folders = None
    tables = _tables(tree, folders.classes if folders else [])
    files = files_by_split(tables)
    if not files:
        return None
    lines = {split: _lines(tree, tables, group) for split, group in files.items()}
    result, names = _parts(tree, lines, files), class_names(tree)
    is_alike = folders and folders.classes[1:] and folders.has_splits == result.has_splits
    foldered, folder_names = (folders.parts, folders.classes) if folders and is_alike else ({}, [])
    all_lines, has_list = [line for group in lines.values() for line in group], "train" in result.parts
    meanings = _meanings(all_lines, names, [] if has_list else folder_names)
    if has_list and "train" in foldered and not names.files:
        meanings = _by_folders(result.parts["train"], foldered["train"])
    for split, part in result.parts.items():
        samples = [each._replace(label=meanings.get(str(each.label), each.label)) for each in part.samples]
        is_same = split in foldered and {s[:2] for s in samples} == {s[:2] for s in foldered[split].samples}
        result.parts[split] = foldered[split] if is_same else replace(part, samples=samples)
    result.parts = {**foldered, **result.parts}
    if result.parts.get("train") is not foldered.get("train", ()):
        folder_names = []
    named = list(names.by_number.values())
    if len(set(named)) < len(named):
        raise KanmixError(f"{tree.path(names.files[0])} names a class twice.")
    result.classes = folder_names or named or in_number_order(training_labels(result))
    if named and not folder_names and (strangers := training_labels(result) - set(named)):
        raise KanmixError(
            f"{tree.path(names.files[0])} lacks these classes of the list: {listing(strangers)}."
        )
    result.legend = {raw: name for raw, name in meanings.items() if raw != name}
    result.sources += [*names.files, *(file for group in files.values() for file in group)]
    result.is_unnamed = not (named or folder_names) and all(name.isdecimal() for name in result.classes)
    is_meant = all(_is_for_labels(file) or tables[file].names_labels for g in files.values() for file in g)
    if folders and folders.classes[1:] and _contradicts(result, folders, is_meant):
        result.rivals = ("folders",)
    if result.parts.keys() == {"train"}:  # a column's name is too weak a reason to refuse a stated split
        result.set_groups({line.sample.file: line.group for line in all_lines if line.group})
    return result
