"""The `model.safetensors` that `kanmix swap` wrote up to release 0.3.0, as the checkpoint that it writes now.

Its metadata holds the record of the swap: in format 1 from 0.2.0, and in format 2, with a run's `meta`, from 0.3.0.
"""

import base64
import json
from typing import Any

import safetensors
import torch

from ..hosts import class_names, timm_settings
from ..swapped import RECORD_KEY, Record, damaged, read_record

_META_KEY, _DATA_KEY = "kanmix_meta", "kanmix_data"


def as_checkpoint(weights: dict[str, Any], file: str) -> dict[str, Any]:
    """Any other safetensors file stays the weights that it is."""
    try:
        with safetensors.safe_open(file, "pt") as opened:
            metadata = opened.metadata() or {}
    except FileNotFoundError:  # it came from a URL
        return weights
    if RECORD_KEY not in metadata:
        return weights
    try:
        content, meta = json.loads(metadata[RECORD_KEY]), json.loads(metadata.get(_META_KEY, "{}"))
        content = content if "format" in content else _from_format_1(**content)
        if data := meta.get(_DATA_KEY):
            data["trained"] = torch.frombuffer(
                bytearray(base64.b64decode(data["trained"])), dtype=torch.uint8
            )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise damaged(file) from error
    record = read_record(content, file)
    try:
        host, model = _model(record)
    except (AttributeError, KeyError, TypeError) as error:
        raise damaged(file) from error
    meta["cfg"] = f"{meta.get('cfg', '')}\nmodel = {model!r}\n"
    meta.setdefault("dataset_meta", dict(classes=next(iter(class_names(host).values()), None)))
    return dict(meta=meta, state_dict=weights)


def _from_format_1(
    architecture: str, model_arguments: dict[str, Any], pretrained_cfg: Any, sites: list[str], **swap: Any
) -> dict[str, Any]:
    host = dict(model_arguments, model_name=architecture, pretrained_cfg=pretrained_cfg)
    return dict(format=2, host=host, swaps=[dict(swap, where=sites)])


def _model(record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings of the host, and of the whole model."""
    backbone = host = timm_settings(**{"pretrained_cfg": {}, **record.host})
    for swap in record.swaps:
        host["img_size"] = size = tuple(swap.input_size[1:])  # type: ignore[index]
        backbone = dict(type="SwapMixers", backbone=backbone, **{**vars(swap), "input_size": size})
    return host, dict(backbone=backbone, head=dict(type="LogitsHead"))
