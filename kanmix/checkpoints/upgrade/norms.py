"""Checkpoints whose Plus mixers hold a BatchNorm, in a ViK whose `norm_cfg` gives those mixers another norm.

Release 0.2.0 gave them a BatchNorm whatever `norm_cfg` said. A mixer that loads one takes it back, so that the
model computes what it was trained to.
"""

import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

_LEAVES = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")


def follow_saved_norm(mixer: Any) -> None:
    mixer.follows_saved_norm = True
    mixer.register_load_state_dict_pre_hook(_take_saved_norm)


def saved_norm(mixer: Any, state: Mapping[str, Any], prefix: str) -> nn.BatchNorm2d | None:
    """A fresh BatchNorm, if `mixer` needs one to load `state`."""
    if not getattr(mixer, "follows_saved_norm", False) or mixer.norm.state_dict().keys() >= set(_LEAVES):
        return None
    saved = [state.get(f"{prefix}norm.{leaf}") for leaf in _LEAVES]
    return nn.BatchNorm2d(saved[0].numel()) if all(isinstance(each, Tensor) for each in saved) else None  # type: ignore[union-attr]


def _take_saved_norm(mixer: Any, state: Mapping[str, Any], prefix: str, *_: Any) -> None:
    if (norm := saved_norm(mixer, state, prefix)) is None:
        return
    norm.to(next(mixer.parameters(), norm.weight)).train(mixer.training)
    for name, parameter in mixer.norm.named_parameters():  # an optimizer may hold them already
        setattr(norm, name, parameter)
    mixer.norm = norm
    warnings.warn(
        "The checkpoint's Plus mixers were trained with BatchNorm. They keep it, whatever norm_cfg says.",
        stacklevel=1,
    )
