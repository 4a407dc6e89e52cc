"""Collecting images into one tensor, without ever holding them twice."""

import mmap
import threading

import numpy as np
import torch
from torch import Tensor

#: Blocks are mapped, since closing one gives its memory back to the system. Linux allows 65,000 maps.
_BLOCK_BYTES = 2**22


class PixelStore:
    """Several threads may add to it. `sizes` and `starts` give each image's place among the pixels."""

    def __init__(self, count: int) -> None:
        self.sizes, self.starts = np.zeros((count, 2), np.int64), np.zeros(count, np.int64)
        #: The type and the bands of the images.
        self.kinds: set[tuple[np.dtype, int]] = set()
        self.nbytes = self._pixels = 0
        self._blocks: list[mmap.mmap] = []
        self._lock = threading.Lock()

    @property
    def pixel_bytes(self) -> int:
        return max(dtype.itemsize * bands for dtype, bands in self.kinds)

    def add(self, index: int, image: np.ndarray, other_bytes: int) -> None:
        """`other_bytes` is what the caller keeps for the image, to be counted in `nbytes`."""
        image = np.ascontiguousarray(np.atleast_3d(image))
        content = image.data.cast("B")
        with self._lock:
            self.sizes[index], self.starts[index] = image.shape[:2], self._pixels
            self.kinds.add((image.dtype, image.shape[2]))
            self._pixels += image.shape[0] * image.shape[1]
            self.nbytes += image.nbytes + other_bytes
            while content:
                if not self._blocks or self._blocks[-1].tell() == _BLOCK_BYTES:
                    self._blocks.append(mmap.mmap(-1, _BLOCK_BYTES))
                free = _BLOCK_BYTES - self._blocks[-1].tell()
                content = content[self._blocks[-1].write(content[:free]) :]

    def take(self, device: torch.device) -> Tensor:
        """(pixels, bands), for images of one kind. It empties the store."""
        ((dtype, bands),) = self.kinds
        pixels = torch.empty(self._pixels * bands, dtype=getattr(torch, dtype.name), device=device)
        for block, part in zip(self._blocks, pixels.split(_BLOCK_BYTES // dtype.itemsize), strict=True):
            part.copy_(torch.frombuffer(block, dtype=part.dtype, count=len(part)))
            block.close()
        return pixels.view(-1, bands)
