"""Random numbers that follow from the step alone: not from the worker, the model, or where a run was resumed."""

import itertools
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...errors import KanmixError

FOR_DATA, FOR_MODEL = 0, 1


def seed_step(*key: int) -> None:
    """Seed every generator from (the run's seed, the process, the step, and what for)."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@dataclass(frozen=True)
class _Batch:
    """Indices that seed whichever process goes through them."""

    indices: list[int]
    key: tuple[int, ...]

    def __iter__(self) -> Iterator[int]:
        seed_step(*self.key)
        return iter(self.indices)

    def __len__(self) -> int:
        return len(self.indices)


class SeededBatches:
    """A batch sampler whose batches are augmented alike whoever loads them. It gives none until `start`."""

    def __init__(self, batches: Any) -> None:
        self.batches = batches
        self.sampler: Any = getattr(batches, "sampler", None)
        self.key: tuple[int, ...] = ()
        self.step, self.endless = 0, False

    def start(self, seed: int, rank: int, step: int, endless: bool) -> None:
        """Give one epoch that starts at `step`; or if `endless`, pass after pass, skipping to `step`."""
        self.key, self.step, self.endless = (seed, rank), step, endless

    def _one_pass(self) -> Iterator[list[int]]:
        """BatchNorm cannot train on one value, so an image that is left alone gets company from the first batch."""
        first: list[int] = []
        for indices in self.batches:
            if len(indices) == 1 and getattr(self.batches, "batch_size", 1) > 1:
                indices = [*indices, *(first[1:] or indices)]
            first = first or list(indices)
            yield indices

    def _passes(self) -> Iterator[list[int]]:
        for epoch in itertools.count():
            if hasattr(self.sampler, "set_epoch"):
                self.sampler.set_epoch(epoch)
            batches = self._one_pass()
            if (first := next(batches, None)) is None:
                raise KanmixError("The training images do not fill one batch. Lower the batch size.")
            yield from itertools.chain([first], batches)

    def __iter__(self) -> Iterator[_Batch]:
        batches: Iterable[list[int]] = (
            itertools.islice(self._passes(), self.step, None) if self.endless else self._one_pass()
        )
        for step, indices in enumerate(batches if self.key else (), self.step):
            yield _Batch(indices, (*self.key, step, FOR_DATA))

    def __len__(self) -> int:
        return len(self.batches)
