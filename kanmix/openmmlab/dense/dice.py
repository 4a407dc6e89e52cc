"""Dice as medical imaging reports it. This module imports mmseg."""

from typing import Any

import torch
from mmengine.registry import METRICS
from mmseg.evaluation import IoUMetric


@METRICS.register_module()
class DiceMetric(IoUMetric):
    """`IoUMetric`, and `Dice`: the mean over the classes but the background, whose own Dice is always near 100.

    The background is the class of that name, or else the first of two.
    """

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        metrics = super().compute_metrics(results)
        if self.format_only:
            return metrics
        shared, _, predicted, true = (
            torch.stack(areas).double().sum(0) for areas in zip(*results, strict=True)
        )
        names = [str(name).lower().strip("_") for name in self.dataset_meta["classes"]]
        counts = [name != "background" for name in names]
        if all(counts) and len(names) == 2:
            counts[0] = False
        dice = (2 * shared / (predicted + true))[torch.tensor(counts)]
        return {**metrics, "Dice": round(100 * dice.nanmean().item(), 2)}
