"""The tools for KAN layers, on KANConv."""

import copy
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from kan_cases import shaken

import kanmix
from kanmix.analysis.curves import bent_share
from kanmix.mixers import KANConv

X = torch.randn(6, 4, 5, 3, generator=torch.Generator().manual_seed(0))
every_kind = pytest.mark.parametrize(
    "options", [{}, dict(basis=dict(type="RBF", num_bases=4), silu=True)], ids=["hinges", "bumps and silu"]
)


def conv(seed=0, **options):
    torch.manual_seed(seed)
    return shaken(KANConv(4, (8, 8), **options))


@torch.no_grad()
def by_tap(layer, x):
    """(taps, B, C, H, W): what each tap adds to the output, from the layer with every other tap at zero."""
    parts = []
    for tap in torch.eye(layer.out_features):
        alone = copy.deepcopy(layer)
        alone.weight.mul_(tap.view(alone.weight.shape[2:]))
        parts.append(alone.formula(x) - alone.bias[:, None, None])
    return torch.stack(parts)


@every_kind
@pytest.mark.parametrize("seed", range(3))
def test_the_curves_add_up_to_the_convolution(options, seed):
    layer = conv(seed, kernel_size=3 + 2 * (seed % 2), **options)
    kanmix.prune_edges(layer, X, amount=0.2 * seed)
    side = layer.weight.shape[-1]
    values = F.pad(layer.edge_values(X.movedim(1, -1)).permute(4, 0, 3, 1, 2), [side // 2] * 4)
    shifted = [values[t, ..., t // side : t // side + 5, t % side : t % side + 3] for t in range(side**2)]
    torch.testing.assert_close(sum(shifted) + layer.bias[:, None, None], layer(X))


@every_kind
def test_more_bases_keep_the_output_and_the_optimizer_follows(options):
    layer = conv(**options)
    optimizer, before = torch.optim.Adam(layer.parameters()), layer(4 * X)
    before.sum().backward()
    optimizer.step()
    before = layer(4 * X)
    assert kanmix.refine(layer, 8, optimizer=optimizer) < 1e-5
    assert layer.weight.shape == (4, 8 + layer.silu, 3, 3)
    torch.testing.assert_close(layer(4 * X), before, rtol=1e-4, atol=1e-4)
    layer(X).sum().backward()
    optimizer.step()


def test_another_family_and_a_grid_update_keep_a_whole_mixer():
    torch.manual_seed(0)
    mixer, x = kanmix.build_mixer("ContrastKAN", 4, 8).eval(), torch.randn(4, 4, 8, 8) + 1
    for change in (dict(num_bases=24, basis="BSpline"), dict(num_bases=16)):
        edited = copy.deepcopy(mixer)
        kanmix.refine(edited, inputs=x, update_grid=True, tolerance=0.05, **change)
        assert (edited(x) - mixer(x)).norm() < 0.02 * mixer(x).norm()
    (layer,) = kanmix.kan_layers(edited).values()
    assert layer.input_range().sum(1).abs().max() < 1e-6


def test_importance_is_the_spread_of_what_a_tap_adds_with_the_border():
    layer, x = conv(kernel_size=5), torch.randn(450, 4, 2, 4)
    (importance,) = kanmix.edge_importance(layer, x).values()
    torch.testing.assert_close(importance, by_tap(layer, x).std((1, 3, 4)), rtol=0.1, atol=1e-6)
    assert not importance[:5].any()  # on two rows, the first row of taps never lies on the map


def test_pruning_keeps_the_mean_and_lasts_through_training():
    layer, x = conv(kernel_size=5), torch.randn(250, 4, 4, 4)
    before = layer(x)
    assert kanmix.prune_edges(layer, x, amount=0.8) == 80
    assert kanmix.prune_edges(layer, x, amount=0.9) == 10
    torch.testing.assert_close(layer(x).mean((0, 2, 3)), before.mean((0, 2, 3)), rtol=0, atol=0.03)
    layer(x).square().sum().backward()
    torch.optim.SGD(layer.parameters(), 1e-4).step()
    assert by_tap(layer, X).abs().amax((1, 3, 4)).gt(1e-5).sum() == 10
    torch.testing.assert_close(torch.jit.script(layer)(X), layer(X))


def test_the_penalty_is_the_mean_size_of_the_taps_curves():
    layer = conv()
    x = torch.linspace(-1, 1, 17)[:, None]
    hinges = torch.cat([x, -x, x - 0.5, -x - 0.5], 1).relu()
    expected = torch.einsum("pg,cgyx->pcyx", hinges, layer.weight).abs().mean()
    torch.testing.assert_close(kanmix.regularization(layer, l1=1), expected)


EDITS = dict(
    refined=lambda model: kanmix.refine(model, 12, "BSpline", inputs=X, tolerance=None),
    pruned=lambda model: kanmix.prune_edges(model, X, amount=0.5),
    both=lambda model: (kanmix.prune_edges(model, X, amount=0.5), kanmix.refine(model, 8)),
)


@every_kind
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("load", [torch.nn.Module.load_state_dict, kanmix.load_weights])
def test_an_edit_is_saved_and_earlier_weights_undo_it(options, edit, load):
    original, edited, loaded = (torch.nn.Sequential(conv(seed, **options)) for seed in (0, 0, 1))
    assert not [key for key in original.state_dict() if key.endswith(("mask", "layout"))]
    edit(edited)
    for source in (edited, original):
        load(loaded, source.state_dict())
        assert torch.equal(loaded(X), source(X))


def test_the_page_has_curves_and_taps(tmp_path):
    model = kanmix.ViK(dict(preset="tiny", dims=(4,), depths=(1,)), mixer="ContrastKAN", img_size=32)
    page = kanmix.analysis.explain(model, torch.randn(2, 3, 32, 32), tmp_path)
    numbers = json.loads((tmp_path / "summary.json").read_text())
    assert list(numbers) == ["taps", "receptive_fields"] and "Learned curves" in page.read_text()
    (taps,) = numbers["taps"].values()
    assert taps["bent"] > 0.5 and np.argmax(taps["shares"]) == 12  # it starts as a noisy window on |x|


def test_the_bent_share_is_what_numpys_lines_leave():
    layer, samples = conv(), torch.randn(200, 4)
    curves = layer.edge_values(samples).detach().numpy()
    left = sum(np.polyfit(samples[:, c], curves[:, c], 1, full=True)[1].sum() for c in range(4))
    assert bent_share(layer, samples) == pytest.approx(left / 200 / curves.var(0).sum(), rel=1e-4)
