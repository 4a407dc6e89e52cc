"""What a run keeps of its data: all of the description in its folder, and enough of it in each checkpoint."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .description import Description, Part, Sample

#: Its place in a checkpoint's `meta`.
RECORD_KEY = "kanmix_data"
_DROPPED_BITS = 22  # with 42 left, one image in 7 million is mistaken for one of 600,000


class TrainedImages:
    """A set of the digests of images, in about 3 bytes each where there are many."""

    def __init__(self, digests: Iterable[int] = ()) -> None:
        self.kept = frozenset(digest >> _DROPPED_BITS for digest in digests)

    def __contains__(self, digest: Any) -> bool:
        return digest >> _DROPPED_BITS in self.kept

    def __repr__(self) -> str:  # it stands in a config, which mmengine prints as Python
        return f"TrainedImages({len(self.kept)})"

    def __deepcopy__(self, memo: Any) -> "TrainedImages":
        return self

    def pack(self) -> torch.Tensor:
        """The gaps between the sorted digests are small, so their high bytes compress to nothing."""
        gaps = np.diff(sorted(self.kept), prepend=0).astype("<i8")
        return torch.frombuffer(
            bytearray(zlib.compress(gaps.view("u1").reshape(-1, 8).T.tobytes())), dtype=torch.uint8
        )

    @classmethod
    def unpack(cls, packed: torch.Tensor) -> "TrainedImages":
        gaps = np.frombuffer(zlib.decompress(packed.cpu().numpy().tobytes()), "u1").reshape(8, -1).T.copy()
        return cls(kept << _DROPPED_BITS for kept in gaps.view("<i8").cumsum().tolist())


def _labels_text(description: Description, sample: Sample) -> str:
    if sample.masks:
        tree, painted = description.tree, description.painted
        return " ".join(f"{tree.digest(mask)}{painted.get(mask, '')}" for mask in sample.masks)
    keys = ("name", "bbox", "iscrowd", "segmentation")
    return str([[each.get(key) for key in keys] for each in sample.objects or ()])


def content_digest(description: Description, part: Part, meaning: Any) -> str:
    """Of the images and their labels, whatever their names, their order or their place."""
    tree = description.tree
    tree.digests([mask for sample in part.samples for mask in sample.masks])
    lines = [
        f"{digest} {sample.label or _labels_text(description, sample)}"
        for sample, digest in zip(part.samples, tree.digests(part.files), strict=True)
    ]
    text = "\n".join([repr(meaning), *sorted(lines)])
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def in_full(description: Description, used: Mapping[str, Part], classes: Sequence[str]) -> dict[str, Any]:
    """For a person or a script to read: each split's files with their labels, and all that was left out."""
    splits = {
        name: dict(
            origin=part.origin,
            files={
                sample.file: sample.label or " + ".join(sample.masks) or sorted(sample.labels)
                for sample in part.samples
            },
        )
        for name, part in used.items()
    }
    return dict(
        root=str(description.tree.root),
        task=description.task,
        format=description.format,
        classes=list(classes),
        labels={str(raw): name for raw, name in description.legend.items()},
        notes=list(
            dict.fromkeys([*description.notes, *(note for part in used.values() for note in part.notes)])
        ),
        left_out=description.left_out(),
        splits=splits,
    )
