"""transformers saves a model under the keys of its older releases, and its Trainer does not translate them back."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..kan.layer import form_keys
from .hosts.transformers import is_transformers_model


def save_own_keys(host: nn.Module) -> None:
    for model in filter(is_transformers_model, host.modules()):
        vars(model)["_weight_conversions"] = []


def older_keys(model: Any, keys: Iterable[str]) -> dict[str, list[str]]:
    """For each key that `model` would save these under, those of them that it holds, one after the other."""
    from transformers.core_model_loading import revert_weight_conversion

    own = list(dict.fromkeys(keys))
    numbered = {key: torch.tensor([number]) for number, key in enumerate(own)}
    reverted = revert_weight_conversion(model, numbered)
    return {key: [own[number] for number in numbers] for key, numbers in reverted.items()}


def read_older_keys(tower: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook before loading. A swap of `tower` alone cannot reach the model around it, which saves them."""
    own = tower.state_dict()
    if all(prefix + key in state for key in own):
        return
    with_default_keys = copy.copy(tower)
    vars(with_default_keys)["_weight_conversions"] = None
    for older, keys in older_keys(with_default_keys, [*own, *form_keys(tower)]).items():
        if prefix + older in state and prefix + keys[0] not in state:
            saved = state.pop(prefix + older)
            parts = saved.split([len(own[key]) for key in keys]) if len(keys) > 1 else [saved]
            state.update({prefix + key: part for key, part in zip(keys, parts, strict=True)})
