"""The config of a training run, from its options."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import is_main_process

from ..checkpoints.file import read_checkpoint
from ..checkpoints.run_folder import checkpoint_file
from ..checkpoints.settings import by_dotted_key, nested_dicts, recorded_settings
from ..data.bands import Bands
from ..data.description import Description
from ..data.folds import Fold, split_name
from ..data.measuring import Images
from ..data.reader import describe
from ..data.splits import own_split
from ..errors import KanmixError
from ..openmmlab.building import in_scope
from ..openmmlab.config import LOADERS, add_import, apply_options, load_config, plugins_of, set_plugins
from ..openmmlab.schedule import set_epochs
from ..plugins import public_name
from ..registry import BASES, MIXERS
from .backbones import Backbone, Host, backbone_of
from .bands import bands_in, bands_of_data, bands_of_named_files, use_bands
from .checks import check_fit
from .data import describe_for, own_description, train_on
from .model import set_backbone
from .options import RunOptions, TrainOptions
from .parts import require, source_dataset
from .plans.base import Request
from .precision import set_precision
from .tasks import TASKS, Imitation, Task, task_of
from .weights import StartingWeights

#: Those that a resumed run began with.
Settings = Mapping[str, Any]


def training_config(
    options: TrainOptions,
    named: Config | None = None,
    resumed: Path | None = None,
    imitation: Imitation | None = None,
    fold: Fold | None = None,
) -> Config:
    """The `named` config, or else the recipe that suits the data and the backbone, with every option applied.

    Args:
        resumed: the checkpoint that the run continues from.
        imitation: the task of a swap, which takes the place of the one that the data would give.
        fold: the one of `options.data` to validate on.
    """
    weights = _starting_weights(options, named, resumed)
    begun = recorded_settings(read_checkpoint(resumed)) if resumed else None
    backbone = imitation.host if imitation else _new_backbone(options, named, weights)
    if named:
        require(named, "model")
        cfg, task = named, task_of(named)
        description = options.data and describe_for(cfg, options.data, options.data_format)
    else:
        assert options.data is not None
        description = describe(options.data, imitation.name if imitation else None, options.data_format)
        task = imitation or TASKS[description.task]
        images = Images.of(description, own_split(description, split_name("train", fold), 0).samples)
        plan = task.plan(Request(images, backbone, weights, options.size, options.epochs))
        cfg = load_config(plan.template, plan.settings)
        if plan.lines and is_main_process():
            print("\n  ".join([f"Recipe for {images}", *plan.lines]), flush=True)
    if weights:
        set_plugins(cfg, plugins_of(cfg).over(weights.plugins))
    if description:
        train_on(cfg, task, description, fold)
    own_bands = bands_in(cfg)
    set_backbone(cfg, task, options, backbone, weights if options.init else None)
    if options.mirror:
        _mirror_images(cfg)
    if description:
        _keep_pixels(cfg, task, description, own_bands, begun)
    apply_run_options(cfg, task, options)
    require(cfg, "model", "train_dataloader", "train_cfg", "optim_wrapper")
    if not description:  # the options may have named the folder
        _keep_pixels(cfg, task, None if resumed else own_description(cfg), bands_in(cfg) or own_bands, begun)
    _apply_training_flags(cfg, options, is_new=resumed is None)
    usual_metric = task.default_metric(cfg) if begun is None else begun.get("headline_metric")
    if metric := options.metric or cfg.get("headline_metric") or usual_metric:
        task.set_metric(cfg, metric)
    cfg.resume = resumed is not None
    if begun is not None:
        cfg.load_from = str(resumed)
        _keep_frozen_as_begun(cfg, begun)
    complete(cfg)
    return cfg


def _keep_pixels(
    cfg: Config, task: Task, description: Description | None, own: Bands | None, begun: Settings | None
) -> None:
    """Have the config read the images in full. Its `own` figures stay if they are for images of this kind."""
    bands, is_swap = own, isinstance(task, Imitation)
    if begun is not None:
        bands = bands_in(begun)
        if begun.get("refuse_volumes"):
            cfg.refuse_volumes = True
    elif description:
        cfg.setdefault("refuse_volumes", True)
        found = bands_of_data(cfg, description, prefer_pictures=is_swap)
        if own and not found and own.dtype != "uint8":
            raise KanmixError(
                f"{cfg.filename} is for images with {own}, and {description.tree.root} holds 8-bit pictures. "
                "Name another config, or none; --init takes a run's weights."
            )
        if found and is_swap:
            raise KanmixError(
                f"These images hold {found}, which the model was not trained on, so there is nothing to imitate. "
                "`kanmix train --data DIR --host NAME --mixer MIXER` adapts it to them, and swaps its mixers."
            )
        if found and not (own and (own.dtype, len(own)) == (found.dtype, len(found))):
            bands = found
    elif not own:
        bands = bands_of_named_files(cfg)
    if bands and (dropped := use_bands(cfg, bands)):
        print(
            f"The images hold {bands}, so these steps for 8-bit colours are left out: {', '.join(dropped)}."
        )


def _starting_weights(
    options: TrainOptions, named: Config | None, resumed: Path | None
) -> StartingWeights | None:
    """Those that decide the backbone, or that --init loads."""
    if options.host:
        return None
    source = options.init
    if not named and not source:
        source = resumed or (options.cfg_options or {}).get("load_from")
    return StartingWeights(source) if source else None


def _new_backbone(
    options: TrainOptions, named: Config | None, weights: StartingWeights | None
) -> Backbone | None:
    """None where the config's own stays."""
    if options.host:
        host = named_host(options.host, options.init)
        own = backbone_of(named.get("model", {}).get("backbone") if named else None)
        return host.changed(in_channels=(own.host or own).settings.get("in_channels", 3))
    if weights and (not named or weights.recorded.host):
        return weights.backbone()
    return None


