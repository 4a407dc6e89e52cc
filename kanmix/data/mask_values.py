"""What the values in a folder's masks mean, as far as the masks and their file of names tell."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..errors import KanmixError, listing
from .boxes import checked_sizes
from .description import Description, Part, Sample
from .folders import Tree
from .images import for_each_file
from .layout import LAYOUT_FILES, REST
from .mask_files import VOID, MaskScheme, colour_value, is_colour, parse_value, read_mask, value_text
from .text import ClassNames

#: For a kanmix.yaml: whatever is not 0 is one class.
ONE_CLASS = {"0": "background", REST: "object"}
_FEW, _MOST_UNNAMED = 32, 200
_NAME_THEM = "If each is a class, name them in classes.csv: as value,name or as name,red,green,blue."

#: Those that each mask holds.
Values = Mapping[str, frozenset[int]]


@dataclass(frozen=True)
class MaskValues:
    """How a folder's masks are read, and the scheme of its file of names, if it has one."""

    shows_palettes: bool = False  # whether a palette's colours count, and not its indices
    is_soft: bool = False  # whether greys are the soft edges between black and white
    named: MaskScheme | None = None
    #: The value that each one counts as, where a kanmix.yaml names or merges them.
    merged: Mapping[int, int] = field(default_factory=dict)
    #: The value of all that a mask marks, by its path, where each shows one class.
    paints: Mapping[str, int] = field(default_factory=dict)
    are_instances: bool = False  # whether the values seem to number objects

    def _read_one(self, path: str) -> np.ndarray:
        values, palette = read_mask(path)
        if self.shows_palettes and palette is not None:
            values = palette[values]
        if self.is_soft:
            values = np.where(values > VOID // 2, VOID, 0)
        return np.where(values != 0, self.paints[path], 0) if path in self.paints else values

    def read(self, first: str, *others: str) -> np.ndarray:
        """An image's masks, each drawn over those before it, but for its zeros."""
        values = self._read_one(first)
        for above in map(self._read_one, others):
            values = np.where(above != 0, above, values)
        if not self.merged:
            return values
        present, places = np.unique(values, return_inverse=True)
        return np.array([self.merged.get(value, value) for value in present.tolist()])[places].reshape(
            values.shape
        )


class _Seen(NamedTuple):
    size: dict[str, int]
    colours: dict[int, int]  # of each value; without a palette, the value itself
    has_palette: bool


def _look_at(path: str) -> _Seen:
    mask, palette = read_mask(path)
    flat = mask.ravel()
    values = np.unique(flat[np.append(flat[1:] != flat[:-1], True)])  # one of each run is quick to sort
    colours = dict(
        zip(values.tolist(), (values if palette is None else palette[values]).tolist(), strict=True)
    )
    return _Seen(dict(width=mask.shape[1], height=mask.shape[0]), colours, palette is not None)


def _shows_palettes(seen: Iterable[_Seen], named_colours: set[int]) -> bool:
    """Indices are class numbers only while they agree between files: an optimiser gives each its own palette."""
    pairs: set[tuple[int, int]] = set()
    plain: set[int] = set()
    for each in seen:
        pairs.update(each.colours.items()) if each.has_palette else plain.update(each.colours)
    indices, colours = {index for index, _ in pairs}, {colour for _, colour in pairs}
    is_named = bool(colours) and colours <= named_colours
    return (
        is_named
        or len(pairs) > len(indices)
        or bool(plain & (colours - indices))
        or max(plain, default=0) > VOID
    )


def is_spread(values: Sequence[int]) -> bool:
    """Whether the rising values were spread out to be seen, as 0 and 255 are, or 0, 128 and 255."""
    return values[0] == 0 and values[-1] == VOID and int(np.ptp(np.diff(values))) <= 1 and len(values) < 128


def _solid_values(tree: Tree, masks: Iterable[str], reading: MaskValues, enough: int) -> set[int]:
    """Those that fill 3×3 pixels somewhere, as those of a soft edge never do."""
    solid: set[int] = set()
    for file in masks:
        mask = reading.read(tree.path(file))
        rows = (mask[:, :-2] == mask[:, 1:-1]) & (mask[:, 2:] == mask[:, 1:-1])
        middle = mask[:, 1:-1]
        is_solid = (
            rows[:-2] & rows[1:-1] & rows[2:] & (middle[:-2] == middle[1:-1]) & (middle[2:] == middle[1:-1])
        )
        solid.update(np.unique(middle[1:-1][is_solid]).tolist())
        if len(solid) >= enough:
            break
    return solid


def _has_soft_edges(tree: Tree, values: Values, reading: MaskValues) -> bool:
    """Whether the masks are black and white with greys between. Blends of more classes cannot be undone."""
    present = sorted(frozenset().union(*values.values()))
    if is_spread(present):
        return False
    if not any(16 <= value < 240 or value > VOID for value in present):  # perhaps what JPEG left of 0 and 255
        is_noisy = sum(value >= 240 for value in present) > 4
        return is_noisy and 2 * len(_solid_values(tree, values, reading, len(present))) < len(present)
    solid = _solid_values(tree, values, reading, enough=max(3, len(present) // 2))
    if solid <= {0, VOID} and present[0] == 0 and present[-1] == VOID:
        return True
    # Class numbers run from 0 with few gaps. So may blends, but only up to a value that is solid.
    highest = max(value for value in present if value != VOID)
    is_counted = highest < 2 * len(present) and (len(present) <= _FEW or highest not in solid)
    if len(present) > _MOST_UNNAMED or (len(solid) < len(present) // 2 and not is_counted):
        odd = next((value for value in present if value not in solid), present[-1])
        raise KanmixError(
            f"The masks hold {len(present):,} values, most of them only along edges, such as {value_text(odd)} in "
            f"{tree.path(next(file for file in values if odd in values[file]))}. They look smoothed or resized: "
            f"save them without anti-aliasing. {_NAME_THEM}"
        )
    return False


def _number_objects(values: Iterable[frozenset[int]]) -> bool:
    """Whether nearly every mask holds 1 to N with no gap, for many an N. Classes come and go independently."""
    marks = [own - {0} if VOID - 1 in own else own - {0, VOID} for own in values]
    counts = [len(own) for own in marks if own and max(own) == len(own)]
    return len(set(counts)) >= 3 and len(counts) >= 0.9 * sum(map(bool, marks))


def _check_files_agree(tree: Tree, values: Values) -> None:
    """Masks from two tools: some count their classes from 0, and the others show them, in greys or in colours."""
    marks = {file: own - {0} for file, own in values.items() if own - {0}}
    counted = [file for file, own in marks.items() if max(own) < _FEW]
    shown = [file for file, own in marks.items() if min(own) >= _FEW]
    if counted and shown and len(counted) + len(shown) == len(marks):
        numbers, looks = (sorted({0}.union(*(marks[file] for file in files))) for files in (counted, shown))
        if looks[-1] > VOID or (is_spread(looks) and len(looks) == len(numbers)):
            first, second = (
                f"{tree.path(f)} holds {value_text(min(marks[f]))}" for f in (counted[0], shown[0])
            )
            raise KanmixError(
                f"The masks' values disagree between files: {first}, {second}, and no mask holds both. "
                f"Save them all with the same values. {_NAME_THEM}"
            )


def _named_scheme(tree: Tree, names: ClassNames, present: Sequence[int]) -> MaskScheme:
    by_colour = {int(colour_value(*colour)): name for colour, name in names.by_colour.items()}
    if by_colour and (present[-1] > VOID or by_colour.keys() >= set(present)):
        return MaskScheme.from_names(list(by_colour.items()), in_colour=True)
    if is_colour(present[-1]):
        raise KanmixError(
            f"The masks are in colour, and {tree.path(names.files[0])} does not say which class has which colour. "
            "In its place, write labelmap.txt with lines such as road:128,64,128"
        )
    fits_spread = names.is_counted and len(present) == len(names.by_number) and is_spread(present)
    values = present if fits_spread else list(names.by_number)
    return MaskScheme.from_names(list(zip(values, names.by_number.values(), strict=True)), in_colour=False)


def _merged(renames: Mapping[str, str], present: Iterable[int]) -> tuple[dict[int, int], MaskScheme]:
    """A kanmix.yaml's class for each value. One value stands for each class: its first, if that fits a byte."""
    names = {parse_value(value): name for value, name in renames.items() if value != REST}
    free = (value for value in [*range(1, VOID), 0] if value not in names)
    standing: dict[str, int] = {}
    for value, name in names.items():
        if name not in standing:
            standing[name] = value if value <= VOID else next(free)
    if REST in renames:
        standing.setdefault(renames[REST], next(free))
    merged = {}
    for value in present:
        if value not in names and value != VOID and REST not in renames:
            raise KanmixError(
                f'The masks hold {value_text(value)}, which classes does not name. "*" names the rest.'
            )
        merged[value] = standing.get(names.get(value, renames.get(REST, "")), VOID)
    return merged, MaskScheme.from_names([(value, name) for name, value in standing.items()], in_colour=False)


def _plain(
    tree: Tree, seen: Mapping[str, _Seen], stated: set[int], shows_palettes: bool, has_two_classes: bool
) -> tuple[MaskValues, Values]:
    """How to read the masks, and what each then holds. `stated` are the values that have a name."""
    reading = MaskValues(shows_palettes)
    values = {
        file: frozenset(own.colours.values() if shows_palettes else own.colours) for file, own in seen.items()
    }
    present = frozenset().union(*values.values())
    if present - {VOID} <= stated:
        return reading, values
    if _number_objects(values.values()) or any(value > VOID and not is_colour(value) for value in present):
        return replace(reading, are_instances=True), values
    with suppress(KanmixError) if has_two_classes else nullcontext():  # blends of marks are marks
        if _has_soft_edges(tree, values, reading):
            cut = {value: VOID if value > VOID // 2 else 0 for value in present}
            return replace(reading, is_soft=True), _changed(values, cut)
    return reading, values


def _changed(values: Values, changes: Mapping[int, int]) -> Values:
    return {file: frozenset(changes[value] for value in own) for file, own in values.items()}


def _painted(description: Description, reading: MaskValues, values: Values) -> tuple[MaskValues, Values]:
    """Where each mask shows one class, what none of them marks is the background."""
    layout = description.layout
    renames, listed = (layout.renames, layout.classes) if layout else ({}, [])
    names = {file: renames.get(name, name) for file, name in description.painted.items()}
    classes = list(dict.fromkeys(["background", *listed, *sorted(names.values())]))
    numbers = {file: classes.index(names.get(file, "background")) for file in values}
    paints = {description.tree.path(file): number for file, number in numbers.items()}
    scheme = MaskScheme.from_names(list(enumerate(classes)), in_colour=False)
    values = {file: frozenset(numbers[file] if value else 0 for value in own) for file, own in values.items()}
    return replace(reading, paints=paints, named=scheme, are_instances=False), values


def _look_at_all(description: Description) -> dict[str, _Seen]:
    tree, samples, seen = description.tree, description.samples, {}
    masks = [mask for sample in samples for mask in sample.masks]
    for_each_file(lambda file: seen.update({file: _look_at(tree.path(file))}), masks)
    for layer in range(max(len(sample.masks) for sample in samples)):
        checked_sizes(
            tree, {s.file: seen[s.masks[layer]].size for s in samples if s.masks[layer:]}, "its mask"
        )
    return {mask: seen[mask] for mask in masks}


def with_values(description: Description, names: ClassNames, known: MaskScheme | None = None) -> Description:
    """With each mask's values and the `MaskValues`. A `known` scheme is taken at its word."""
    tree, painted, seen = description.tree, description.painted, _look_at_all(description)
    renames = description.layout.renames if description.layout and not painted else {}
    renamed = {parse_value(value) for value in renames if value != REST}
    colours = {int(colour_value(*colour)) for colour in names.by_colour}
    if any(value.startswith("#") for value in renames):
        colours = renamed
    stated = set(known.names()) if known else {*colours, *names.by_number, *renamed}
    shows_palettes = bool(known.class_colors) if known else _shows_palettes(seen.values(), colours)
    reading, values = _plain(tree, seen, stated, shows_palettes, bool(painted) or REST in renames)
    present = frozenset().union(*values.values())
    if painted:
        reading, values = _painted(description, reading, values)
    elif renames:
        merged, scheme = _merged(renames, present)
        reading, values = (
            replace(reading, merged=merged, named=scheme, are_instances=False),
            _changed(values, merged),
        )
    elif not (known or present <= stated or reading.are_instances):
        _check_files_agree(tree, values)
    if names.files:
        reading = replace(reading, named=_named_scheme(tree, names, sorted(present)))
    parts = {}
    for split, part in description.parts.items():
        samples = [
            s._replace(values=frozenset().union(*(values[mask] for mask in s.masks))) for s in part.samples
        ]
        parts[split] = replace(part, samples=samples)
    note = "The masks have soft edges: greys from 128 up count as 255, and the others as 0"
    return replace(
        description,
        parts=parts,
        masks=reading,
        classes=list(reading.named.classes) if reading.named else [],
        sources=[*description.sources, *names.files],
        notes=[*description.notes, note] if reading.is_soft else description.notes,
    )


def _present(samples: Iterable[Sample]) -> list[int]:
    return sorted(frozenset().union(*(sample.values for sample in samples)))


def training_scheme(description: Description, offered: MaskScheme | None) -> MaskScheme:
    """From the folder's file of names; or a config's, if the masks hold just its values; or from the values."""
    present = _present(description.parts["train"].samples)
    if description.masks.named and not description.masks.are_instances:
        return description.masks.named
    if offered and {*present, VOID} == {*offered.names(), VOID}:  # short of that, its names would mislabel
        return offered
    if description.masks.are_instances and description.layout:
        text = textwrap.indent(str(description.layout.but(classes=ONE_CLASS)), "    ")
        raise KanmixError(
            f"The masks seem to number instances, and not classes: each object has a value of its own, up to "
            f"{_present(description.samples)[-1]}. If they are classes after all, name every one in classes.txt. "
            f"To merge them into one class, save this as {description.tree.path(LAYOUT_FILES[0])}:\n\n{text}\n"
        )
    in_colour = present[-1] > VOID
    kept = [value for value in present if value != VOID or in_colour or is_spread(present)]
    return MaskScheme.from_names([(value, value_text(value, in_colour)) for value in kept], in_colour)


def value_names(description: Description, part: Part, scheme: MaskScheme) -> dict[int, str]:
    """The class in `scheme`, or 'void', of each value in the part. The folder's own file of names comes first."""
    names, everywhere = (description.masks.named or scheme).names(), _present(description.samples)
    if description.masks.named is None and everywhere == [0, VOID] and scheme.class_values == (0, 1):
        names = dict(zip(everywhere, scheme.classes, strict=True))  # the same two classes, made visible
    examples = {value: sample.masks[0] for sample in part.samples for value in sample.values}
    if strangers := [
        f"{names.get(value, value_text(value))} in {description.tree.path(mask)}"
        for value, mask in examples.items()
        if names.get(value) not in (*scheme.classes, "void")
    ]:
        raise KanmixError(
            f"These mask values are none of the {len(scheme.classes)} classes ({listing(scheme.classes)}): "
            f"{listing(strangers)}. The name 'void' in classes.txt leaves a value out."
        )
    return {value: names[value] for value in sorted(examples)}
