"""A folder of images that is learned in seconds, and a way to run the command in this process."""

import numpy as np
import torch
from PIL import Image

from kanmix.cli import main
from kanmix.openmmlab.config import find_config
from kanmix.recipes.data import describe_for, train_on
from kanmix.recipes.options import TrainOptions
from kanmix.recipes.tasks import task_of
from kanmix.recipes.trained import Trained, TrainedOptions
from kanmix.recipes.training import training_config
from kanmix.runs.predict.predictors import RunPredictor

COLOURS = {"blue": (30, 60, 200), "green": (40, 190, 60), "red": (210, 40, 40)}

CONFIG = """
_base_ = [{base!r}]
model = dict(
    backbone=dict(
        arch=dict(_delete_=True, preset="tiny", dims=[16, 16], depths=[1, 1], stem_stride=4), drop_path_rate=0.1
    ),
    head=dict(in_channels=16),
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.2)]),
)
train_dataloader = dict(batch_size=8)
optim_wrapper = dict(optimizer=dict(lr=2e-2))
train_cfg = dict(max_epochs=3)
"""


def write_config(path, extra=""):
    path.write_text(CONFIG.format(base=str(find_config("vik-tiny_folder-32px"))) + extra, encoding="utf-8")
    return path


def write_image(path, colour, seed=0, size=(36, 33)):
    noise = np.random.default_rng(seed).normal(0, 25, (size[1], size[0], 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((np.array(colour) + noise).clip(0, 255).astype(np.uint8)).save(path)
    return path


def write_classes(folder, count, classes=COLOURS):
    for name, colour in classes.items():
        for index in range(count):
            write_image(folder / name / f"{index}.png", colour, seed=count + index, size=(36 + 5 * index, 33))
    return folder


def write_folder(root):
    write_classes(root / "train", 8)
    write_classes(root / "val", 3)
    return root


def run(*arguments):
    return main([str(argument) for argument in arguments])


def config_for(named=None, **options):
    return training_config(TrainOptions(config=named and named.filename, **options), named)


def point_at(cfg, folder, data_format=None):
    train_on(cfg, task_of(cfg), describe_for(cfg, folder, data_format))


def predictor_of(source, checkpoint=None):
    return RunPredictor(Trained(TrainedOptions(source=source, checkpoint=checkpoint)))


def model_input(predictor, *files):
    images = torch.stack([predictor.prepare(str(file))["inputs"] for file in files])
    return predictor.model.data_preprocessor(dict(inputs=images))["inputs"]


def saved_weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def same_weights(first, second):
    first, second = saved_weights(first), saved_weights(second)
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
