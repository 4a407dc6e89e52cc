"""Measuring a swapped model against its original, and saying what came out."""

import dataclasses
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.utils.data import BatchSampler

from ...distillation.comparison import Comparison, Speed, compare, outputs_of
from ...openmmlab.loading import with_batches
from ...recipes.backbones import Host
from ...recipes.tasks.imitation import match_classes
from ...swap.report import SwapReport

_BATCH = 16


class Validation:
    """Compares a student with its teacher on a run's validation images, each time that it is called."""

    def __init__(self, runner: Any, host: Host, most_images: int) -> None:
        dataset, self.preprocess = runner.val_dataloader.dataset, runner.model.data_preprocessor
        samples, self.class_count = dataset.part.samples, host.settings.get("num_classes", 0)
        drawn = random.Random(runner.seed).sample(range(len(samples)), min(most_images, len(samples)))
        self.indices = sorted(drawn)
        self.loader = with_batches(runner.val_dataloader, BatchSampler(self.indices, _BATCH, drop_last=False))
        found = dataset.description.classes
        names, how = match_classes(host, found)
        self.labels = [names.index(samples[index].label) for index in self.indices] if how else None
        if how:
            self.about_labels = f"classes matched by {how}"
        elif not self.class_count:
            self.about_labels = "the model has no classifier"
        elif not found:
            self.about_labels = "there are no labels"
        else:
            self.about_labels = (
                f"the class names, such as {found[0]!r}, are not ImageNet ids or the model's label names, "
                f"and there are {len(found)} for its {self.class_count} classes"
            )
        self.comparisons: list[Comparison] = []

    def _batches(self) -> Iterator[Tensor]:
        return (self.preprocess(batch, False)["inputs"] for batch in self.loader)

    def __call__(self, student: nn.Module, teacher: nn.Module) -> None:
        if not self.comparisons:
            self.teacher, self.expected = teacher, outputs_of(teacher, self._batches())
        outputs = outputs_of(student, self._batches())
        self.comparisons.append(compare(self.expected, outputs, self.labels, self.class_count > 0))


@dataclasses.dataclass(frozen=True, repr=False)
class SwapResult:
    """The distilled `model`, the `path` it is saved at, and what was measured. It prints as a summary.

    `swap_pretrained` returns it. `before` and `after` compare the model with the original, around distilling.
    """

    model: nn.Module
    path: Path
    swap: SwapReport
    val_images: int
    labels: str
    classes_unchecked: int | None
    before: Comparison
    after: Comparison
    speeds: Sequence[Speed]
    losses: Sequence[float]

    def __repr__(self) -> str:
        before, after = self.before, self.after
        lines = [f"Against the original, on {self.val_images:,} validation images ({self.labels}):"]
        if after.agreement is not None:
            earlier = f"  (before distilling {before.agreement:.1f}%)" if self.losses else ""
            lines.append(f"  agreement   {after.agreement:.1f}%{earlier}")
        earlier = f"  (before distilling {before.cosine:.3f})" if self.losses else ""
        lines.append(f"  cosine      {after.cosine:.3f}{earlier}")
        if accuracy := after.accuracy:
            lines.append(f"  top-1       {accuracy.swapped:.1f}%  (original {accuracy.original:.1f}%)")
            if (
                self.classes_unchecked and self.losses
            ):  # a difference would mostly show that it favours the classes it saw
                lines.append(
                    f"  {self.classes_unchecked:,} of the model's classes have no image here, so top-1 flatters it."
                )
            else:
                low, high = accuracy.interval
                lines.append(
                    f"  difference  {accuracy.swapped - accuracy.original:+.1f} points, "
                    f"95% interval {low:+.1f} to {high:+.1f}  "
                    f"({accuracy.only_original_right} lost, {accuracy.only_swapped_right} gained)"
                )
        for speed in self.speeds:
            lines.append(
                f"At {speed.size[0]}x{speed.size[1]}, batch {speed.batch_size}: "
                f"{speed.swapped:.1f} ms an image, against {speed.original:.1f} "
                f"({speed.original / speed.swapped:.2f} times the original's speed)."
            )
        return "\n".join([*lines, f"Load it with kanmix.load_swapped({str(self.path)!r})."])
