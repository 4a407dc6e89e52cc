"""What a plan starts from, and what it gives."""

import math
from dataclasses import dataclass, field
from typing import Any

from ...data.measuring import Images
from ...errors import check_int
from ..backbones import Backbone
from ..weights import StartingWeights

_VALIDATIONS, _CHECKPOINTS = 4, 20


@dataclass(frozen=True)
class Request:
    """The training images, and what the user has fixed. With no backbone, the plan shapes a new ViK."""

    images: Images
    backbone: Backbone | None = None
    weights: StartingWeights | None = None
    size: Any = None
    epochs: int | None = None

    @property
    def has_host(self) -> bool:
        return bool(self.backbone and self.backbone.host)


@dataclass
class Plan:
    """A shipped config, the settings to change in it by their dotted keys, and the reasons, for the user."""

    template: str
    settings: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def set_pipelines(self, training: list[Any], testing: list[Any], training_key: str = "dataset") -> None:
        self.settings[f"train_dataloader.{training_key}.pipeline"] = training
        for loader in ("val_dataloader", "test_dataloader"):
            self.settings[f"{loader}.dataset.pipeline"] = testing

    def set_length(self, asked: int | None, derived: int, items: int, batch: int) -> None:
        """An epoch has this many `items`."""
        epochs = derived if asked is None else check_int("--epochs", asked)
        self.settings |= {
            "train_dataloader.batch_size": batch,
            "auto_scale_lr.base_batch_size": batch,
            "train_cfg.max_epochs": epochs,
            "train_cfg.val_interval": math.ceil(epochs / _VALIDATIONS),
            "default_hooks.checkpoint.interval": math.ceil(epochs / _CHECKPOINTS),
        }
        self.lines.append(f"Length: {epochs} epochs of {math.ceil(items / batch):,} steps, at batch {batch}")


def clamped(value: float, least: int, most: int) -> int:
    return min(max(round(value), least), most)


def power_of_two(value: float, least: int, most: int) -> int:
    """The nearest one, within the limits."""
    return clamped(2 ** round(math.log2(value)), least, most)


def passes(amount: float, usual_amount: float, usual_passes: int, least: int, most: int) -> int:
    """Four times the data gets half the passes, and so twice the time."""
    return clamped(usual_passes * math.sqrt(usual_amount / amount), least, most)
