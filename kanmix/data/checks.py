"""From a reading of a folder to a description whose labels can be trained on."""

import unicodedata
from dataclasses import replace

from ..errors import KanmixError
from .boxes import checked_boxes
from .description import Description
from .mask_values import with_values
from .splits import check_groups
from .text import ClassNames, class_names


def _check_spellings(reading: Description) -> None:
    """Labels that are typed by hand."""
    first: dict[str, str] = {}
    for name in reading.classes:
        other = first.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            raise KanmixError(
                f"The labels {other!r} and {name!r} may be one class or two. Spell them alike, or name every class "
                f"in {reading.tree.path('classes.txt')}."
            )


def labelled(reading: Description) -> Description:
    """Without the images that have no label. Only a test split may have none at all."""
    parts = {}
    for split, part in sorted(reading.parts.items()):
        samples = [sample for sample in part.samples if sample.is_labelled]
        is_extra_test = split == "test" and "train" in reading.parts and reading.task == "classes"
        if is_extra_test and {sample.label for sample in samples}.isdisjoint(reading.classes):
            continue  # such as test/unknown/
        if samples:
            parts[split] = replace(part, samples=samples, source=split)
        elif split != "test" or len(reading.parts) == 1:
            raise KanmixError(f"{part.origin} has no class folders, and no labels.{reading.not_understood()}")
    return replace(reading, parts=parts)


def _checked(reading: Description) -> Description:
    tree, layout, result = reading.tree, reading.layout, labelled(reading)
    check_groups(result)
    is_typed = reading.format == "lists" or (layout and layout.tables and not layout.classes)
    if is_typed and not class_names(tree).files:
        _check_spellings(reading)
    if reading.task == "boxes":
        result.parts = {split: checked_boxes(tree, part) for split, part in result.parts.items()}
    if reading.task != "masks":
        return result
    if layout and (layout.renames or reading.painted):
        return with_values(result, ClassNames())
    if layout and layout.classes:
        return with_values(result, ClassNames([layout.file], dict(enumerate(layout.classes))))
    return with_values(result, class_names(tree))


def checked(reading: Description) -> Description:
    return reading.tree.once(reading, lambda: _checked(reading))
