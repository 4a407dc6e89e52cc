"""Building the parts of a config, with its own plug-ins and its own library."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, RUNNERS, DefaultScope
from mmengine.runner import Runner
from torch import nn

from ..plugins import loaded
from .compat.build_errors import explain_build_errors
from .config import plugins_of


@contextmanager
def in_scope(cfg: Config) -> Iterator[None]:
    """A context in which the config's types resolve as they would under its runner."""
    with (
        loaded(plugins_of(cfg)),
        DefaultScope.overwrite_default_scope(cfg.get("default_scope", "mmpretrain")),
    ):
        yield


def build_model(cfg: Config) -> nn.Module:
    """The config's model with its data preprocessor, as the runner builds it, but not yet initialised."""
    model = copy.deepcopy(cfg.model)
    if cfg.get("data_preprocessor"):
        model.setdefault("data_preprocessor", cfg.data_preprocessor)
    with in_scope(cfg), explain_build_errors():
        return revert_sync_batchnorm(MODELS.build(model))


@contextmanager
def running(cfg: Config) -> Iterator[Runner]:
    """The config's runner. It builds its parts as it needs them, so use it inside this context."""
    with loaded(plugins_of(cfg)), explain_build_errors():
        yield RUNNERS.build(cfg)
