"""One run of a comparison: trained, resumed, or read back if it is finished."""

import copy
import dataclasses
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...checkpoints import run_folder
from ...devices import check_device, device_name
from ...errors import DivergedError
from ...files import write_text
from ...openmmlab.building import running
from ...openmmlab.scores import final_score
from ...timing import now
from .fingerprint import run_fingerprint

_SECONDS = "kanmix_training_seconds"
_LONGEST_STEM = 100  # in bytes; file systems allow 255


def folder_stems(names: Sequence[str]) -> dict[str, str]:
    """For each row, the start of its folders' names. Rows too long for that keep the words that tell them apart."""
    words = {
        name: re.findall(r"[\w.+-]+(?:=[\w.+-]+)?", re.sub(r"\bdict\(|\btype=", " ", name)) for name in names
    }
    long = [name for name in names if len("-".join(words[name]).encode()) > _LONGEST_STEM]
    if len(long) > 1:
        shared = set.intersection(*(set(words[name]) for name in long))
        words |= {name: [word for word in words[name] if word not in shared] for name in long}
    return {
        name: "-".join(words[name]).encode()[:_LONGEST_STEM].decode(errors="ignore").strip(".-") or "row"
        for name in names
    }


@dataclasses.dataclass(frozen=True)
class Trial:
    """`score` is the headline metric in per cent, or None where training diverged."""

    seed: int
    lr: float
    score: float | None
    seconds: float
    device: str
    folder: str
    fold: int | None = None


@dataclasses.dataclass(frozen=True)
class PlannedTrial:
    title: str
    cfg: Config
    fold: int | None

    @classmethod
    def of(
        cls, name: str, fold: int | None, cfg: Config, rate: float, seed: int, data: str, stem: Path
    ) -> "PlannedTrial":
        """`data` is the config's `data_fingerprint`. The run's folder starts with `stem`, unless it exists already."""
        cfg = copy.deepcopy(cfg)
        cfg.optim_wrapper.optimizer.lr = rate
        cfg.randomness = {**(cfg.get("randomness") or {}), "seed": seed}
        fingerprint = run_fingerprint(cfg, data)
        new = stem.with_name(
            f"{stem.name}{f'-fold{fold}' if fold else ''}-lr{rate:g}-seed{seed}-{fingerprint}"
        )
        cfg.work_dir = str(min(stem.parent.glob(f"*-{fingerprint}"), default=new))
        return cls(f"{name}{f', fold {fold}' if fold else ''}, rate {rate:g}, seed {seed}", cfg, fold)

    @property
    def record(self) -> Path:
        return Path(self.cfg.work_dir, "result.json")

    def result(self) -> Trial:
        return Trial(
            **json.loads(self.record.read_text(encoding="utf-8")), folder=self.cfg.work_dir, fold=self.fold
        )

    def train(self) -> None:
        cfg, latest = copy.deepcopy(self.cfg), run_folder.latest_checkpoint(self.record.parent)
        cfg.resume, cfg.load_from = latest is not None, str(latest) if latest else cfg.get("load_from")
        with running(cfg) as runner:
            runner.register_hook(_StopwatchHook())
            score = _trained_score(runner)
        result = dict(
            seed=cfg.randomness.seed,
            lr=cfg.optim_wrapper.optimizer.lr,
            score=score,
            seconds=runner.message_hub.get_info(_SECONDS, 0.0),
            device=device_name(check_device()),
        )
        write_text(self.record, json.dumps(result, indent=1))


def _trained_score(runner: Runner) -> float | None:
    try:
        runner.train()
    except DivergedError as error:
        runner.logger.warning(f"Diverged. {error}")
        return None
    return final_score(runner)


class _StopwatchHook(Hook):
    """Times the training steps, in a total that checkpoints carry."""

    priority = "LOW"  # after any validation that is left from before a resume

    def before_train_epoch(self, runner: Runner) -> None:
        self.device = check_device()
        self.mark = now(self.device)

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        start, self.mark = self.mark, now(self.device)
        runner.message_hub.update_info(
            _SECONDS, runner.message_hub.get_info(_SECONDS, 0.0) + self.mark - start
        )
