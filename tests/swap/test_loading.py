"""Files that are no swapped model."""

import json

import pytest
import safetensors.torch
import torch

import kanmix
from kanmix.checkpoints.swapped import FORMAT_VERSION, RECORD_KEY

POOLING = dict(mixer="Pooling", input_size=[3, 160, 160])


def saved(record):
    return safetensors.torch.save({"weight": torch.zeros(1)}, record and {RECORD_KEY: json.dumps(record)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no swapped model at"),
        (saved(None), "no swapped model at"),
        (b"cut short", "damaged"),
        (saved(dict(format=FORMAT_VERSION + 1, anything=1)), f"format {FORMAT_VERSION + 1}.*Upgrade kanmix"),
        (saved(dict(format="two")), "damaged"),
        (saved(dict(architecture="test_vit")), "damaged"),
        (saved(dict(format=2, host=dict(model_name="hf-hub:a/b"), swaps=[])), "has no model"),
        (saved(dict(format=2, host=dict(model_name="test_vit"), swaps=[POOLING])), "does not fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_refused(content, cause, tmp_path):
    if content is not None:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(kanmix.KanmixError, match=cause):
        kanmix.load_swapped(tmp_path)
