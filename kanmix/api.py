"""The public names. Importing this registers every part with timm, and with OpenMMLab where that is installed."""

import sys
import warnings

from . import analysis, bases, extras, mixers, models
from .check import check_mixer
from .checkpoints import load_weights
from .distillation import distill, start_as_average
from .errors import KanmixError
from .exporting.writing import export_model
from .kan import (
    KAN,
    KANLinear,
    edge_importance,
    fit_samples,
    kan_layers,
    prune_edges,
    prune_nodes,
    record_inputs,
    refine,
    regularization,
    set_kan_path,
    update_grid,
)
from .mixers.attention.inner import InnerAttention
from .plugins import load_installed_plugins
from .registry import BASES, MIXERS, build_mixer, list_mixers
from .swap import (
    Site,
    SwapReport,
    SwapRule,
    graft_mixers,
    load_swapped,
    register_swap_rule,
    swap_mixers,
)
from .version import __version__

__all__ = [
    "BASES",
    "KAN",
    "MIXERS",
    "InnerAttention",
    "KANLinear",
    "KanmixError",
    "Site",
    "SwapMixers",
    "SwapReport",
    "SwapResult",
    "SwapRule",
    "ViK",
    "__version__",
    "analysis",
    "bases",
    "build_mixer",
    "check_mixer",
    "distill",
    "edge_importance",
    "export_model",
    "fit_samples",
    "graft_mixers",
    "kan_layers",
    "list_mixers",
    "load_model",
    "load_swapped",
    "load_weights",
    "mixers",
    "prune_edges",
    "prune_nodes",
    "record_inputs",
    "refine",
    "register_swap_rule",
    "regularization",
    "set_kan_path",
    "start_as_average",
    "swap_mixers",
    "swap_pretrained",
    "train",
    "update_grid",
]

_is_in_openmmlab = "mmengine.runner" in sys.modules  # as under its train.py
try:
    from . import openmmlab  # noqa: F401
    from .openmmlab.swap_mixers import SwapMixers
    from .openmmlab.vik import ViK
    from .recipes.trained import load_model
    from .runs.swap.result import SwapResult
    from .runs.swap.run import swap_pretrained
    from .runs.train import train
except Exception as error:  # OpenMMLab is absent or broken, and all the rest works without it
    if not isinstance(error, extras.MissingExtraError):
        extras.failures["train"] = error
    globals().setdefault("ViK", models.ViK)
    for _name in __all__:
        globals().setdefault(_name, extras.stand_in("train", f"kanmix.{_name}"))
    if _is_in_openmmlab:  # OpenMMLab would only say that it does not know our types
        try:
            extras.require("train", "Registering with OpenMMLab", extras.OPENMMLAB)
        except extras.MissingExtraError as missing:
            warnings.warn(str(missing), stacklevel=1)

load_installed_plugins()
