"""Dividing the training images into folds, for cross-validation."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import KanmixError, listing
from .description import Description, Sample
from .names import normal

#: Images that stay on one side of any division.
Unit = list[Sample]
#: Every fold needs each class; but of boxes only the commonest, and of masks the commonest two values.
_NEEDED_CLASSES = {"boxes": 1, "masks": 2}


class Fold(NamedTuple):
    """Counted from 1."""

    number: int
    total: int

    def __str__(self) -> str:
        return f"fold {self.number} of {self.total}"


def split_name(name: str, fold: Fold | None) -> str:
    """'val@2/5' is the second fold of five, and 'train@2/5' the other four."""
    return f"{name}@{fold.number}/{fold.total}" if fold else name


def parse_split(name: str) -> tuple[str, Fold | None]:
    found = re.fullmatch(r"(\w+)@(\d+)/(\d+)", str(name))
    if found and 1 <= int(found[2]) <= int(found[3]) > 1:
        return found[1], Fold(int(found[2]), int(found[3]))
    return name, None


def sample_name(sample: Sample) -> str:
    return sample.spelling or sample.file


def by_rarest_class(units: Iterable[Unit], seed: int) -> dict[Any, list[Unit]]:
    """The units under the rarest class of each, in a random order.

    Saved runs depend on that order: it goes by a hash of the path, so that moving the folder changes nothing.
    """

    def draw(unit: Unit) -> bytes:
        path = unit[0].group or sample_name(unit[0])
        return hashlib.sha256(f"{seed}{normal(os.path.join('/', path))}".encode(errors="replace")).digest()

    shuffled = sorted(units, key=draw)
    counts = Counter(label for unit in shuffled for label in _labels(unit))
    by_class: dict[Any, list[Unit]] = {}
    for unit in shuffled:
        rarest = min(_labels(unit), key=lambda label: (counts[label], label), default=None)
        by_class.setdefault(rarest, []).append(unit)
    return by_class


def _labels(unit: Unit) -> list[Any]:
    return [label for sample in unit for label in sample.labels]


def _units(description: Description) -> list[Unit]:
    """A group, the copies of its images, their groups, and so on."""
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    part = description.parts["train"]
    digests = description.tree.digests(part.files)
    joined = DisjointSet([*digests, *(sample.group for sample in part.samples if sample.group)])
    for sample, digest in zip(part.samples, digests, strict=True):
        joined.merge(digest, sample.group or digest)
    units: dict[Any, Unit] = {}
    for sample, digest in zip(part.samples, digests, strict=True):
        units.setdefault(joined[digest], []).append(sample)
    return list(units.values())


def _check_enough(description: Description, units: list[Unit], total: int) -> None:
    kind = "groups" if any(sample.group for unit in units for sample in unit) else "distinct images"
    origin, counts = description.parts["train"].origin, Counter(x for u in units for x in set(_labels(u)))
    if len(units) < total:
        raise KanmixError(f"{total} folds need as many {kind}, and {origin} has {len(units)}.")
    needed = counts.most_common(_NEEDED_CLASSES.get(description.task))
    if rare := {label: count for label, count in needed if count < total}:
        names = listing(f"{label} is in {count}" for label, count in rare.items())
        advice = (
            f"Use --folds {fewest} at most." if (fewest := min(rare.values())) > 1 else "Add more of them."
        )
        raise KanmixError(f"{total} folds need each class in as many {kind}. In {origin}, {names}. {advice}")


def _dealt(description: Description, total: int, seed: int) -> list[list[Sample]]:
    """Rare classes and large units first, each to the fold with the least of its class.

    scikit-learn's StratifiedGroupKFold takes one class for an image, and a saved run needs the same folds for good.
    """
    _check_enough(description, units := _units(description), total)
    counts = Counter(label for unit in units for label in _labels(unit))
    folds: list[tuple[Counter[Any], list[Sample]]] = [(Counter(), []) for _ in range(total)]
    by_class = by_rarest_class(units, seed)
    for label in sorted(by_class, key=lambda label: (label is None, counts[label], str(label))):
        for unit in sorted(by_class[label], key=len, reverse=True):
            held, samples = min(folds, key=lambda fold: (fold[0][label], len(fold[1])))
            held.update(_labels(unit))
            samples += unit
    return [samples for _, samples in folds]


def in_fold(description: Description, fold: Fold, seed: int) -> Description:
    """The folder as one fold sees it: that fold validates, the others train, and a stated split only tests."""
    parts = description.parts
    folds = description.tree.once(
        (description, fold.total, seed), lambda: _dealt(description, fold.total, seed)
    )
    others = [sample for number, each in enumerate(folds, 1) if number != fold.number for sample in each]
    divided = {
        name: replace(
            parts["train"],
            samples=sorted(samples, key=sample_name),
            origin=f"{parts['train'].origin} ({words}, chosen with seed {seed})",
        )
        for name, samples, words in (
            ("train", others, f"all but {fold}"),
            ("val", folds[fold.number - 1], fold),
        )
    }
    if stated := parts.get("test") or parts.get("val"):
        divided["test"] = stated
    return replace(description, parts=divided, has_splits=True)
