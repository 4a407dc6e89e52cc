"""The figures of a set of training images from which a recipe is derived. A sample of them is looked at."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from .description import Description, Sample
from .images import upright_size

_SAMPLED_IMAGES, _SAMPLED_MASKS, _SAMPLED_FOR_BOXES = 64, 32, 512
Item = TypeVar("Item")


def spread(items: Sequence[Item], count: int) -> list[Item]:
    """At most `count`, from all over the list, which is often sorted by class."""
    return [items[int(place)] for place in np.linspace(0, len(items) - 1, min(count, len(items)))]


@dataclass(frozen=True)
class Images:
    """How many there are, and the medians of their shorter and of their longer sides."""

    description: Description
    samples: Sequence[Sample]
    short: int
    long: int

    @classmethod
    def of(cls, description: Description, samples: Sequence[Sample]) -> "Images":
        sizes = [upright_size(description.tree.path(s.file)) for s in spread(samples, _SAMPLED_IMAGES)]
        short, long = (statistics.median_low(map(pick, sizes)) for pick in (min, max))
        return cls(description, samples, short, long)

    def __len__(self) -> int:
        return len(self.samples)

    def __str__(self) -> str:
        return f"{len(self):,} training images of about {self.long}×{self.short}"

    def regions(self, names: Mapping[int, str]) -> dict[str, tuple[float, float]]:
        """Each class's share of the pixels, and its thickness. `names` gives the class of each mask value.

        The thickness is twice the area over the outline: a line's width, and about a disc's radius.
        """
        areas, outlines = Counter[str](), Counter[str]()
        for sample in spread(self.samples, _SAMPLED_MASKS):
            mask = self.description.masks.read(*map(self.description.tree.path, sample.masks))
            across, down = mask[:, 1:] != mask[:, :-1], mask[1:] != mask[:-1]
            beside = [mask[:, 1:][across], mask[:, :-1][across], mask[1:][down], mask[:-1][down]]
            on_outline = np.concatenate(beside)
            for value in sample.values:
                areas[names[value]] += int((mask == value).sum())
                outlines[names[value]] += int((on_outline == value).sum())
        areas.pop("void", None)
        return {
            name: (area / areas.total(), min(2 * area / max(outlines[name], 1), self.short))
            for name, area in (+areas).items()
        }

    def object_sides(self) -> dict[str, list[float]]:
        """For each class, the root of each box's area, as a share of its image's longer side."""
        sides = defaultdict(list)
        for sample in spread([each for each in self.samples if each.objects], _SAMPLED_FOR_BOXES):
            long = max(upright_size(self.description.tree.path(sample.file)))
            for found in sample.objects or ():
                if not found.get("iscrowd") and (area := found["bbox"][2] * found["bbox"][3]) > 0:
                    sides[found["name"]].append(area**0.5 / long)
        return sides
