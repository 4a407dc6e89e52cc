"""Opening what a run made: its config, its weights and the model that they describe."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.dataset import Compose
from torch import nn

from ..checkpoints import load_weights, upgrade
from ..checkpoints.file import checkpoint_classes, read_checkpoint
from ..checkpoints.run_folder import MODEL_FILE, check_is_no_cross_validation, checkpoint_file, is_run
from ..checkpoints.settings import recorded_backbone, recorded_settings
from ..devices import check_device
from ..errors import KanmixError
from ..openmmlab.building import build_model, in_scope
from ..openmmlab.compat.build_errors import explain_build_errors
from ..openmmlab.config import apply_options, load_config
from .backbones import backbone_of
from .bands import bands_in, use_bands
from .checks import check_fit, check_same_input
from .model import set_backbone
from .options import TrainOptions
from .parts import configured_metainfo, image_file_pipeline, named_classes, require, source_dataset
from .plans.classes import HOST_RECIPE
from .tasks import Imitation, task_of


@dataclass(kw_only=True)
class TrainedOptions:
    """`source` is a run's folder, which means its best checkpoint, or a config."""

    source: str | os.PathLike[str]
    checkpoint: str | os.PathLike[str] | None = None
    cfg_options: Mapping[str, Any] | None = None
    other_size: bool = False

    def open(self) -> tuple[Config, dict[str, Any], str]:
        """The config as it was saved, the checkpoint, and that one's file."""
        check_is_no_cross_validation(Path(self.source).expanduser())
        has_weights_alone = Path(self.source, MODEL_FILE).expanduser().is_file() and not is_run(self.source)
        if self.checkpoint is None and not (is_run(self.source) or has_weights_alone):
            raise KanmixError(
                f"There is no run's folder {self.source}. After a config, name a checkpoint too."
            )
        file = checkpoint_file(self.checkpoint or self.source)
        checkpoint = read_checkpoint(file)
        cfg = _swap_config(checkpoint, file) if has_weights_alone else load_config(self.source)
        require(cfg, "model")
        upgrade.settings_for(cfg._cfg_dict, checkpoint)
        if (bands := bands_in(recorded_settings(checkpoint))) and not bands_in(cfg):
            use_bands(cfg, bands)  # the config is the one that the run started from
        return cfg, checkpoint, file


def _swap_config(checkpoint: Mapping[str, Any], file: str) -> Config:
    """What `kanmix swap` would have saved beside these weights. Only their backbone is taken from the file."""
    backbone = backbone_of(recorded_backbone(checkpoint))
    if not backbone.host:
        raise KanmixError(f"{file} has no config.py beside it, and records no swap. Name its config first.")
    task, cfg = Imitation(backbone.host), load_config(HOST_RECIPE)
    task.set_class_count(cfg, 0)
    set_backbone(cfg, task, TrainOptions(), backbone)
    return cfg


class Trained:
    """A config that is set to a checkpoint's classes, with that checkpoint."""

    def __init__(self, options: TrainedOptions) -> None:
        self.cfg, self.checkpoint, self.file = options.open()
        apply_options(self.cfg, options.cfg_options)
        self.task, classes = task_of(self.cfg), checkpoint_classes(self.checkpoint)
        if classes and (self.task.is_dense or self.cfg.model.get("head")):
            self.task.set_class_count(self.cfg, len(classes))
        check_fit(self.cfg)
        check_same_input(self.cfg, self.checkpoint, options.other_size)

    @property
    def loader_key(self) -> str:
        for key in ("test_dataloader", "val_dataloader"):
            if self.cfg.get(key):
                return key
        raise KanmixError(
            f"The config {self.cfg.filename} has no test_dataloader to take the preprocessing from."
        )

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What its labels mean, by the checkpoint or else by the config."""
        metainfo: Mapping[str, Any] = {}
        if checkpoint_classes(self.checkpoint):
            metainfo = self.checkpoint["meta"]["dataset_meta"]
        elif self.cfg.get("test_dataloader") or self.cfg.get("val_dataloader"):
            metainfo = configured_metainfo(self.cfg, self.loader_key)
            if named := named_classes(source_dataset(self.cfg[self.loader_key])):
                metainfo = {**metainfo, "classes": named}
        return self.task.facts(self.cfg, metainfo)

    def steps(self) -> list[ConfigDict]:
        """The preprocessing of validation, from an image file with no annotations."""
        steps = image_file_pipeline(self.cfg, source_dataset(self.cfg[self.loader_key]).pipeline)
        return [step for step in steps if "Annotations" not in str(step["type"])]

    def pipeline(self) -> Compose:
        with in_scope(self.cfg), explain_build_errors():
            return Compose(self.steps())

    def model(self, device: str | None = None) -> Any:
        """In evaluation mode."""
        with in_scope(self.cfg):  # a refined layer builds its basis as it loads
            model = build_model(self.cfg)
            load_weights(model, self.checkpoint)
        return model.to(check_device(device)).eval()


def load_model(
    run: str | os.PathLike[str], checkpoint: str | os.PathLike[str] | None = None, device: str = "cpu"
) -> nn.Module:
    """The model of any run, in evaluation mode.

    Args:
        run: a run's folder, or a config. Either is Python code, so read a stranger's config.py first.
        checkpoint: by default, the folder's best.

    Examples:
        >>> model = kanmix.load_model("work_dirs/my_photos")
        >>> model(torch.randn(1, 3, 32, 32)).shape  # the logits of its three classes
        torch.Size([1, 3])
    """
    return Trained(TrainedOptions(source=run, checkpoint=checkpoint, other_size=True)).model(device)
