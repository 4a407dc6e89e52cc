"""Putting a backbone into a config: its heads, its images, its weights, and how it learns."""

from typing import Any

from mmengine.config import Config

from ..openmmlab.building import in_scope
from .backbones import Backbone, Host, Swapped, ViK, backbone_of
from .images import normalise_for_host
from .options import TrainOptions
from .parts import configured_metainfo
from .tasks import Task
from .weights import StartingWeights

#: Above this, Adam makes a pretrained backbone forget.
_HIGHEST_HOST_RATE = 3e-4


def set_backbone(
    cfg: Config, task: Task, options: TrainOptions, new: Backbone | None, init: StartingWeights | None = None
) -> None:
    """Give the config a `new` backbone or leave it its own, then the size, the weights and the mixers."""
    backbone = old = backbone_of(cfg.model.get("backbone"))
    if new:
        backbone = task.take_backbone(cfg, new, old)
    if options.size is not None:
        backbone = task.resize(cfg, backbone, options.size)
    if new:
        task.fit_heads(cfg, backbone, old)
        cfg.model.pop("pretrained", None)
    if (host := backbone.host) and (new or options.size is not None):
        task.fit_images(cfg, host)
    if host and new:
        _fine_tune_host(cfg, host)
    if init:
        backbone = _start_from(cfg, task, backbone, init, options)
    if options.mixer is not None:
        backbone = _with_mixers(cfg, backbone, options)
    if backbone is not old:
        cfg.model.backbone = backbone.settings


def _fine_tune_host(cfg: Config, host: Host) -> None:
    """With its own normalisation, and at a rate that keeps what it knows."""
    normalise_for_host(cfg, host)
    _set_distilling(cfg, False)
    cfg.pop("init_from", None)
    if host.settings.type == "TransformersBackbone":  # it keeps heads and towers that do not run
        cfg.find_unused_parameters = True
    wrapper = cfg.get("optim_wrapper") or {}
    optimizer = wrapper.get("optimizer", {})
    if "constructor" not in wrapper and str(optimizer.get("type")).startswith(("Adam", "MuonAdam")):
        factor = min(1, round(_HIGHEST_HOST_RATE / optimizer.get("lr", 1e-3), 6))
        wrapper["constructor"] = "FineTuningConstructor"
        wrapper["paramwise_cfg"] = {**(wrapper.get("paramwise_cfg") or {}), "host_lr_mult": factor}


def _start_from(
    cfg: Config, task: Task, backbone: Backbone, init: StartingWeights, options: TrainOptions
) -> Backbone:
    """What --init does. A classifier gets a new head. A detector or a segmenter keeps heads that fit it."""
    cfg.pop("init_from", None)
    if init.is_poolformer and isinstance(backbone, ViK):
        mixer = options.mixer or backbone.settings.get("mixer")
        has_new_mixers = mixer not in ("Pooling", dict(type="Pooling"))
        _set_distilling(cfg, has_new_mixers, teacher=dict(mixer="Pooling"))
        return backbone.with_weights(init.file, new_mixers=has_new_mixers)
    if type(backbone) is Backbone:  # another library's loader would only log what it leaves unfilled
        loads_whole_model = True
    elif task.is_dense:
        classes = configured_metainfo(cfg, "train_dataloader").get("classes")
        loads_whole_model = options.mixer is None and init.has_heads_for(task.scope, classes)
    else:
        loads_whole_model = backbone.host is None
    if loads_whole_model:
        cfg.init_from = init.file
        return backbone
    _set_distilling(cfg, False)
    return backbone.with_weights(init.file)


def _with_mixers(cfg: Config, backbone: Backbone, options: TrainOptions) -> Backbone:
    with in_scope(cfg):
        changed = backbone.with_mixers(options)
    if isinstance(changed, Swapped) and (isinstance(backbone, Host) or options.places_mixers):
        has_teacher = bool(changed.inner.settings.get("init_cfg"))
        _set_distilling(cfg, has_teacher and not (options.graft or options.inherit))
    return changed


def _set_distilling(cfg: Config, distils: bool, **arguments: Any) -> None:
    """A DistillHook that the config has already keeps its settings."""
    hooks = cfg.get("custom_hooks") or []
    own = next((hook for hook in hooks if hook["type"] == "DistillHook"), None)
    if own or distils:
        cfg.custom_hooks = [hook for hook in hooks if hook is not own]
    if distils:
        cfg.custom_hooks.append({"type": "DistillHook", **(own or dict(steps=400)), **arguments})
