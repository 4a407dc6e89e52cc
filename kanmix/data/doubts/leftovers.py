"""What a reading of a folder does not account for: files that pair with its images, list them, or state a split."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from ..description import Description, in_short
from ..folders import is_image_name
from ..layout import LAYOUT_FILES
from ..names import PLAIN, folder_of, folder_split, name_key, normal, split_named, stem, words
from ..patterns import matching
from .likely_masks import mask_layouts
from .likely_tables import TEXTS, Listing, listings

_ARRAYS = (".h5", ".mat", ".npy", ".npz", ".parquet", ".pkl", ".xls", ".xlsx")
_ANNOTATIONS = (*TEXTS, *_ARRAYS, ".geojson", ".nii", ".nii.gz", ".pts", ".roi", ".xml")
#: What labelling tools and models write beside the labels.
_BY_PRODUCTS = re.compile(r"(?i)visuali[sz]ation|Segmentation(Object|Class)|submission|prediction|\.aux\.xml")
_SPLIT_AND_NUMBER = re.compile(r"(?i)(?:^|/)(train|val|test)[a-z]*[-_ ]?\d[^/]*$")


def _number(name: str) -> str:
    return max(re.findall(r"\d+", name), key=len, default="")


def _pairing(reading: Description, left: Sequence[str]) -> Iterator[str]:
    """The files of a folder and a suffix, if most are named for an image: by its name, or by its number."""
    families: dict[tuple[str, str], list[str]] = {}
    files = [file for file in left if is_image_name(file) or file.lower().endswith(_ANNOTATIONS)]
    keys = Counter(map(name_key, files))
    for file in files:
        if keys[name_key(file)] == 1:  # otherwise it is an unused image with its own labels
            families.setdefault((folder_of(file), file.rpartition(".")[2]), []).append(file)
    if all(len(family) < 2 for family in families.values()):
        return
    stems = {normal(stem(sample.file)) for sample in reading.samples}
    numbers = set(map(_number, stems)) - {""}
    if len(numbers) < len(stems):  # they do not tell the images apart
        numbers = set()
    smallest_split = min(len(part.samples) for part in reading.parts.values())
    for (folder, _), family in families.items():
        names = (normal(stem(file)) for file in family)
        paired = sum(
            _number(name) in numbers or not stems.isdisjoint(accumulate(re.split(r"(?=[-_. ])", name)))
            for name in names
        )
        needed = len(family) / 2
        if is_image_name(family[0]):  # unlabelled photos may be numbered like the others by chance
            needed = (
                len(family) + 1
                if re.search("(?i)test|pred|unlabel", folder)
                else max(len(family), smallest_split)
            )
        if paired >= max(2, needed):
            yield from family


def _unused_images(reading: Description, left: Sequence[str]) -> dict[str, list[str]]:
    """Those that pair with the others. The reading's own masks do not count, as a list may leave some out."""
    tree, own = reading.tree, matching(reading.tree, reading.layout.masks if reading.layout else [])
    masks = (file for layout in mask_layouts(tree) for file in matching(tree, layout.masks))
    return {
        "look like masks of the images": [
            file for file in masks if file not in own and not _BY_PRODUCTS.search(file)
        ],
        "pair with the images": [file for file in _pairing(reading, left) if file not in own],
    }


def _unused_labels(reading: Description, left: Sequence[str]) -> dict[str, list[str]]:
    reasons = _unused_images(reading, left)
    texts = set(left) - set(reasons["pair with the images"])
    if reading.format == "folders":  # the list of a split may give labels too
        texts.update(reading.sources)
    reasons["list the images"] = [
        each.file for each in listings(reading.tree, texts) if _may_hold_labels(reading, each)
    ]
    reasons["describe data, so give one to --data"] = [file for file in left if file.endswith(LAYOUT_FILES)]
    return reasons


