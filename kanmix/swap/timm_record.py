"""Recording a swap in a timm model, so that the folder which timm's `save_for_hf` writes builds it again."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..checkpoints.swapped import RECORD_KEY, Record, Swap, read_record

#: The architecture of every swapped model. Without kanmix, timm refuses it, where it would load the plain host.
SWAPPED_ARCHITECTURE = "kanmix_swapped"


def note_swap_in_timm(host: Any, swap: Swap, names: Sequence[str]) -> None:
    if not (hasattr(host, "pretrained_cfg") and hasattr(host, "_model_args")):  # timm saves these two
        return
    if RECORD_KEY in host._model_args:
        record = read_record(host._model_args[RECORD_KEY], "The model")
    else:
        size = getattr(host, "_traits", {}).get("img_size")
        record = Record([], dict(model_name=host.pretrained_cfg.get("architecture"), img_size=size))
    record = Record([*record.swaps, dataclasses.replace(swap, where=list(names))], record.host)
    host._model_args = {**host._model_args, RECORD_KEY: record.as_plain_data()}
    host.pretrained_cfg = host.default_cfg = {**host.pretrained_cfg, "architecture": SWAPPED_ARCHITECTURE}
