"""Recording a swap in the config of a transformers model, which `save_pretrained` then writes."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import nn

from ..checkpoints.swapped import RECORD_KEY, Record, Swap, read_record
from .adapters import INNER, Adapter, adapter_of
from .calls import argument_names
from .hosts.transformers import is_transformers_model
from .rule import is_a
from .sites import ancestors
from .transformers_keys import read_older_keys, save_own_keys

GUARD_NOTE = " (this model has kanmix's mixers: load it with kanmix.load_swapped)"


class _GuardedName(str):
    """An activation's name with a note after it. It is looked up as the name, but saved with the note."""

    def __hash__(self) -> int:
        return hash(self.removesuffix(GUARD_NOTE))

    def __eq__(self, other: object) -> bool:
        return self.removesuffix(GUARD_NOTE) == str(other).removesuffix(GUARD_NOTE)


def towers(host: nn.Module, names: Sequence[str]) -> dict[Any, list[str]]:
    """The innermost transformers model that takes images around each of these sites, with their names in it."""
    found: dict[Any, list[str]] = {}
    for name in names:
        for depth, holder in enumerate(ancestors(host, name), 1):
            if is_transformers_model(holder) and "pixel_values" in argument_names(holder):
                found.setdefault(holder, []).append(".".join(name.split(".")[-depth:]))
                break
    return found


def note_swap(host: nn.Module, swap: Swap, names: Sequence[str]) -> None:
    if not (found := towers(host, names)):
        return
    # Models built from one config object share it. A part must go on sharing it with the model around it.
    if host not in found and not is_a(host, "transformers.backbone_utils.BackboneMixin"):
        _own_configs(host)
    for tower, where in found.items():
        swaps = [*_earlier_swaps(tower, where, swap.graft), dataclasses.replace(swap, where=where)]
        setattr(tower.config, RECORD_KEY, Record(swaps).as_plain_data())
        if len(swaps) == 1:
            tower.register_load_state_dict_pre_hook(read_older_keys)
    prepare_for_saving(host)


def prepare_for_saving(host: nn.Module) -> None:
    save_own_keys(host)
    for model in filter(is_transformers_model, host.modules()):
        if any(isinstance(module, Adapter) for module in model.modules()):
            _guard(model.config)


def _guard(config: Any) -> None:
    """Make `from_pretrained` stop at the note, where it would build the plain model with random attention.

    Every model checks the first entry as it loads, unless its config is nested, as CLIP's image tower's is.
    """
    config.experts_implementation = "eager" + GUARD_NOTE
    if isinstance(activation := getattr(config, "hidden_act", None), str):
        config.hidden_act = _GuardedName(activation.removesuffix(GUARD_NOTE) + GUARD_NOTE)
    if getattr(config, "use_swiglu_ffn", False):  # it reads no activation, but checks that this is a bool
        vars(config)["use_swiglu_ffn"] = GUARD_NOTE


def without_guards(config_text: str) -> str:
    return config_text.replace(f'"{GUARD_NOTE}"', "true").replace(GUARD_NOTE, "")


def _own_configs(host: nn.Module) -> None:
    copies: dict[int, Any] = {}
    for module in host.modules():
        if is_a(vars(module).get("config"), "transformers.configuration_utils.PreTrainedConfig"):
            module.config = copy.deepcopy(module.config, copies)


def _earlier_swaps(tower: Any, where: Sequence[str], is_graft: bool) -> list[Swap]:
    """Those of this very model: its config may come from another that was swapped."""
    content = getattr(tower.config, RECORD_KEY, None)
    done = {name for name, module in tower.named_modules() if adapter_of(module)} - set(where)
    # A graft may have just joined an inner attention, which is then the earlier one.
    inner = {name for name, module in tower.named_modules() if hasattr(module, INNER)}
    done |= inner if is_graft else inner - set(where)
    swaps = [] if content is None else read_record(content, "The config").swaps
    return [swap for swap in swaps if done.issuperset(swap.where)]
