"""The rows of a comparison: their configs, and making sure that they meet on equal terms."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

import timm
from mmengine.config import Config
from mmengine.registry import MODELS

from ...checkpoints.settings import by_dotted_key, differences
from ...data.folds import Fold
from ...errors import KanmixError
from ...openmmlab.building import build_model, in_scope
from ...openmmlab.config import find_config, load_config
from ...recipes.backbones import backbone_of
from ...recipes.model import set_backbone
from ...recipes.options import TrainOptions
from ...recipes.tasks import task_of
from ...recipes.training import complete, training_config
from ...registry import MIXERS, PartConfig, as_config
from ..folds import choose_nothing

#: What decides the images that a model sees, their order and augmentation, and for how long.
_SHARED = (
    "default_scope",
    "train_dataloader",
    "val_dataloader.dataset",
    "train_cfg",
    "headline_metric",
    "memory_for_images",
    "model.train_cfg",
    "model.data_preprocessor.batch_augments",
    "data_preprocessor.batch_augments",
)
_NEVER = 10**9


def _is_timm_model(name: Any) -> bool:
    is_free = isinstance(name, str) and name not in MIXERS.module_dict and not os.path.exists(name)
    return is_free and timm.is_model(name)


def _is_backbone(part: Any) -> bool:
    kind = part.get("type") if isinstance(part, Mapping) else part
    return isinstance(kind, str) and kind not in MIXERS.module_dict and kind in MODELS.module_dict


def load_contenders(
    configs: Sequence[str], mixers: Sequence[tuple[str, PartConfig]], shared: TrainOptions, fold: Fold | None
) -> dict[str, Config]:
    """Each row's config by its name: every config, or every config with every mixer, and timm's models.

    A timm model, be it named among the configs or the mixers, trains by the first config.
    """
    bases = _base_configs([name for name in configs if not _is_timm_model(name)], shared, fold)
    rows = []
    for given in configs or list(bases):
        if _is_timm_model(given):
            rows.append((given, _with_part(next(iter(bases.values()))[1], given)))
            continue
        name, cfg = bases[given]
        for label, mixer in mixers:
            rows.append((f"{name}, {label}" if len(bases) > 1 else label, _with_part(cfg, mixer)))
        if not mixers:
            rows.append((name, cfg))
    if mixers and configs and all(map(_is_timm_model, configs)):
        rows += [(label, _with_part(bases[""][1], mixer)) for label, mixer in mixers]
    names = [name for name, _ in rows]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise KanmixError(f"{repeated[0]} is named twice.")
    _check_equal_terms(contenders := dict(rows))
    if not fold or fold.number == 1:  # a mistake in the last row should not wait for the others to train
        for cfg in contenders.values():
            build_model(cfg)
    return contenders


def _base_configs(
    configs: Sequence[str], shared: TrainOptions, fold: Fold | None
) -> dict[str, tuple[str, Config]]:
    """For each as it was given, its name in the table and its settled config. With none, what `train --data` takes."""
    paths = [find_config(config).resolve() for config in configs]
    stems, bases = [path.stem for path in paths], {}
    for given, path in zip(configs, paths, strict=True):
        if paths.count(path) > 1:
            raise KanmixError(f"The config {given} is named twice.")
        name = path.stem if stems.count(path.stem) == 1 else given
        bases[given] = name, training_config(shared, load_config(given), fold=fold)
    if not configs:
        if shared.data is None:
            raise KanmixError("Name a config, or with --data a folder for which kanmix chooses one.")
        bases[""] = "", training_config(shared, fold=fold)
    for name, cfg in bases.values():
        if not cfg.get("val_dataloader") or "optim_wrapper.optimizer.lr" not in by_dotted_key(cfg.to_dict()):
            raise KanmixError(
                f"compare needs validation data and optim_wrapper.optimizer.lr, and {name} lacks one."
            )
        if fold:
            choose_nothing(cfg, shared)
        _measure_only_the_end(cfg)
    return bases


def _with_part(cfg: Config, part: Any) -> Config:
    """A copy with this mixer; or with this timm model or registered backbone from scratch, and all else as it was."""
    cfg, task = copy.deepcopy(cfg), task_of(cfg)
    old = backbone_of(cfg.model.get("backbone"))
    own = old.host or old
    if _is_timm_model(part):
        part = dict(type="TimmBackbone", model_name=part, img_size=own.settings.get("img_size", 224))
    with in_scope(cfg):
        if _is_backbone(part):
            new = backbone_of({"in_channels": own.channels, **as_config(part)})
            new = task.take_backbone(cfg, new, old)
            task.fit_heads(cfg, new, old)
            cfg.model.backbone = new.settings
        else:
            set_backbone(cfg, task, TrainOptions(mixer=part), None)
    complete(cfg)
    return cfg


def _measure_only_the_end(cfg: Config) -> None:
    cfg.train_cfg.val_interval = _NEVER
    task = task_of(cfg)
    task.set_metric(cfg, cfg.get("headline_metric") or task.metrics[0])
    by_epoch = "max_epochs" in cfg.train_cfg
    saver = dict(
        type="CheckpointHook",
        by_epoch=by_epoch,
        interval=1 if by_epoch else 1000,
        max_keep_ckpts=1,
        save_best=None,
    )
    cfg.default_hooks = {**(cfg.get("default_hooks") or {}), "checkpoint": saver}
    cfg.runner_type = "KanmixRunner"
    cfg.pop("work_dir", None)


def _check_equal_terms(contenders: Mapping[str, Config]) -> None:
    (first, wanted), *others = contenders.items()
    for name, given in others:
        if unequal := list(differences(wanted.to_dict(), given.to_dict(), *_SHARED)):
            key, one, other = unequal[0]
            raise KanmixError(
                f"{first} and {name} would not train on equal terms: {key} is {one!r} in one and {other!r} in "
                "the other. Give them one _base_, or set it for all with --data, --epochs or --cfg-options."
            )