def named_host(name: str, weights: str | os.PathLike[str] | None) -> Host:
    host = Host.named(name)
    return host.with_weights(checkpoint_file(weights)) if weights else host


def apply_run_options(cfg: Config, task: Task, options: RunOptions) -> None:
    for loader in filter(cfg.get, LOADERS):
        if options.no_pin_memory:
            cfg[loader].pin_memory = False
        if not task.is_dense:
            cfg[loader].setdefault("collate_fn", dict(type="default_collate"))
    cfg.launcher = options.launcher
    cfg.setdefault("runner_type", "KanmixRunner")
    apply_options(cfg, options.cfg_options)


def _apply_training_flags(cfg: Config, options: TrainOptions, is_new: bool) -> None:
    if options.epochs is not None:
        set_epochs(cfg, options.epochs)
    if options.no_validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    if options.auto_scale_lr:
        if "base_batch_size" not in (cfg.get("auto_scale_lr") or {}):
            raise KanmixError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config.")
        cfg.auto_scale_lr.enable = True
    if options.no_persistent_workers:
        for loader in filter(cfg.get, LOADERS):
            cfg[loader].persistent_workers = False
    set_precision(cfg.optim_wrapper, options.amp, is_new)


def complete(cfg: Config) -> None:
    """Make the config stand by itself, so that it means the same from any folder and later on; and check it."""
    for key in filter(cfg.get, ("load_from", "init_from")):
        cfg[key] = checkpoint_file(cfg[key])
    for part in nested_dicts(cfg.model):
        if part.get("type") == "Pretrained" and Path(str(part.get("checkpoint"))).expanduser().is_dir():
            part["checkpoint"] = checkpoint_file(part["checkpoint"])
    names = {value for value in by_dotted_key(cfg.model).values() if isinstance(value, str)}
    with in_scope(cfg):
        tables = MIXERS.module_dict, BASES.module_dict
        modules = {public_name(table[name].__module__) for table in tables for name in names & table.keys()}
    for module in sorted(modules):
        if module.partition(".")[0] not in ("kanmix", "__main__"):
            add_import(cfg, module)
    check_fit(cfg)


def _mirror_images(cfg: Config) -> None:
    dataset = source_dataset(cfg.train_dataloader)
    *steps, pack = dataset.pipeline
    if not any(str(step["type"]).endswith("RandomFlip") for step in steps):
        dataset.pipeline = [*steps, dict(type="RandomFlip", prob=0.5), pack]


def _keep_frozen_as_begun(cfg: Config, begun: Settings) -> None:
    """The optimizer that is resumed has no place for mixers that were frozen."""
    if any(part.get("freeze_with_host") for part in nested_dicts(begun.get("model"))):
        for part in nested_dicts(cfg.model):
            if part.get("type") == "SwapMixers":
                part["freeze_with_host"] = True
