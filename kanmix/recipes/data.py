"""Which of a folder's images a config trains on, and which it scores."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..checkpoints import upgrade
from ..checkpoints.file import checkpoint_classes
from ..checkpoints.settings import checkpoint_meta, nested_dicts
from ..data.description import Description
from ..data.folds import Fold, parse_split, split_name
from ..data.reader import describe
from ..data.record import RECORD_KEY, TrainedImages
from ..data.splits import DIVISIONS, check_can_learn, has_validation, own_split
from ..errors import KanmixError
from ..openmmlab.config import LOADERS
from ..openmmlab.datasets import FOLDER_TYPES
from .parts import named_classes, require, source_dataset
from .tasks import Task, task_of


def describe_for(cfg: Config, folder: Path, data_format: str | None = None) -> Description:
    """The folder as data for the config. The config of a run goes on reading a folder of its classes as it did."""
    require(cfg, "train_dataloader")
    own = source_dataset(cfg.train_dataloader)
    classes = named_classes(own) if "data_format" in own or own.type == "ImageFolder" else []
    return describe(folder, task_of(cfg).name, data_format, classes, own.get("data_format"))


def own_description(cfg: Config) -> Description | None:
    """Of the folder that the config trains on, if it names a whole one."""
    datasets = [part for part in nested_dicts(cfg.train_dataloader) if "data_root" in part]
    if len(datasets) != 1 or datasets[0].get("type") not in FOLDER_TYPES:
        return None
    if datasets[0].keys() & {"data_prefix", "ann_file"} or datasets[0].get("needs_labels") is False:
        return None
    return describe_for(cfg, datasets[0]["data_root"], datasets[0].get("data_format"))


def train_on(cfg: Config, task: Task, description: Description, fold: Fold | None = None) -> None:
    """Make the config train, validate and test on the data, or on one fold of it."""
    seed = source_dataset(cfg.train_dataloader).get("split_seed", 0)
    if task.name == description.task:
        check_can_learn(description, own_split(description, split_name("train", fold), seed))
    labels = task.training_labels(cfg, description)
    if cfg.get("val_dataloader") and not fold and not has_validation(description, seed):
        print(
            f"Every validation image in {description.tree.root} is a copy of a training image, so the run goes "
            "unvalidated."
        )
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    splits = {
        loader: split_name(loader.removesuffix("_dataloader"), fold) for loader in LOADERS if cfg.get(loader)
    }
    task.read(cfg, description, splits, labels)


def held_out(cfg: Config) -> Config:
    """A copy that validates on a part of the images that the config trains on, and trains on the rest."""
    cfg = copy.deepcopy(cfg)
    training = source_dataset(cfg.train_dataloader)
    if training.type not in FOLDER_TYPES:
        raise KanmixError("--lr and --held-out split a folder of images. Name one with --data.")
    source = {key: value for key, value in training.items() if key not in ("filter_cfg", "indices")}
    whole, fold = parse_split(training.get("split"))
    training.split, scored = (split_name(name, fold) for name in DIVISIONS.get(whole, DIVISIONS["train"]))
    for loader in filter(cfg.get, LOADERS[1:]):
        tuning = dict(split=scored, test_mode=True, pipeline=source_dataset(cfg[loader]).pipeline)
        cfg[loader] = {**cfg[loader], "dataset": {**source, **tuning}}
        task_of(cfg).score_from_dataset(cfg, loader)
    return cfg


def evaluate_on(
    cfg: Config, folder: Path | None, checkpoint: Mapping[str, Any], data_format: str | None = None
) -> None:
    """Make the config test with the checkpoint's labels, and on no image that it was trained on.

    Without a folder, it tests on its own data.
    """
    require(cfg, "test_dataloader")
    task, meta, classes = task_of(cfg), checkpoint_meta(checkpoint), checkpoint_classes(checkpoint)
    recorded_format, trained = None, None
    if record := meta.get(RECORD_KEY):
        recorded_format, trained = record["format"], TrainedImages.unpack(record["trained"])
    elif folder is not None and not task.is_dense:
        recorded_format, trained = upgrade.unrecorded_data(checkpoint, folder)
    if folder is not None:
        known = classes or named_classes(source_dataset(cfg.test_dataloader))
        description = describe(folder, task.name, data_format, known, recorded_format)
        labels = task.tested_labels(
            cfg, known or description.classes, meta["dataset_meta"] if classes else {}
        )
        task.read(cfg, description, {"test_dataloader": "all"}, labels)
    for dataset in nested_dicts(cfg.test_dataloader):
        if dataset.get("type") in FOLDER_TYPES and trained is not None:
            dataset.setdefault("trained_on", trained)
        if dataset.get("type") == "ImageFolder" and classes and not named_classes(dataset):
            dataset["classes"] = classes
            task.set_class_count(cfg, len(classes))
