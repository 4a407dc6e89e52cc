"""The figures that can be a run's headline, which chooses its best checkpoint and stands in a comparison."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Score(NamedTuple):
    """`key` is its name among an evaluator's results. COCO's are fractions, and the others are in per cent."""

    key: str
    name: str
    is_fraction: bool = False

    @property
    def with_unit(self) -> str:
        return self.name if self.is_fraction else f"{self.name} (%)"


#: By the name that --metric takes. A run that names none has the first that it measures.
SCORES = {
    "top1": Score("accuracy/top1", "top-1"),
    "f1": Score("single-label/f1-score", "macro F1"),
    "balanced": Score("single-label/recall", "balanced accuracy"),
    "ap50": Score("coco/bbox_mAP_50", "AP50", is_fraction=True),
    "ap": Score("coco/bbox_mAP", "AP", is_fraction=True),
    "miou": Score("mIoU", "mIoU"),
    "dice": Score("Dice", "Dice"),
    "mdice": Score("mDice", "mDice"),
}


def final_score(runner: Any) -> float:
    """A finished run's last headline figure, in per cent."""
    metrics = runner.message_hub.get_info("kanmix_history")["val"][-1][1]
    if not (score := headline(runner.cfg, metrics)):
        return 0.0  # COCO's results are empty where nothing was detected
    return 100 * metrics[score.key] if score.is_fraction else metrics[score.key]


def headline(cfg: Any, metrics: Mapping[str, Any]) -> Score | None:
    """The config's `headline_metric`, if it is among these results."""
    named = cfg.get("headline_metric")
    candidates = [SCORES[named]] if named in SCORES else SCORES.values()
    return next((score for score in candidates if score.key in metrics), None)
