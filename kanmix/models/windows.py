"""Running a dense model on an image of any size, a window at a time."""

import itertools
from collections.abc import Callable, Iterator

import torch.nn.functional as F
from torch import Tensor

#: Padded to a multiple of this, an image or a window halves evenly at every stage. Hosts would drop an odd last
#: row, and some take whole patches only.
ALIGNMENT = 32


def _spans(side: int, window: int, margin: int, local: bool) -> Iterator[tuple[slice, slice, slice]]:
    """For each window along a side: its place; and the part that is kept, in the image and in the window."""
    done = 0
    while done < side:
        start = max(0, done - margin if local else min(done - margin, side - window))
        end = side if start + window >= side else start + window - margin
        yield slice(start, start + window), slice(done, end), slice(done - start, end - start)
        done = end


def in_windows(
    model: Callable[[Tensor], Tensor], images: Tensor, window: int, margin: int, local: bool = False
) -> Tensor:
    """`model(images)`, for a model that keeps the size. A pixel's result is taken where it has `margin` around it.

    A `local` model ignores far pixels, so its last windows may be smaller than the others.
    """
    if max(images.shape[2:]) <= window:
        return model(images)
    (height, width), result = images.shape[2:], None
    if height % ALIGNMENT or width % ALIGNMENT:
        images = F.pad(images, (0, -width % ALIGNMENT, 0, -height % ALIGNMENT))
    spans = (_spans(side, window, margin, local) for side in images.shape[2:])
    for (rows, kept_rows, own_rows), (columns, kept_columns, own_columns) in itertools.product(*spans):
        part = model(images[..., rows, columns])
        if result is None:  # channels last, in which argmax finds a pixel's class five times as fast
            result = part.new_empty(len(part), *images.shape[2:], part.shape[1]).permute(0, 3, 1, 2)
        result[..., kept_rows, kept_columns] = part[..., own_rows, own_columns]
    assert result is not None
    return result[..., :height, :width]
