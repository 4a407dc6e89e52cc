"""What kanmix registers with OpenMMLab: datasets, transforms, hooks, schedules and the runner."""

# ruff: noqa: E402

from ..extras import OPENMMLAB, require

require("train", modules=OPENMMLAB)

from .compat import imports, mmcv_ops  # noqa: F401

# isort: split
from mmpretrain.apis.model import ModelHub

from ..shipped import CONFIG_ROOT
from . import (
    datasets,
    dense,
    export,
    fine_tuning,
    hooks,
    muon,
    norms,
    runner,
    schedule,
    swap_mixers,
    timm_backbone,
    transformers_backbone,
    transforms,
    vik,
)

mmcv_ops.install_where_absent()
ModelHub.register_model_index(CONFIG_ROOT / "metafile.yml")

__all__ = [
    "datasets",
    "dense",
    "export",
    "fine_tuning",
    "hooks",
    "muon",
    "norms",
    "runner",
    "schedule",
    "swap_mixers",
    "timm_backbone",
    "transformers_backbone",
    "transforms",
    "vik",
]