def _may_hold_labels(reading: Description, table: Listing) -> bool:
    file, labels = table.file, {stem(s.file): s.label for s in reading.samples if s.file in table.images}
    lists = [used for used in reading.sources[:9] if used != file and folder_of(used) == folder_of(file)]
    is_same_list = stem(file) in map(stem, lists)  # as train.json beside train.txt
    is_other_list = reading.format != "folders" and any(file[-4:] == used[-4:] for used in lists)
    is_known = "imagesets/" in file.lower() or is_same_list or (is_other_list and reading.has_splits)
    if table.is_bare or not labels or is_known:
        return False
    if len(table.images) < len(reading.samples) and set(labels.values()) <= set(file.split("/")):
        return False  # it lies in one class's folder, and is about that class alone
    names, *others = table.columns.values() or [()]
    repeats_labels = any(
        all(labels.get(stem(name), cell) == cell for name, cell in zip(names, cells, strict=True))
        for cells in others
    )
    return not repeats_labels


def _paths_with_splits(reading: Description) -> list[str]:
    """An example of each split, if the names of the images or of their folders speak of several."""
    by_folder: dict[tuple[str, int] | None, str] = {}
    by_name: dict[str, str] = {}
    for sample in reading.samples:
        folder = f"/{folder_of(sample.file)}/".replace(f"/{sample.label}/", "/", 1)
        by_folder.setdefault(folder_split(folder), sample.file)
        if (found := _SPLIT_AND_NUMBER.search(sample.file)) and found[1].lower() not in str(
            sample.label
        ).lower():
            by_name.setdefault(found[1].lower(), sample.file)
    splits = {named[0] for named in by_folder if named}
    has_unnamed_split = None in by_folder and any(named and named[1] <= PLAIN for named in by_folder)
    if has_unnamed_split or ("train" in splits and len(splits) > 1):
        return list(by_folder.values())
    return list(by_name.values()) if "train" in by_name and len(by_name) > 1 else []


def _is_of_another_split(reading: Description, file: str) -> bool:
    """By its path alone. A test split does not count, since it often has no labels."""
    if is_image_name(file):
        named = folder_split(folder_of(file))
        is_in_class_folder = reading.has_splits and folder_of(file).rpartition("/")[2] in reading.classes
        return named[0] == "val" if named else is_in_class_folder
    if reading.has_splits or not file.lower().endswith((*_ARRAYS, *TEXTS)):
        return False
    split, rank = split_named(stem(file)) or ("test", 0)
    return "split" in words(stem(file)) or (
        split != "test" and (rank <= PLAIN or "list" in words(stem(file)))
    )


def _stating_a_split(reading: Description, left: Sequence[str]) -> list[str]:
    found = [file for file in left if _is_of_another_split(reading, file)]
    if not reading.has_splits:
        found += _paths_with_splits(reading)
    tables = [file for file in reading.sources if file.lower().endswith((".csv", ".tsv"))]
    for each in listings(reading.tree, [*left, *tables]):
        is_held_out = each.is_bare and not reading.has_splits and len(each.images) < len(reading.samples)
        if is_held_out or "split" in each.roles:
            found.append(each.file)
    return found


def unexplained(reading: Description, is_chosen: bool) -> str:
    """Lines that say why the reading cannot be trusted, if it cannot.

    Where it `is_chosen`, by a format or by a config of its task, labels of other kinds are beside the point.
    Where a kanmix.yaml describes it, only a split that it overlooks matters.
    """
    left = [
        file for file in reading.left_out() if file in reading.tree.files and not _BY_PRODUCTS.search(file)
    ]
    reasons = {}
    if not reading.is_users and not is_chosen:
        reasons = _unused_labels(reading, left)
    elif not reading.is_users and reading.task == "masks":
        reasons = _unused_images(reading, list(filter(is_image_name, left)))
    if reading.parts.keys() == {"train"} and not (reading.is_users and reading.has_splits):
        reasons["state a split"] = _stating_a_split(reading, left)
    lines, shown = [], set[str]()
    for reason, files in reasons.items():
        if new := [file for file in dict.fromkeys(files) if file not in shown]:
            lines.append(f"\n  These {reason}: {in_short(new, by_folder=True)}")
            shown.update(new)
    return "".join(lines)
