"""The shipped swap configs and the example."""

import runpy
from pathlib import Path

import pytest
import torch
from mmpretrain.structures import DataSample

from kanmix.openmmlab.building import build_model
from kanmix.openmmlab.config import load_config
from kanmix.swap.adapters import Adapter

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "sites"), [("deit-tiny", 6), ("swin-tiny", 12), ("poolformer-s12", 12)])
def test_a_config_gives_every_parameter_a_gradient(name, sites):
    model = build_model(load_config(f"{name}-kan_8xb128_in1k"))
    model.init_weights()
    model.train()
    assert sum(isinstance(module, Adapter) for module in model.modules()) == sites
    model(torch.randn(1, 3, 224, 224), [DataSample().set_gt_label(3)], mode="loss")["loss"].backward()
    assert [
        name for name, p in model.named_parameters() if p.grad is None or not p.grad.isfinite().all()
    ] == []


def test_the_example_runs():
    losses = runpy.run_path(str(Path(__file__).parents[2] / "examples/swap_backbones.py"))["losses"]
    assert losses[-1] < losses[0]
