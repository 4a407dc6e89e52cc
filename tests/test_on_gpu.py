"""Every mixer, and whole models, on a GPU against their formulas in float64 on the CPU."""

import copy
import json

import pytest
import timm
import torch
from kan_cases import HAS_GPU
from run_cases import run

import kanmix
from kanmix.ops import dispatch

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")]

COMBINATORS = {"Chain", "Gate", "Projected", "Split", "Sum"}
MIXERS = [name for name in kanmix.list_mixers() if name not in COMBINATORS]


@pytest.fixture(autouse=True)
def kernels_at_any_size(monkeypatch):
    monkeypatch.setattr(dispatch, "LEAST_GPU_VALUES", 1)


def output_and_gradients(module, x, autocast=None):
    """The parameters' gradients as one vector, since some are zero but for rounding."""
    x = x.detach().requires_grad_()
    with torch.autocast(x.device.type, autocast, enabled=autocast is not None):
        out = module(x)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    d_x, *others = torch.autograd.grad(out, [x, *module.parameters()], grad)
    return [out, d_x, *([torch.cat([each.flatten() for each in others])] if others else [])]


def assert_matches_the_cpu(module, x, autocast, tolerance):
    plain = copy.deepcopy(module).double()
    kanmix.set_kan_path(plain, "plain")
    expected = output_and_gradients(plain, x.double())
    found = output_and_gradients(module.cuda(), x.cuda(), autocast)
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual.cpu() - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize("autocast, tolerance", [(None, 1e-4), (torch.bfloat16, 5e-2)])
@pytest.mark.parametrize("name", MIXERS)
def test_every_mixer(name, autocast, tolerance):
    x = torch.randn(4, 64, 13, 18).to(memory_format=torch.channels_last)
    assert_matches_the_cpu(kanmix.build_mixer(name, 64, 14), x, autocast, tolerance)


@pytest.mark.parametrize("autocast, tolerance", [(None, 1e-4), (torch.bfloat16, 5e-2), (torch.float16, 1e-2)])
@pytest.mark.parametrize("name", ["vik_small", "vik_plus_small"])
def test_models(name, autocast, tolerance):
    assert_matches_the_cpu(
        timm.create_model(name, num_classes=10), torch.randn(2, 3, 96, 80), autocast, tolerance
    )


@pytest.mark.parametrize("name", ["vik_small", "vik_plus_small"])
def test_a_model_replays_as_a_cuda_graph(name):
    model = timm.create_model(name, num_classes=10, img_size=96).cuda()
    first, second = torch.randn(2, 2, 3, 96, 96, device="cuda")
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(model), (first.requires_grad_(),))
    for found, wanted in zip(*(output_and_gradients(each, second) for each in (graphed, model)), strict=True):
        assert (found - wanted).norm() <= 1e-4 * wanted.norm()


def test_bench_replays_graphs(scratch):
    options = ["--names", "vik_tiny", "--batch", 2, "--size", 32, "--no-compile", "--repeats", 2]
    assert run("bench", "model", *options, "--graphs", "--out", "out.json") == 0
    results = json.loads((scratch / "out.json").read_text())
    assert results["graphs"] and results["groups"][0]["rows"][0]["training"]["median_ms"] > 0
