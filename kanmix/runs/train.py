"""`kanmix train`: the options give a folder and a config, the config gives a runner, and the runner runs."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from ..checkpoints import run_folder
from ..checkpoints.settings import nested_dicts
from ..openmmlab.building import running
from ..openmmlab.config import load_config
from ..plugins import requesting
from ..recipes.options import TrainOptions
from ..recipes.training import training_config
from ..registry import check_arguments

#: On fewer images than this, a pretrained host is far ahead of any model trained from scratch.
_FEW_IMAGES = 10_000


def train(
    config: str | os.PathLike[str] | None = None, *, plugin: str | Sequence[str] = (), **options: Any
) -> Path:
    """What `kanmix train` does. It returns the run's folder.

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
        return Path(run_training(TrainOptions(config=config, **options)).work_dir)


def run_training(options: TrainOptions) -> Runner:
    named = load_config(options.config or "digits") if options.config or not options.data else None
    folder, resumed = _find_place(options, named)
    if not named and resumed and resumed.parent == folder and run_folder.is_run(folder):
        named = load_config(folder)
    cfg = training_config(options, named, resumed)
    cfg.work_dir = str(folder)
    with running(cfg) as runner:
        try:
            runner.train()
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_how_to_resume(folder)) from None
    has_few_images = options.data and len(runner.train_dataloader.dataset) < _FEW_IMAGES
    if has_few_images and _is_from_scratch(cfg) and is_main_process():
        print("  On so few images a pretrained backbone learns far more: add --host convnext_atto.d2_in1k.")
    return runner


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
    if latest := run_folder.latest_checkpoint(folder):
        return f"To continue from {latest.name}, run:\n  {shlex.join(['kanmix', 'train', str(folder), '--resume'])}"
    return "No checkpoint was saved yet, so there is nothing to --resume."
