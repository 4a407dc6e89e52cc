"""The timm architecture that builds a saved model again, with its new mixers."""

from collections.abc import Mapping
from typing import Any

import timm
from timm.models import generate_default_cfgs, load_pretrained, register_model
from torch import nn

from ..checkpoints.hosts import check_timm_model
from ..checkpoints.swapped import read_record
from ..errors import KanmixError, check_size
from .core import apply_swap

default_cfgs = generate_default_cfgs({"kanmix_swapped.untrained": {}})


@register_model
def kanmix_swapped(
    pretrained: bool = False,
    kanmix_swap: Mapping[str, Any] | None = None,
    pretrained_cfg: Any = None,
    **arguments: Any,
) -> nn.Module:
    """`kanmix_swap` is the record of the host and its swaps. Every other argument is the host's."""
    if kanmix_swap is None:
        raise KanmixError("kanmix_swapped is the architecture of saved models. Open one as local-dir:FOLDER.")
    record = read_record(kanmix_swap, "The model's config")
    name, swapped_at = str(record.host.get("model_name")), record.host.get("img_size")
    check_timm_model(name)
    if isinstance(pretrained_cfg, Mapping):
        arguments["pretrained_cfg"] = {**pretrained_cfg, "architecture": name}
    size = arguments.get("img_size")
    if swapped_at:  # a mixer's weights may follow the size that it was built for
        arguments["img_size"] = check_size("img_size", swapped_at)
    model: Any = timm.create_model(name, **arguments)
    for swap in record.swaps:
        apply_swap(model, swap)
    if swapped_at and size and check_size("img_size", size) != arguments["img_size"]:
        if not hasattr(model, "set_input_size"):
            raise KanmixError(f"This {name} got its mixers at {swapped_at}, and takes no other img_size.")
        model.set_input_size(img_size=check_size("img_size", size))
    if pretrained:
        channels = arguments.get("in_chans", 3)
        load_pretrained(model, num_classes=getattr(model, "num_classes", 0), in_chans=channels)
    return model
