"""Starting a run from weights: the config that suits them, and how they get into its model."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from ..checkpoints import load_weights
from ..checkpoints.file import checkpoint_classes, select_weights
from ..checkpoints.foreign_keys import poolformer_library
from ..checkpoints.run_folder import is_run
from ..checkpoints.settings import by_dotted_key, recorded_settings
from ..checkpoints.swapped import weights_file
from ..errors import KanmixError
from ..models.arch import PRESETS, resolve_arch
from ..openmmlab.config import is_dense, load_config, nested_dicts
from ..openmmlab.vik import ViK
from ..registry import PartConfig
from .config_parts import configured_metainfo, source_dataset
from .data_config import default_config
from .host_input import timm_part
from .hosts import host_recipe, use_host
from .new_mixers import set_distilling
from .swap_folder import read_trained


def pinned(source: str | os.PathLike[str]) -> str:
    """The file of a run or a path, from any working directory. A URL stays."""
    file = os.path.expanduser(weights_file(source))
    return os.path.abspath(file) if os.path.exists(file) else file


class StartingWeights:
    """A run, or a checkpoint, with what it records of its model."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        if is_run(source):
            load_config(source)  # for its plug-ins
        self.file = pinned(source)
        self.checkpoint = read_trained(self.file)
        self.settings = recorded_settings(self.checkpoint)
        self.backbone = (self.settings.get("model") or {}).get("backbone") or {}
        weights = select_weights(self.checkpoint, ema=True)
        self.is_poolformer = bool(
            poolformer_library({str(k).removeprefix("backbone."): v for k, v in weights.items()})
        )

    def host(self) -> ConfigDict | None:
        """The config of its backbone without a classifier, if that is a timm model."""
        parts = [part for part in nested_dicts(self.backbone) if part.get("type") == "SwapMixers"]
        if not timm_part(self.backbone) or not _are_plain_names([part.get("mixer") for part in parts]):
            return None
        backbone = ConfigDict(self.backbone)
        for part in nested_dicts(backbone):
            for key in ("init_cfg", "num_classes", "freeze_with_host", "_scope_"):
                part.pop(key, None)
        return backbone

    def vik(self) -> dict[str, Any]:
        """What the checkpoint records of its ViK. For weights alone, the preset that takes all of them."""
        if self.backbone.get("type") == "ViK":
            own = {key: self.backbone[key] for key in ("arch", "mixer", "norm_cfg") if key in self.backbone}
            if _are_plain_names([own]):
                return {"arch": "small", **own}
        for preset in reversed(PRESETS) if self.is_poolformer else PRESETS:
            with suppress(KanmixError):
                load_weights(ViK(preset), self.checkpoint, new_mixers=self.is_poolformer)
                return {"arch": preset}
        raise KanmixError(
            f"{self.file} is none of ViK's presets ({', '.join(PRESETS)}). Name its config too, or its --host."
        )

    def has_heads_for(self, cfg: Config) -> bool:
        """Whether it is a detector or a segmenter as the config's, with as many classes."""
        classes = (
            checkpoint_classes(self.checkpoint),
            configured_metainfo(cfg, "train_dataloader").get("classes"),
        )
        if not any(str(key).startswith("neck.") for key in select_weights(self.checkpoint, ema=True)):
            return False
        is_same_task = self.settings.get("default_scope", cfg.default_scope) == cfg.default_scope
        return is_same_task and (not all(classes) or len(classes[0] or ()) == len(classes[1] or ()))


def _are_plain_names(parts: list[Any]) -> bool:
    """mmengine imports a type that is a dotted path, and a checkpoint must run no code."""
    names = [value for value in by_dotted_key({"parts": parts}).values() if isinstance(value, str)]
    return all(re.fullmatch(r"(mmpretrain\.)?\w+", name) for name in names)


def config_for_host(data: Path, data_format: str | None) -> Config:
    """The shipped config that fine-tunes on the folder's task."""
    plain = default_config(data, None, data_format)
    cfg = host_recipe(plain)
    source_dataset(cfg.train_dataloader).data_root = source_dataset(plain.train_dataloader).data_root
    return cfg


def config_for_weights(source: str | os.PathLike[str], data: Path, data_format: str | None) -> Config:
    """The shipped config that suits the data, with the backbone of the weights."""
    weights = StartingWeights(source)
    if host := weights.host():
        use_host(cfg := config_for_host(data, data_format), host, None)
        return cfg
    backbone = weights.vik()
    arch = resolve_arch(backbone["arch"])
    named = backbone["arch"].get("preset") if isinstance(backbone["arch"], Mapping) else backbone["arch"]
    cfg = default_config(data, named or ("tiny" if arch.stem_stride < 4 else "small"), data_format)
    factor = arch.stem_stride / resolve_arch(cfg.model.backbone.arch).stem_stride
    cfg.model.backbone.pop("mixer", None)
    for key, value in backbone.items():
        cfg.model.backbone[key] = value
    if not is_dense(cfg):
        cfg.model.head.in_channels = arch.dims[-1]
        return cfg
    stages = [index for index in cfg.model.backbone.out_indices if index < len(arch.dims)]
    if len(stages) < len(cfg.model.neck.in_channels):
        raise KanmixError(
            f"{weights.file} has too few stages for {cfg.filename}. Name a config that suits it."
        )
    cfg.model.neck.in_channels = [arch.dims[index] for index in stages]
    if anchors := cfg.model.get("bbox_head", {}).get("anchor_generator"):  # they keep their size in pixels
        anchors.strides = [round(factor * stride) for stride in anchors.strides]
        anchors.octave_base_scale /= factor
    return cfg


def start_from(cfg: Config, source: str, size: int | None, mixer: PartConfig | None) -> None:
    """What --init does. All but the heads load: those too, for a detector or a segmenter that has them."""
    weights = StartingWeights(source)
    if host := weights.host():
        use_host(cfg, host, size)
        set_distilling(cfg, False)
    backbone, pretrained = cfg.model.get("backbone") or {}, dict(type="Pretrained", checkpoint=weights.file)
    cfg.pop("init_from", None)
    if weights.is_poolformer and backbone.get("type") == "ViK":
        is_new = (mixer or backbone.get("mixer")) not in ("Pooling", dict(type="Pooling"))
        backbone["init_cfg"] = dict(pretrained, new_mixers=is_new)
        set_distilling(cfg, is_new, teacher=dict(mixer="Pooling"))
    elif backbone.get("type") not in ("ViK", "TimmBackbone", "SwapMixers") or (
        weights.has_heads_for(cfg) and not mixer if is_dense(cfg) else not timm_part(backbone)
    ):
        cfg.init_from = weights.file
    else:
        backbone["init_cfg"] = pretrained
        set_distilling(cfg, False)
