"""Choosing each row's learning rate, and training it with several seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ...errors import KanmixError, check_int
from ...files import WORK_DIRS, make_output_folder
from ...openmmlab.schedule import set_epochs
from ...openmmlab.scores import SCORES
from ...recipes.data import held_out
from ...recipes.options import TrainOptions
from ...registry import PartConfig
from .contenders import load_contenders
from .costs import measure_costs
from .fingerprint import data_fingerprint
from .pool import default_jobs, run_trials
from .results import write_results
from .table import Row, Table
from .trial import PlannedTrial, Trial, folder_stems


@dataclass(kw_only=True)
class CompareOptions:
    configs: Sequence[str] = ()
    mixers: Sequence[tuple[str, PartConfig]] = ()
    data: Path | None = None
    data_format: str | None = None
    seeds: int = 3
    lr: Sequence[float] = ()
    tune_epochs: int | None = None
    held_out: bool = False
    metric: str | None = None
    epochs: int | None = None
    amp: bool | None = None
    jobs: int | None = None
    work_dir: Path | None = None
    cfg_options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_int("--seeds", self.seeds)
        check_int("--jobs", 1 if self.jobs is None else self.jobs)
        if not (self.configs or self.mixers):
            raise KanmixError("Name the configs to compare, or mixers with --mixers.")
        if not all(math.isfinite(rate) and rate > 0 for rate in self.lr):
            raise KanmixError(f"--lr takes positive rates, not {list(self.lr)}.")
        if self.tune_epochs is not None and len(set(self.lr)) < 2:
            raise KanmixError("--tune-epochs is for choosing among rates. Give several with --lr.")
        if "randomness.seed" in (self.cfg_options or {}):
            raise KanmixError("compare sets randomness.seed itself, from 0 up. Use --seeds for how many.")

    @property
    def root(self) -> Path:
        default = WORK_DIRS / (f"compare_{self.data.resolve().name}" if self.data else "compare")
        return (self.work_dir or default).expanduser()


def compare(options: CompareOptions) -> Table:
    """Train what is not yet trained, and write the table in each of its forms."""
    shared = {
        name: getattr(options, name)
        for name in ("data", "data_format", "metric", "epochs", "amp", "cfg_options")
    }
    contenders = load_contenders(options.configs, options.mixers, TrainOptions(**shared))
    if options.held_out:
        contenders = {name: held_out(cfg) for name, cfg in contenders.items()}
    rates = sorted(set(options.lr))
    make_output_folder(options.root)
    try:
        tuning = _tune(contenders, rates, options) if rates[1:] else {name: [] for name in contenders}
        chosen = {name: rates or [cfg.optim_wrapper.optimizer.lr] for name, cfg in contenders.items()}
        chosen |= {name: [max(tried, key=_rank).lr] for name, tried in tuning.items() if tried}
        trials = _train(contenders, chosen, options.seeds, options)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Run the same command again to go on from the last checkpoints.") from None
    configs = list(contenders.values())
    rows = [
        Row(name, trials[name], tuning[name], cost)
        for name, cost in zip(contenders, measure_costs(configs), strict=True)
    ]
    table = Table(rows, SCORES[configs[0].headline_metric].name, options.held_out)
    write_results(table, options.root)
    return table


def _rank(trial: Trial) -> float:
    return -1 if trial.score is None else trial.score


def _tune(
    contenders: Mapping[str, Config], rates: Sequence[float], options: CompareOptions
) -> dict[str, list[Trial]]:
    """On a part of the images that the rows train on, so never on those that they are scored on."""
    configs = {name: held_out(cfg) for name, cfg in contenders.items()}
    if options.tune_epochs is not None:
        for cfg in configs.values():
            set_epochs(cfg, check_int("--tune-epochs", options.tune_epochs))
    return _train(configs, dict.fromkeys(configs, rates), 1, options)


def _train(
    configs: Mapping[str, Config], rates: Mapping[str, Sequence[float]], seeds: int, options: CompareOptions
) -> dict[str, list[Trial]]:
    data = data_fingerprint(next(iter(configs.values())))  # on equal terms, all of them read the same images
    plan = [(name, rate, seed) for seed in range(seeds) for name in configs for rate in rates[name]]
    stems = folder_stems(list(configs))
    planned = [
        PlannedTrial.of(name, configs[name], rate, seed, data, options.root / "runs" / stems[name])
        for name, rate, seed in plan
    ]
    done = list(zip(plan, run_trials(planned, options.jobs or default_jobs()), strict=True))
    return {name: [trial for (row, _, _), trial in done if row == name] for name in configs}
