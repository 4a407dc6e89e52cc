"""NearFarAttention, against its definition written as loops."""

import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental import _config as shape_config

import kanmix
from kanmix.cost import count_multiply_adds
from kanmix.mixers.attention.near_far import NearFar, _spread_over

SMALL = dict(type="NearFarAttention", window=3, halo=1, clusters=4, exact_up_to=0)


def near_along(position, length, window, halo):
    side = math.ceil(length / math.ceil(length / window))
    reach = min(side + 2 * halo, length)
    start = min(max(position // side * side - halo, 0), length - reach)
    return range(start, start + reach)


def by_definition(query, key, value, grid, window, halo, clusters):
    """Plain attention of one head, once each far key and value is replaced by the mean of its cluster's."""
    prefix = len(key) - grid[0] * grid[1]
    member = torch.cdist(key, key[prefix + _spread_over(grid, clusters, "cpu")]).argmin(1)
    rows = []
    for index, one in enumerate(query):
        keys, values, is_far = key.clone(), value.clone(), torch.zeros(len(key), dtype=torch.bool)
        if index >= prefix:
            y, x = divmod(index - prefix, grid[1])
            is_far[prefix:] = True
            for row in near_along(y, grid[0], window, halo):
                is_far[
                    [prefix + row * grid[1] + column for column in near_along(x, grid[1], window, halo)]
                ] = 0
        for cluster in member[is_far].unique():
            chosen = is_far & (member == cluster)
            keys[chosen], values[chosen] = key[chosen].mean(0), value[chosen].mean(0)
        rows.append((keys @ one / len(one) ** 0.5).softmax(0) @ values)
    return torch.stack(rows)


@settings(max_examples=15)
@given(
    grid=st.tuples(st.integers(1, 8), st.integers(1, 8)),
    prefix=st.integers(0, 3),
    options=st.tuples(st.integers(1, 4), st.integers(0, 2), st.integers(1, 6)),
)
def test_values_and_gradients_follow_the_definition(grid, prefix, options):
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 2, prefix + grid[0] * grid[1], 4, dtype=torch.float64, requires_grad=True)
    actual = NearFar(*options, exact_up_to=0)(*inputs, grid)[1, 0]
    expected = by_definition(*inputs[:, 1, 0], grid, *options)
    torch.testing.assert_close(actual, expected)
    weights = torch.randn_like(actual)
    torch.testing.assert_close(*(torch.autograd.grad(out, inputs, weights) for out in (actual, expected)))


def test_a_window_that_sees_everything_is_plain_attention():
    inputs = torch.randn(3, 2, 2, 32, 4)
    actual = NearFar(2, 3, 5, exact_up_to=0)(*inputs, (5, 6), scale=0.3)
    torch.testing.assert_close(actual, F.scaled_dot_product_attention(*inputs, scale=0.3))


def test_on_few_tokens_it_is_the_mixer_attention_with_the_same_weights():
    ours, plain = (kanmix.build_mixer(name, 16, 8) for name in ("NearFarAttention", "Attention"))
    ours.load_state_dict(plain.state_dict())
    x = torch.randn(1, 16, 32, 48)
    assert torch.equal(ours(x), plain(x))


def test_the_cost_is_linear_in_the_tokens():
    mixer = kanmix.build_mixer(SMALL, 8, 12)
    small, large = (count_multiply_adds(mixer, torch.randn(1, 8, side, side)) for side in (12, 36))
    assert large == 9 * small


def test_results_repeat_on_any_number_of_threads(three_threads):
    mixer, x = kanmix.build_mixer(SMALL | dict(num_heads=2), 8, 12), torch.randn(2, 8, 20, 17)
    first = mixer(x)
    assert torch.equal(mixer(x), first)
    torch.set_num_threads(1)
    torch.testing.assert_close(mixer(x), first)


def test_from_scratch_it_learns_to_fetch_what_is_far_away():
    """The top rows must repeat the value of the marked rows, and not that of the others."""
    mixer = kanmix.build_mixer(SMALL | dict(window=4, halo=0), 8, 8)
    optimizer = torch.optim.Adam(mixer.parameters(), 0.03)
    for _ in range(40):
        x = torch.zeros(8, 8, 12, 4)
        x[:, 0, 4:8], x[:, 0, 8:] = torch.randn(2, 8, 1, 1)
        x[:, 1, 8:] = 4
        loss = F.mse_loss(mixer(x)[:, 0, :4], x[:, 0, 8:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.1 * x[:, 0, 8:].square().mean()


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_torchscript():
    mixer, x = kanmix.build_mixer(SMALL, 8, 8), torch.randn(2, 8, 7, 9)
    torch.testing.assert_close(torch.jit.script(mixer)(x), mixer(x))


def test_another_device(pretend_device):
    mixer = kanmix.build_mixer(SMALL, 8, 8).to(pretend_device)
    assert mixer(torch.randn(2, 8, 7, 9).to(pretend_device)).device == pretend_device


@pytest.mark.slow
def test_one_export_serves_grids_on_both_sides_of_exact_up_to():
    mixer = kanmix.build_mixer(SMALL | dict(exact_up_to=30), 8, 8).eval()
    axes = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    with shape_config.patch(backed_size_oblivious=True):
        program = torch.export.export(mixer, (torch.randn(1, 8, 11, 13),), dynamic_shapes=(axes,))
    # PyTorch 2.11 guards every reshape against a size of 1, though the graph holds there.
    exported = program.module(check_guards=torch.__version__ >= "2.12")
    for size in ((1, 1), (5, 6), (4, 10), (2, 31), (13, 7)):
        x = torch.randn(1, 8, *size)
        torch.testing.assert_close(exported(x), mixer(x))


@pytest.mark.slow
def test_onnx_runtime_agrees_closely_where_no_key_is_tied(tmp_path):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1), kanmix.build_mixer(SMALL, 8, 8))
    pytest.importorskip("onnxruntime")
    report = kanmix.export_model(model, tmp_path / "model.onnx", (7, 9), dynamic_size=False)
    assert max(report.differences.values()) < 1e-5
