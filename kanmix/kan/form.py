"""How an edited layer changes shape, and how a state dict records that.

A layer that was refined or had nodes pruned no longer has the shapes that its config builds. It then
holds its basis's config as JSON in the byte tensor `layout`, and a layer that loads one takes that form.
"""

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import KanmixError
from ..registry import BASES


class Reshapable(nn.Module):
    """A module that takes the form recorded in a state dict before it loads the values."""

    def take_form(self, state: Mapping[str, Any], prefix: str = "") -> None:
        raise NotImplementedError

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        self.take_form(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)


def encode_form(basis_config: Mapping[str, Any]) -> Tensor:
    kind = basis_config["type"]
    name = getattr(kind, "__name__", kind)
    if name not in BASES.module_dict:
        raise KanmixError(f"Register {name} with kanmix.BASES, so that a checkpoint can name it.")
    try:
        text = json.dumps({**basis_config, "type": name}, sort_keys=True, default=lambda v: v.tolist())
    except AttributeError as error:
        raise KanmixError(
            f"A checkpoint must record the basis config {basis_config!r}, so it may hold only numbers, "
            "text and lists of them."
        ) from error
    return torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")


def decode_form(layout: Tensor, key: str) -> dict[str, Any]:
    try:
        return dict(json.loads(bytes(layout.long().tolist())))
    except (AttributeError, TypeError, ValueError) as error:
        raise KanmixError(f"The checkpoint's {key} is damaged.") from error


def overwrite(parameter: Tensor, value: Tensor) -> None:
    """Give a parameter a value of any shape. It stays the object that optimizers and averages hold."""
    value = value.detach().to(parameter).contiguous()
    parameter.grad = None
    if value.shape != parameter.shape:
        # Autograd remembers the shape while an earlier loss is alive, and only a new dtype makes it forget.
        parameter.data = value.new_empty(0, dtype=torch.half if value.dtype != torch.half else torch.float)
    parameter.data = value


def _outermost(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Reshapable]]:
    if isinstance(module, Reshapable):
        yield prefix, module
        return
    for name, child in module.named_children():
        yield from _outermost(child, f"{prefix}{name}.")


def take_forms(model: nn.Module, state: Mapping[str, Any]) -> None:
    """Give every KAN layer the form that `state` records for it. Values are left to `load_state_dict`."""
    for prefix, module in _outermost(model):
        module.take_form(state, prefix)


def state_after_forms(model: nn.Module, state: Mapping[str, Any]) -> dict[str, Tensor]:
    """The keys and shapes that `model` needs from `state`, once it takes its layouts. Nothing changes."""
    needed = model.state_dict()
    for prefix, module in _outermost(model):
        if any(key.startswith(prefix) and key.endswith(("layout", "mask")) for key in [*state, *needed]):
            planned = copy.deepcopy(module)
            planned.take_form(state, prefix)
            needed = {key: value for key, value in needed.items() if not key.startswith(prefix)}
            for key, value in planned.state_dict(prefix=prefix).items():
                if key in state or not key.endswith("layout"):
                    needed[key] = value
    return needed
