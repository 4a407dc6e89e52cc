"""Choosing each row's learning rate, and training it with several seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from ...errors import KanmixError, check_int
from ...files import WORK_DIRS, make_output_folder
from ...openmmlab.schedule import set_epochs
from ...openmmlab.scores import SCORES
from ...recipes.data import held_out
from ...recipes.options import TrainOptions
from ...registry import PartConfig
from ..folds import planned
from .contenders import load_contenders
from .costs import measure_costs
from .fingerprint import data_fingerprint
from .pool import default_jobs, run_trials
from .results import write_results
from .table import Row, Table
from .trial import PlannedTrial, Trial, folder_stems


class Entry(NamedTuple):
    """A row, or one fold of a row."""

    name: str
    fold: int | None


@dataclass(kw_only=True)
class CompareOptions:
    configs: Sequence[str] = ()
    mixers: Sequence[tuple[str, PartConfig]] = ()
    data: Path | None = None
    data_format: str | None = None
    seeds: int | None = None
    folds: int | None = None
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
        check_int("--seeds", 1 if self.seeds is None else self.seeds)
        check_int("--jobs", 1 if self.jobs is None else self.jobs)
        if not (self.configs or self.mixers):
            raise KanmixError("Name the configs to compare, or mixers with --mixers.")
        if not all(math.isfinite(rate) and rate > 0 for rate in self.lr):
            raise KanmixError(f"--lr takes positive rates, not {list(self.lr)}.")
        if self.tune_epochs is not None and len(set(self.lr)) < 2:
            raise KanmixError("--tune-epochs is for choosing among rates. Give several with --lr.")
        if self.held_out and self.folds is not None:
            raise KanmixError("--folds scores on training images too, so leave --held-out out.")
        if "randomness.seed" in (self.cfg_options or {}):
            raise KanmixError("compare sets randomness.seed itself, from 0 up. Use --seeds for how many.")

    @property
    def root(self) -> Path:
        default = WORK_DIRS / (f"compare_{self.data.resolve().name}" if self.data else "compare")
        return (self.work_dir or default).expanduser()


def compare(options: CompareOptions) -> Table:
    """Train what is not yet trained, and write the table in each of its forms."""
    names = ("data", "data_format", "metric", "folds", "epochs", "amp", "cfg_options")
    shared = TrainOptions(**{name: getattr(options, name) for name in names})
    configs = {
        Entry(name, fold.number if fold else None): held_out(cfg) if options.held_out else cfg
        for fold in ([None] if options.folds is None else planned(shared))
        for name, cfg in load_contenders(options.configs, options.mixers, shared, fold).items()
    }
    rates = sorted(set(options.lr))
    make_output_folder(options.root)
    try:
        tuning = _tune(configs, rates, options) if rates[1:] else {}
        chosen = {entry: rates or [cfg.optim_wrapper.optimizer.lr] for entry, cfg in configs.items()}
        chosen |= {entry: [max(tried, key=_rank).lr] for entry, tried in tuning.items()}
        trials = _train(configs, chosen, options.seeds or (1 if options.folds else 3), options)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Run the same command again to go on from the last checkpoints.") from None
    first = {entry.name: cfg for entry, cfg in configs.items() if entry.fold in (None, 1)}
    rows = [
        Row(name, _of_row(name, trials), _of_row(name, tuning), cost)
        for name, cost in zip(first, measure_costs(list(first.values())), strict=True)
    ]
    table = Table(rows, SCORES[first[rows[0].name].headline_metric].name, options.held_out)
    write_results(table, options.root)
    return table


def _of_row(name: str, trials: Mapping[Entry, list[Trial]]) -> list[Trial]:
    return [trial for entry, each in trials.items() if entry.name == name for trial in each]


def _rank(trial: Trial) -> float:
    return -1 if trial.score is None else trial.score


def _tune(
    contenders: Mapping[Entry, Config], rates: Sequence[float], options: CompareOptions
) -> dict[Entry, list[Trial]]:
    """On a part of the images that each trains on, so never on those that it is scored on."""
    configs = {entry: held_out(cfg) for entry, cfg in contenders.items()}
    if options.tune_epochs is not None:
        for cfg in configs.values():
            set_epochs(cfg, check_int("--tune-epochs", options.tune_epochs))
    return _train(configs, dict.fromkeys(configs, rates), 1, options)


def _train(
    configs: Mapping[Entry, Config],
    rates: Mapping[Entry, Sequence[float]],
    seeds: int,
    options: CompareOptions,
) -> dict[Entry, list[Trial]]:
    stems = folder_stems(list(dict.fromkeys(entry.name for entry in configs)))
    # On equal terms, all rows read the same images.
    data = {fold: data_fingerprint(cfg) for (name, fold), cfg in configs.items() if name == next(iter(stems))}
    plan = [(entry, rate, seed) for seed in range(seeds) for entry in configs for rate in rates[entry]]
    runs = [
        PlannedTrial.of(
            *entry, configs[entry], rate, seed, data[entry.fold], options.root / "runs" / stems[entry.name]
        )
        for entry, rate, seed in plan
    ]
    done = list(zip(plan, run_trials(runs, options.jobs or default_jobs()), strict=True))
    return {entry: [trial for (own, _, _), trial in done if own == entry] for entry in configs}
