"""The splits that a folder names, for every format."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from ..description import Description, Part, Sample
from ..finder import Finder
from ..folders import Tree, is_image_name
from ..names import PLAIN, by_split, file_split, folder_of, folder_split, shared_start, split_named, stem
from ..text import first_cell, read_lines


def files_by_split(files: Iterable[str]) -> dict[str, list[str]]:
    """Files of annotations by their split. Those that name none come under '', unless some are for training."""
    named = {file: file_split(file) for file in files}
    splits, others = by_split(named.items()), [file for file, split in named.items() if not split]
    return splits if "train" in splits or not others else {"": others, **splits}


def part_of(tree: Tree, samples: list[Sample]) -> Part:
    """With the folder that holds them all as their origin."""
    folders = {folder_of(sample.file) for sample in samples}
    return Part(samples, tree.path("/".join(shared_start(*(folder.split("/") for folder in folders)))))


def lists_of_names(tree: Tree, favoured: str) -> dict[str, list[str]]:
    """Files such as ImageSets/Main/train.txt, by their split. Each year of Pascal VOC has its own."""
    named = {file: split_named(stem(file)) for file in tree.with_suffix(".txt")}
    files = [file for file, split in named.items() if split and split[1] < PLAIN]
    years: dict[str, list[str]] = {}
    for file in [file for file in files if folder_of(file).lower().endswith(favoured)] or files:
        year = re.match(r"(?i)(.*/)imagesets/", file)
        years.setdefault(year[1] if year else "", []).append(file)
    lists: dict[str, list[str]] = {}
    for files in years.values():
        for split, (first, *_) in by_split((file, named[file]) for file in files).items():
            lists.setdefault(split, []).append(first)
    return lists


def _name_in(line: str, finder: Finder) -> str:
    """Other columns may follow it, such as its class or its mask."""
    first = first_cell(line)
    return line if finder.knows(line) and not is_image_name(first) else first


def by_lists(
    tree: Tree,
    samples: Sequence[Sample],
    lists: Mapping[str, list[str]],
    ids: Mapping[str, str] | None = None,
) -> tuple[dict[str, Part], list[str]]:
    """The parts, and the lists that were of use. Each line starts with an image's name, or one of `ids`."""
    by_file = {sample.file: sample for sample in samples} if lists else {}
    finder, parts, sources = Finder(tree, by_file, ids), {}, []
    for split, files in lists.items():
        listed, origins, notes = [], [], []
        for file in files:
            lines = [line for _, line in read_lines(tree.path(file))]
            found = finder.find([_name_in(line, finder) for line in lines], file)
            if own := [by_file[each.file] for each in found if each and each.file in by_file]:
                listed += own
                origins.append(tree.path(file))
                sources.append(file)
            if own and (absent := len(found) - len(own)):
                notes.append(f"{tree.path(file)} names {absent:,} images that are absent or unlabelled")
        if listed:
            parts[split] = Part(listed, " and ".join(origins), notes=tuple(notes))
    if (
        "train" in parts
        and "val" in parts
        and any(stem(file).lower() == "trainval" for file in lists["train"])
    ):
        held_out = set(parts["val"].files)
        parts["train"].samples[:] = [
            sample for sample in parts["train"].samples if sample.file not in held_out
        ]
    if parts and "train" not in parts:
        listed_files = {file for part in parts.values() for file in part.files}
        if rest := [sample for sample in samples if sample.file not in listed_files]:
            parts["train"] = part_of(tree, rest)
    return parts, sources


def by_stated_split(
    tree: Tree, samples: Sequence[Sample], split_of: Callable[[Sample], tuple[str, int] | None]
) -> dict[str, Part]:
    """Empty where only some images name one split: a class may be called 'train' or 'valid'."""
    named = {sample.file: split_of(sample) for sample in samples}
    splits = {split: set(files) for split, files in by_split(named.items()).items()}
    if not (all(named.values()) or ("train" in splits and len(splits) > 1)):
        return {}
    return {split: part_of(tree, [s for s in samples if s.file in files]) for split, files in splits.items()}


def divided(
    tree: Tree, samples: list[Sample], favoured_lists: str = "", by_folders: bool = True
) -> Description:
    """A description, still without classes, whose splits come from lists of names or else from folders."""
    parts, sources = by_lists(tree, samples, lists_of_names(tree, favoured_lists))
    if by_folders and not parts:
        parts = by_stated_split(tree, samples, lambda sample: folder_split(folder_of(sample.file)))
    return Description(tree, parts or {"train": part_of(tree, samples)}, [], bool(parts), sources)


def with_pool(tree: Tree, parts: Mapping[str, Part], stated: Mapping[str, Part] | None = None) -> Description:
    """The part '' comes from files that name no split. It is divided as `stated`, or else as the folder says."""
    named = {split: part for split, part in parts.items() if split}
    if (pool := parts.get("")) is None:
        return Description(tree, named, [], has_splits=True)
    result = divided(tree, pool.samples)
    pooled = {split: replace(part, origin=pool.origin) for split, part in (stated or result.parts).items()}
    return replace(result, parts=pooled | named, has_splits=bool(result.has_splits or stated or named))


def training_labels(description: Description) -> set[str]:
    """In a folder that is only for testing, all its labels."""
    part = description.parts.get("train")
    return {label for sample in (part.samples if part else description.samples) for label in sample.labels}
