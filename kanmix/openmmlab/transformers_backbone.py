"""A model of transformers as the backbone of a classifier."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.registry import MODELS
from torch import Tensor, nn

from ..checkpoints import hugging_face
from ..checkpoints.hosts import SOURCES
from ..checkpoints.pretrained import load_pretrained
from ..errors import check_size
from ..swap.overriding import overriding
from .swap_mixers import check_init_cfg


@MODELS.register_module()
def TransformersBackbone(
    config: str,
    img_size: int | Sequence[int],
    in_channels: int = 3,
    num_classes: int = 0,
    pretrained_cfg_overlay: Mapping[str, Any] | None = None,
    init_cfg: Mapping[str, Any] | None = None,
) -> nn.Module:
    """The model itself, with its own keys, made to return a tuple. Its arguments are those of `TimmBackbone`.

    Args:
        config: the text of its config.json.
        num_classes: other than 0, it gives the logits of its own classifier in place of its pooled features.
        pretrained_cfg_overlay: how its images are prepared, for the recipe to read.
    """
    check_init_cfg(init_cfg, "TransformersBackbone")
    model: Any = hugging_face.build(json.loads(config), check_size("img_size", img_size))
    model.init_cfg, model.is_init = init_cfg, False
    initialising: Any = overriding(model.__class__, "init_weights", _init_weights)
    model.__class__ = overriding(initialising, "forward", _logits if num_classes else _features)
    return model


def _logits(model: nn.Module, forward: Any, images: Tensor) -> tuple[Tensor]:
    return (forward(model, images).logits,)


def _features(model: Any, forward: Any, images: Tensor) -> tuple[Tensor]:
    tower = getattr(model, "vision_model", model.base_model)
    outputs = forward(model, images) if tower is model else tower(images)
    if outputs.get("pooler_output") is not None:
        return (outputs.pooler_output.flatten(1),)
    tokens = outputs.last_hidden_state
    return (tokens.mean((2, 3)) if tokens.ndim == 4 else tokens[:, 0],)


def _init_weights(model: Any, _: Any) -> None:
    """transformers has initialised the model as it built it."""
    if model.init_cfg and not model.is_init:
        source = str(model.init_cfg["checkpoint"])
        if source.startswith(SOURCES):
            model.load_state_dict(hugging_face.published_weights(model, source.partition(":")[2]))
        else:
            load_pretrained(model, source, model.init_cfg.get("prefix"))
    model.is_init = True
