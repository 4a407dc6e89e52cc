"""What a folder holds, whatever its format: splits, files, classes, and what its labels mean."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ..errors import KanmixError, listing
from .folders import Tree
from .layout import Layout
from .names import folder_of
from .text import without_number


class Sample(NamedTuple):
    """An image, with its class, its objects or its mask. Files are paths from the root."""

    file: str
    label: str | None = None
    #: COCO's annotations, with the `name` of the class in place of its id.
    objects: Sequence[dict[str, Any]] | None = None
    #: COCO's `width`, `height` and `id`, as far as the annotations give them.
    stated: Mapping[str, Any] | None = None
    masks: tuple[str, ...] = ()  # each is drawn over those before it
    values: frozenset[int] = frozenset()  # those in the masks
    group: str | None = None  # such as its patient
    spelling: str | None = None  # of the path in a list, where that is not `file`

    @property
    def is_labelled(self) -> bool:
        return self.label is not None or self.objects is not None or bool(self.masks)

    @property
    def labels(self) -> Iterable[Any]:
        """Its class, those of its objects, or the values in its mask."""
        return (self.label,) if self.label else {each["name"] for each in self.objects or ()} or self.values


@dataclass(frozen=True)
class Part:
    """Some of a folder's images. `origin` and `notes` are for the user; `source` is the split they come from."""

    samples: list[Sample]
    origin: str
    source: str = ""
    notes: tuple[str, ...] = ()

    @property
    def files(self) -> list[str]:
        return [sample.file for sample in self.samples]


@dataclass(eq=False)
class Description:
    """`parts` are the folder's own splits. In a folder that has none, every image is in 'train'."""

    tree: Tree
    parts: dict[str, Part]
    classes: list[str]
    has_splits: bool
    #: The files that were read, besides images and masks.
    sources: list[str] = field(default_factory=list)
    #: The class of each number that stands for one.
    legend: dict[Any, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: Whether the classes are just numbers, which may count into classes that are known from elsewhere.
    is_unnamed: bool = False
    #: The formats that the folder may be meant in just as well.
    rivals: tuple[str, ...] = ()
    #: If not, its images are one split of a config, which names the others itself.
    holds_out: bool = True
    #: The name of a format, or the path of a YAML file from the root.
    format: str = ""
    task: str = ""  # 'classes', 'boxes' or 'masks'; or 'images', which have no labels
    layout: Layout | None = None
    #: The class of each mask whose path names the one class that it shows.
    painted: dict[str, str] = field(default_factory=dict)
    masks: Any = None  # their `MaskValues`

    @property
    def samples(self) -> list[Sample]:
        return [sample for part in self.parts.values() for sample in part.samples]

    @property
    def has_labels(self) -> bool:
        return any(s.label or s.objects or s.masks for part in self.parts.values() for s in part.samples)

    @property
    def is_users(self) -> bool:
        """Whether a kanmix.yaml describes it."""
        return bool(self.layout and self.layout.file)

    def set_groups(self, groups: Mapping[str, str]) -> None:
        """By file. Any other image is in no group."""
        for split, part in self.parts.items():
            if groups or any(sample.group for sample in part.samples):
                samples = [sample._replace(group=groups.get(sample.file)) for sample in part.samples]
                self.parts[split] = replace(part, samples=samples)

    def label_numbers(self, part: Part, classes: Sequence[str]) -> dict[str, int]:
        """The place in `classes` of each class that the part holds."""
        numbers = {
            name: i for names in (map(without_number, classes), classes) for i, name in enumerate(names)
        }
        if self.is_unnamed and not numbers.keys() >= set(self.classes):
            numbers = {str(number): number for number in range(len(classes))}
        if strangers := {label for sample in part.samples for label in sample.labels} - numbers.keys():
            raise KanmixError(
                f"{part.origin} has classes that the training data lacks: {listing(strangers)}. "
                f"The known classes: {listing(classes)}."
            )
        return numbers

    def left_out(self) -> list[str]:
        """Every file that this reading does not use, and the folders that kanmix wrote."""
        used = {*self.sources, *(file for sample in self.samples for file in (sample.file, *sample.masks))}
        return [file for file in self.tree.files if file not in used] + [f"{f}/" for f in self.tree.outputs]

    def not_understood(self) -> str:
        """For the end of an error: the labels that the user misses may be in these."""
        return f" Not used: {in_short(files)}." if (files := self.left_out()) else ""

    def summary(self, used: Mapping[str, Part], classes: Sequence[str]) -> str:
        """For the user: the parts that a command uses, by the name of their split, and all that it does not."""
        lines = [f"Data in {self.tree.root}, read as {self.format!r}"]
        if classes:
            lines.append(f"{len(classes):,} {'classes' if classes[1:] else 'class'}: {_first_few(classes)}")
        if meanings := [f"{raw} is {name}" for raw, name in self.legend.items() if raw != name]:
            lines.append(f"Labels: {_first_few(meanings)}")
        elif self.is_unnamed and not set(self.classes) <= set(classes):
            lines.append("Labels: with no classes.txt, the numbers count into these classes from 0")
        lines += [f"{name}: {_counted(part)} from {part.origin}" for name, part in used.items()]
        drawn_from = {part.source for part in used.values()}
        unused = [part for split, part in self.parts.items() if split not in drawn_from]
        lines += [f"Not used here: {_counted(part)} from {part.origin}" for part in unused]
        lines += dict.fromkeys([*self.notes, *(note for part in used.values() for note in part.notes)])
        if left_out := self.left_out():
            lines.append(f"Left out: {in_short(left_out)}")
        return "\n  ".join(lines)


def _first_few(names: Sequence[str]) -> str:
    return ", ".join([*names[:12], "..."] if names[12:] else names)


def _counted(part: Part) -> str:
    text = f"{len(part.samples):,} {'image' if len(part.samples) == 1 else 'images'}"
    if objects := sum(len(sample.objects or ()) for sample in part.samples):
        text += f" with {objects:,} objects"
    if groups := {sample.group for sample in part.samples if sample.group}:
        text += f" in {len(groups):,} groups such as {min(groups)}"
    return text


def in_short(files: Iterable[str], by_folder: bool = False) -> str:
    """The files, with those of a kind counted wherever a top folder, or `by_folder` any, holds more than a few."""
    groups: dict[tuple[str, str], list[str]] = {}
    for file in files:
        folder = folder_of(file) if by_folder else folder_of(file).partition("/")[0]
        groups.setdefault((folder, file.rpartition(".")[2]), []).append(file)
    return listing(
        each
        for group in groups.values()
        for each in (group if len(group) <= 3 else [f"{len(group):,} files such as {group[0]}"])
    )


def is_systematic(faults: int, total: int) -> bool:
    """Real sets hold the odd fault, which is named and handled. This many come from a mistake in method."""
    return faults > max(2, total / 5)
