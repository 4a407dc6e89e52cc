"""`kanmix train`: the options give a folder and a config, the config gives a runner, and the runner runs."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from ..checkpoints import run_folder
from ..checkpoints.settings import nested_dicts
from ..data.folds import Fold, parse_split
from ..errors import KanmixError
from ..openmmlab.building import running
from ..openmmlab.config import load_config
from ..openmmlab.scores import SCORES, final_score
from ..plugins import requesting
from ..recipes.options import TrainOptions
from ..recipes.parts import source_dataset
from ..recipes.precision import try_bfloat16
from ..recipes.tasks import task_of
from ..recipes.training import training_config
from ..registry import check_arguments
from . import folds

#: On fewer images than this, a pretrained host is far ahead of any model trained from scratch.
_FEW_IMAGES = 10_000


def train(
    config: str | os.PathLike[str] | None = None, *, plugin: str | Sequence[str] = (), **options: Any
) -> Path:
    """What `kanmix train` does. It returns the run's folder; with `folds`, the one that holds fold1, fold2 and so on.

    Args:
        config: a config's file or name, or a run's folder. With `data` and no config, one is chosen.
        plugin: files or modules to import first.
        options: the command's flags, with underscores. `cfg_options` is a dict, and a bare `--resume` is True.

    Examples:
        >>> print("Log:"); run = kanmix.train(data="my_photos", epochs=1, work_dir="first")  # doctest: +ELLIPSIS
        Log:...
        >>> kanmix.load_model(run).head.num_classes
        3
    """
    check_arguments(TrainOptions, options)
    with requesting([plugin] if isinstance(plugin, str | os.PathLike) else plugin):
        return train_with(TrainOptions(config=config, **options))


def train_with(options: TrainOptions) -> Path:
    """One run, or one for each fold. It returns their folder."""
    if folds.has_begun(options.config):
        if options.work_dir or not options.resume:
            raise KanmixError(
                f"{options.config} holds folds. Continue them with a bare --resume, or name one, such as fold1."
            )
        options = replace(options, config=None, work_dir=options.config)
    if options.folds is not None or folds.has_begun(options.work_dir):
        return _cross_validate(options)
    runner = run_training(options)
    has_few_images = options.data and len(runner.train_dataloader.dataset) < _FEW_IMAGES
    if has_few_images and _is_from_scratch(runner.cfg) and is_main_process():
        print(
            "  On so few images a pretrained backbone usually learns more: add --host convnext_atto.d2_in1k."
        )
    return Path(runner.work_dir)


def run_training(options: TrainOptions) -> Runner:
    cfg = _config(options)
    if not cfg.resume and cfg.launcher == "none":  # several processes might each choose differently
        try_bfloat16(cfg)
    return _trained(cfg, Path(cfg.work_dir))


def _config(options: TrainOptions, fold: Fold | None = None) -> Config:
    named = load_config(options.config or "digits") if options.config or not options.data else None
    folder, resumed = _find_place(options, named)
    if not named and resumed and resumed.parent == folder and run_folder.is_run(folder):
        named = load_config(folder)
    if named and resumed and options.data and not fold:  # a fold's run stays one where its data has moved
        fold = parse_split(source_dataset(named.train_dataloader).get("split"))[1]
    cfg = training_config(options, named, resumed, fold=fold)
    cfg.work_dir = str(folder)
    return cfg


def _trained(cfg: Config, to_resume: Path) -> Runner:
    with running(cfg) as runner:
        try:
            runner.train()
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_how_to_resume(to_resume)) from None
    return runner


def _cross_validate(options: TrainOptions) -> Path:
    if options.resume not in (None, False, True, "auto"):
        raise KanmixError("Each fold goes on from its own checkpoint, so give --folds a bare --resume.")
    named = load_config(options.config) if options.config else None
    root = folds.choose_root(options, f"{_default_name(options, named)}_folds")
    options = folds.options_for(root, options)
    scores = []
    for fold in folds.planned(options):
        folder = root / f"fold{fold.number}"
        resume = bool(options.resume and run_folder.latest_checkpoint(folder))
        cfg = _config(replace(options, work_dir=folder, resume=resume), fold)
        folds.choose_nothing(cfg, options)
        task = task_of(cfg)
        task.set_metric(cfg, cfg.get("headline_metric") or task.metrics[0])
        if int(os.environ.get("RANK", 0)) == 0:  # the first runner has yet to join the processes
            folds.record(root, options)
            print(f"\nTraining {fold} in {folder}", flush=True)
        scores.append(final_score(_trained(cfg, root)))
    if is_main_process():
        folds.report(root, options, SCORES[cfg.headline_metric], scores)
    return root


def _is_from_scratch(cfg: Config) -> bool:
    is_pretrained = (
        part.get("type") == "Pretrained" or part.get("pretrained") for part in nested_dicts(cfg.model)
    )
    return not (cfg.get("load_from") or cfg.get("init_from") or any(is_pretrained))


def _find_place(options: TrainOptions, named: Config | None) -> tuple[Path, Path | None]:
    """The run's folder, and the checkpoint that it continues from."""
    given: dict[str, Any] = {**(named or {}), **(options.cfg_options or {})}
    resume = options.resume
    if not resume and given.get("resume"):
        resume = given.get("load_from") or True
    takes_latest = resume in (True, "auto")
    checkpoint = Path(str(resume)).expanduser() if resume and not takes_latest else None
    if checkpoint and checkpoint.is_dir():
        checkpoint = run_folder.latest_checkpoint(checkpoint) or checkpoint

    folder = options.work_dir or given.get("work_dir")
    if not options.work_dir and options.config and run_folder.is_run(options.config):
        folder = options.config if resume else None  # it may have moved since it wrote its config
    if not folder and checkpoint and checkpoint == run_folder.latest_checkpoint(checkpoint.parent):
        folder = checkpoint.parent
    folder = Path(
        folder or run_folder.default_folder(_default_name(options, named), takes_latest)
    ).expanduser()

    if takes_latest and not (checkpoint := run_folder.latest_checkpoint(folder)):
        print(f"{folder} holds no checkpoint to resume, so training starts at the beginning.")
    run_folder.check_usable(folder, checkpoint)
    return folder, checkpoint


def _default_name(options: TrainOptions, named: Config | None) -> str:
    names = []
    if named:
        file = Path(named.filename)
        names.append(file.resolve().parent.name if file.stem == "config" else file.stem)
    if options.data:
        data = options.data.resolve()
        names.append(data.parent.name if data.is_file() else data.name)
    return "_".join(names)


def _how_to_resume(folder: Path) -> str:
    command = shlex.join(["kanmix", "train", str(folder), "--resume"])
    if folds.has_begun(folder):
        return f"To continue the folds, run:\n  {command}"
    if latest := run_folder.latest_checkpoint(folder):
        return f"To continue from {latest.name}, run:\n  {command}"
    return "No checkpoint was saved yet, so there is nothing to --resume."
