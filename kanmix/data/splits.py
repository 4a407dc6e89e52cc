"""The images that a command uses: a held-out part where the folder has none, and never one that was trained on."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from ..errors import KanmixError, listing, unknown
from .description import Description, Part, Sample, is_systematic
from .folders import Tree
from .folds import by_rarest_class, in_fold, parse_split, sample_name

SPLITS = ("train", "val", "test", "all", "fit", "tune", "inner_fit", "inner_tune")
#: A split that trains can be divided, to choose between runs: into a part that still trains, and one that scores.
DIVISIONS = {"train": ("fit", "tune"), "fit": ("inner_fit", "inner_tune")}
HELD_OUT_SHARE = 0.2


def is_training(split: str) -> bool:
    return parse_split(split)[0] in ("train", "fit", "inner_fit")


def _within_fold(description: Description, split: str, seed: int) -> tuple[Description, str]:
    name, fold = parse_split(split)
    if name not in SPLITS:
        raise unknown("split", split, SPLITS)
    if fold is None:
        return description, name
    if "train" not in description.parts:
        raise KanmixError(f"{description.tree.root} has no training images to divide into folds.")
    return in_fold(description, fold, seed), name


def _hold_out(part: Part, seed: int, is_held: bool, reason: str) -> Part:
    """A fifth of each class if `is_held`, and otherwise the rest.

    The images of a group stay together. Saved runs depend on this rule.
    """
    units: dict[str | int, list[Sample]] = {}
    for index, sample in enumerate(part.samples):
        units.setdefault(sample.group or index, []).append(sample)
    by_class = by_rarest_class(units.values(), seed)
    kind = "group" if any(sample.group for sample in part.samples) else "image"
    if all(len(each) == 1 for each in by_class.values()):
        raise KanmixError(f"{part.origin} has no {kind} left to hold out ({reason}): no class has two.")
    samples = []
    for each in by_class.values():
        count = max(1, round(HELD_OUT_SHARE * len(each))) if each[1:] else 0
        samples += [sample for unit in (each[:count] if is_held else each[count:]) for sample in unit]
    share = f"{HELD_OUT_SHARE if is_held else 1 - HELD_OUT_SHARE:.0%} of {'the groups of ' if kind == 'group' else ''}"
    origin = f"{part.origin} ({reason}, so {share}each class, chosen with seed {seed})"
    return replace(part, samples=sorted(samples, key=sample_name), origin=origin)


def check_groups(description: Description) -> None:
    """A split that the folder states is never changed, so one that divides a group is refused."""
    groups = {split: {s.group for s in part.samples if s.group} for split, part in description.parts.items()}
    for first, second in combinations(groups, 2):
        if shared := groups[first] & groups[second]:
            raise KanmixError(
                f"{len(shared):,} groups have images in both {first} and {second}, so a score would be too good: "
                f"{listing(shared)}. Correct the split, or give every image as train, as in "
                "images: {train: PATTERN}, to have whole groups held out."
            )


def own_split(description: Description, name: str, seed: int) -> Part:
    """As the folder and the seed give it, whatever a checkpoint was trained on. For the names, see `take_split`."""
    description, name = _within_fold(description, name, seed)
    parts, wanted = description.parts, ("val", "test") if name == "val" else ("test", "val")
    scored = next((split for split in wanted if split in parts), None)
    if scored and name in ("val", "test", "all"):
        return parts[scored]
    if "train" not in parts:
        lack = f"{description.tree.root} has {scored}, but no train folder or list with labels."
        raise KanmixError(lack + description.not_understood())
    for whole, (fit, tune) in DIVISIONS.items():
        if name in (fit, tune):
            return _hold_out(own_split(description, whole, seed), seed, name == tune, "tuning")
    if scored or not description.holds_out or (name == "all" and not description.has_splits):
        return parts["train"]
    return description.tree.once(
        (description, name == "train", seed),
        lambda: _hold_out(parts["train"], seed, name != "train", "no validation folder"),
    )


def are_copies(tree: Tree, files: Iterable[str], others: Sequence[str]) -> Iterator[bool]:
    """Whether each file has the content of one of the others. Only files of equal size are read."""
    by_size: dict[int, list[str]] = {}
    for other in others:
        by_size.setdefault(tree.size(other), []).append(other)
    digests: dict[int, set[int]] = {}
    for file in files:
        if (size := tree.size(file)) in by_size and size not in digests:
            digests[size] = set(tree.digests(by_size[size]))
        yield size in digests and tree.digest(file) in digests[size]


def _check_labels_agree(tree: Tree, part: Part) -> Part:
    labelled = [sample for sample in part.samples if sample.label]
    first: dict[int, Sample] = {}
    twins = {
        digest: f"{first[digest].file} and {sample.file}"
        for sample, digest in zip(labelled, tree.digests([sample.file for sample in labelled]), strict=True)
        if first.setdefault(digest, sample).label != sample.label
    }
    if is_systematic(len(twins), len(first)):
        raise KanmixError(
            f"{part.origin}: {len(twins):,} of its {len(first):,} images have two labels, such as "
            f"{min(twins.values())}. kanmix learns one class for each image, and reads no multi-label data."
        )
    note = f"{len(twins):,} images are there twice, with two labels, and count for both: {listing(twins.values())}"
    return replace(part, notes=(*part.notes, note)) if twins else part


def _without(tree: Tree, part: Part, are_trained: Iterable[bool], is_folders_own: bool) -> Part:
    samples: list[Sample] = []
    copies: list[Sample] = []
    for sample, is_trained in zip(part.samples, are_trained, strict=True):
        (copies if is_trained else samples).append(sample)
    files = [sample.file for sample in copies]
    # One picture, such as a placeholder, is one fault however often it is there.
    distinct = len(set(tree.digests(files)))
    if is_folders_own and is_systematic(distinct, len(part.samples)) and distinct > len(samples):
        raise KanmixError(
            f"{part.origin}: {len(copies):,} of its {len(part.samples):,} images are training images too, such as "
            f"{tree.path(files[0])}, so its score would mean nothing. Remove them from one of the two splits."
        )
    note = f"{len(copies):,} images of {part.origin} are training images too, and are not scored: {listing(files)}"
    return replace(part, samples=samples, notes=(*part.notes, note) if copies else part.notes)


def _are_seen(tree: Tree, part: Part, trained_on: Container[int]) -> list[bool]:
    """Whether each image was trained on, or another of its group was."""
    seen = list(zip(part.samples, (digest in trained_on for digest in tree.digests(part.files)), strict=True))
    groups = {sample.group for sample, is_seen in seen if is_seen and sample.group}
    return [is_seen or sample.group in groups for sample, is_seen in seen]


def take_split(
    description: Description,
    name: str,
    seed: int = 0,
    trained_on: Container[int] | None = None,
    verified: slice | None = None,
) -> Part:
    """The images to train on, or to score.

    'test' is the test split and 'val' the validation split; where the folder has only one of them, both are that;
    where it has neither, a held-out part. 'all' is 'test', but in a folder with no splits every image. 'fit' and
    'tune' divide 'train', for choices that must not see 'val'. 'inner_fit' and 'inner_tune' divide 'fit'.
    With '@2/5' after any of these, 'val' is the second of five folds of the training images, and 'train' the rest.

    Args:
        trained_on: the digests of the images that a checkpoint was trained on, to go by in place of the folder's
            training split. In place of a held-out part, every other image is then scored.
        verified: the share of the images to decode.
    """
    description, name = _within_fold(description, name, seed)
    tree, parts = description.tree, description.parts
    is_pooled = name in ("val", "test", "all") and parts.keys() == {"train"}
    part = parts["train"] if is_pooled and trained_on is not None else own_split(description, name, seed)
    if is_training(name) or trained_on is None:
        tree.check_images(part.files[verified] if verified else [])
    if is_training(name):
        return _check_labels_agree(tree, part)
    if trained_on is not None:
        unseen = _without(tree, part, _are_seen(tree, part, trained_on), part.source != "train")
        if is_pooled and (seen := len(part.samples) - len(unseen.samples)):
            unseen = replace(
                unseen, origin=f"{part.origin} (all but the {seen:,} trained on)", notes=part.notes
            )
        part = unseen
        tree.check_images(part.files[verified] if verified else [])
    elif "train" in parts and part is not parts["train"]:
        trained = {tune: fit for fit, tune in DIVISIONS.values()}.get(name, "train")
        training = own_split(description, trained, seed)
        part = _without(tree, part, are_copies(tree, part.files, training.files), part.source != "train")
    if (
        part.source == "test"
        and "val" in parts
        and (shared := sum(are_copies(tree, part.files, parts["val"].files)))
    ):
        part = replace(
            part, notes=(*part.notes, f"{shared:,} images of {part.origin} are validation images too")
        )
    return _check_labels_agree(tree, part)


def has_validation(description: Description, seed: int) -> bool:
    """False if every validation image is a copy of a training image, but so few distinct ones that it is no error."""
    training, validation = (own_split(description, name, seed) for name in ("train", "val"))
    return not all(are_copies(description.tree, validation.files, training.files)) or bool(
        take_split(description, "val", seed).samples
    )


def check_can_learn(description: Description, part: Part) -> None:
    labels = {label for sample in part.samples for label in sample.labels}
    if description.task == "classes" and len(labels) < 2:
        raise KanmixError(
            f"{part.origin} must hold two or more classes to learn from, not only {listing(labels)}. "
            "Expected a folder for each class, a list with a path and a label on each line, or a kanmix.yaml."
            + description.not_understood()
        )
