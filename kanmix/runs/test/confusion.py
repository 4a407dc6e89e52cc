"""Which classes a classifier takes for which: counted in a test, and written as tables."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric

from ...tables import write_csv


class Confusion:
    """Made from the true and the predicted label of each image. A ratio over no images is NaN."""

    def __init__(self, pairs: Iterable[tuple[int, int]], classes: Sequence[str]) -> None:
        from sklearn.metrics import confusion_matrix  # it takes half a second to import

        self.classes = classes
        #: A row for each true class, and a column for each predicted one.
        self.counts = confusion_matrix(*zip(*pairs, strict=True), labels=range(len(classes)))
        self.images, self.predicted, self.correct = (
            self.counts.sum(1),
            self.counts.sum(0),
            self.counts.diagonal(),
        )
        with np.errstate(invalid="ignore"):
            self.precision, self.recall = self.correct / self.predicted, self.correct / self.images
        wrong = [
            (true, predicted) for true, predicted in np.argwhere(self.counts).tolist() if true != predicted
        ]
        #: The (true, predicted) pairs that are wrong, the commonest first.
        self.mistakes = sorted(wrong, key=lambda pair: -self.counts[pair])

    def most_confused(self, count: int = 5) -> list[str]:
        return [
            f"{self.classes[true]} taken for {self.classes[predicted]}: "
            f"{self.counts[true, predicted]:,} of {self.images[true]:,}"
            for true, predicted in self.mistakes[:count]
        ]

    def write_matrix(self, path: Path) -> None:
        rows = ([name, *counts.tolist()] for name, counts in zip(self.classes, self.counts, strict=True))
        write_csv(path, [["true \\ predicted", *self.classes], *rows])

    def write_classes(self, path: Path) -> None:
        taken_for = {true: self.classes[predicted] for true, predicted in reversed(self.mistakes)}
        rows = (
            [
                name,
                *(int(counts[label]) for counts in (self.images, self.predicted, self.correct)),
                *(
                    None if np.isnan(x := ratios[label]) else float(x)
                    for ratios in (self.precision, self.recall)
                ),
                taken_for.get(label),
            ]
            for label, name in enumerate(self.classes)
        )
        header = ["class", "images", "predicted", "correct", "precision", "recall", "most_taken_for"]
        write_csv(path, [header, *rows])


class LabelPairs(BaseMetric):
    """Gathers each image's two labels in the main process, without the images that a sampler repeats."""

    default_prefix = "confusion"

    def __init__(self) -> None:
        super().__init__()
        self.pairs: list[tuple[int, int]] = []
        self.class_count = 0

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        for sample in data_samples:
            labels, scores = sample.get("gt_label", ()), sample.get("pred_score", ())
            self.class_count = len(scores)
            is_single = len(labels) == 1 and 0 <= labels[0] < len(scores)
            self.results.append((int(labels[0]), int(scores.argmax())) if is_single else None)

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        self.pairs = results if all(results) else []  # a matrix needs one class for each image
        return {}
