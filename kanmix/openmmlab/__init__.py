"""Datasets, hooks, the runner, and every work-around for the OpenMMLab stack."""

from . import stack_fixes

# isort: split
from mmpretrain.apis.model import ModelHub

from . import datasets, dense, kan_training, optim, runner, transforms
from .config import CONFIG_ROOT

ModelHub.register_model_index(CONFIG_ROOT / "metafile.yml")

__all__ = ["datasets", "dense", "kan_training", "optim", "runner", "stack_fixes", "transforms"]
