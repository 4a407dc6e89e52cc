"""What kanmix registers with OpenMMLab: datasets, transforms, hooks, schedules and the runner."""

from .compat import imports, mmcv_ops  # noqa: F401

# isort: split
from mmpretrain.apis.model import ModelHub

from . import (
    datasets,
    dense,
    export,
    fine_tuning,
    hooks,
    runner,
    schedule,
    swap_mixers,
    timm_backbone,
    transforms,
    vik,
)
from .config import CONFIG_ROOT

mmcv_ops.install_where_absent()
ModelHub.register_model_index(CONFIG_ROOT / "metafile.yml")

__all__ = [
    "datasets",
    "dense",
    "export",
    "fine_tuning",
    "hooks",
    "runner",
    "schedule",
    "swap_mixers",
    "timm_backbone",
    "transforms",
    "vik",
]
