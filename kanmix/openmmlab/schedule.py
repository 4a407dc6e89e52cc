"""The learning-rate schedule of the shipped configs, and stretching any schedule."""

import math
from typing import Any

from mmengine.config import Config
from mmengine.optim import OptimWrapper, _ParamScheduler
from mmengine.registry import PARAM_SCHEDULERS

from ..errors import KanmixError, check_int


@PARAM_SCHEDULERS.register_module()
class WarmupCosineLR(_ParamScheduler):
    """A linear rise, a cosine down to `eta_min`, then a stay there, stepped at every batch.

    `warmup` and `cooldown` are shares of the run, so the shape fits any number of epochs and of images.
    """

    def __init__(
        self,
        optimizer: OptimWrapper,
        warmup: float = 0.05,
        cooldown: float = 0.0,
        eta_min: float = 1e-5,
        by_epoch: bool = True,
        **kwargs: Any,
    ) -> None:
        if by_epoch:  # the runner reads this key to choose the unit of `end`
            raise KanmixError("WarmupCosineLR steps at every batch: give it by_epoch=False.")
        if min(warmup, cooldown) < 0 or warmup + cooldown >= 1:
            raise KanmixError(f"warmup ({warmup}) and cooldown ({cooldown}) are shares that sum to under 1.")
        self.warmup, self.cooldown, self.eta_min = warmup, cooldown, eta_min
        super().__init__(optimizer, param_name="lr", by_epoch=False, **kwargs)

    def _get_value(self) -> list[float]:
        steps = self.end - self.begin
        rising, resting = round(self.warmup * steps), round(self.cooldown * steps)
        if self.last_step < rising:
            return [peak * (self.last_step + 1) / (rising + 1) for peak in self.base_values]
        progress = min(1, (self.last_step - rising) / max(1, steps - rising - resting))
        height = (1 + math.cos(math.pi * progress)) / 2
        return [peak * height + min(peak, self.eta_min) * (1 - height) for peak in self.base_values]


def set_epochs(cfg: Config, epochs: int) -> None:
    """Train for `epochs`, and stretch every schedule that counts in epochs to fit."""
    if "max_epochs" not in cfg.train_cfg:
        raise KanmixError("This config counts iterations, not epochs: set train_cfg.max_iters instead.")
    if not cfg.train_cfg.max_epochs:
        raise KanmixError(
            "This config only distils. To fine-tune its run: kanmix train --data DIR --init RUN"
        )
    ratio = check_int("--epochs", epochs) / cfg.train_cfg.max_epochs
    cfg.train_cfg.max_epochs = epochs
    given = cfg.get("param_scheduler") or []
    schedulers = given if isinstance(given, list) else [given]
    for scheduler in schedulers:
        if scheduler.get("by_epoch", True):
            scheduler.update(
                {key: round(scheduler[key] * ratio) for key in ("begin", "end") if key in scheduler}
            )
            for key in scheduler.keys() & {"T_max", "step_size"}:
                scheduler[key] = max(1, round(scheduler[key] * ratio))
            if "milestones" in scheduler:
                scheduler.milestones = [max(1, round(epoch * ratio)) for epoch in scheduler.milestones]
    kept = [s for s in schedulers if not s.get("by_epoch", True) or s.get("begin", 0) < s.get("end", epochs)]
    cfg.param_scheduler = (kept or None) if isinstance(given, list) or not kept else given
