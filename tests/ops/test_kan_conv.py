"""The KAN convolution against a sum over its taps, in float64."""

import copy
import itertools

import pytest
import scipy.linalg
import torch
import torch.nn.functional as F
from basis_cases import every_basis, every_formula
from hypothesis import given, settings
from hypothesis import strategies as st
from kan_cases import shaken
from reference_cases import relative_error

import kanmix
from kanmix.cost import kept_bytes
from kanmix.ops.cpu import maps


def tap_by_tap(mixer, x):
    terms = torch.cat([mixer.basis(x.movedim(1, -1)), F.silu(x).movedim(1, -1)[..., None]], -1)
    (_, count, size, _), (height, width) = mixer.weight.shape, x.shape[2:]
    out = mixer.bias[:, None, None]
    for i, j in itertools.product(range(size), repeat=2):
        curves = torch.einsum("bhwcm,cm->bchw", terms[..., :count], mixer.weight[:, :, i, j])
        out = out + F.pad(curves, [size // 2] * 4)[..., i : i + height, j : j + width]
    return out


def derivatives(call, mixer, x, order):
    leaves = [x.detach().requires_grad_(), *mixer.parameters()]
    out = call(mixer, leaves[0])
    results = torch.autograd.grad(out.sin().sum(), leaves, create_graph=order == 2)
    if order == 2:
        results = torch.autograd.grad(sum(result.square().sum() for result in results), leaves)
    return [out, *results]


def assert_matches(shape, order=1, **config):
    mixer = shaken(kanmix.build_mixer(dict(type="KANConv", **config), shape[1], 4))
    x = torch.randn(shape).to(memory_format=torch.channels_last)
    found = derivatives(torch.nn.Module.__call__, mixer, x, order)
    assert "_Node" in found[0].grad_fn.name()
    expected = derivatives(tap_by_tap, copy.deepcopy(mixer).double(), x.double(), order)
    for actual, wanted in zip(found, expected, strict=True):
        assert relative_error(actual, wanted.detach()) < 1e-5


@settings(max_examples=15)
@given(st.sampled_from([3, 16, 48]), st.integers(1, 35), st.integers(1, 19), st.sampled_from([1, 3, 7]))
def test_any_size(dim, height, width, size):
    torch.manual_seed(0)
    assert_matches((2, dim, height, width), kernel_size=size)


@pytest.mark.slow
@every_formula
def test_every_basis(config):
    assert_matches((2, 16, 5, 9), basis=config, silu=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_under_autocast_maps_are_rounded_once(dtype):
    mixer = shaken(kanmix.build_mixer("KANConv", 16, 4))
    x, grad = torch.randn(2, 2, 16, 5, 9).bfloat16()
    exact, reference = x.double().requires_grad_(), copy.deepcopy(mixer).double()
    x = x.to(dtype).requires_grad_()
    found, wanted = torch.autocast("cpu")(mixer)(x), tap_by_tap(reference, exact)
    found.backward(grad), wanted.backward(grad.double())
    assert found.dtype == torch.bfloat16 and relative_error(found, wanted.detach()) < 2**-8
    assert relative_error(x.grad, exact.grad) < 2**-8
    assert relative_error(mixer.weight.grad, reference.weight.grad) < 1e-5
    assert relative_error(mixer.bias.grad, reference.bias.grad) < 1e-5


def test_second_derivatives():
    assert_matches((2, 16, 5, 4), order=2, basis=dict(type="RBF", num_bases=3))


def test_threads_share_an_image(three_threads):
    assert_matches((2, 32, 41, 40))


@pytest.mark.parametrize("lanes", [4, 16])
def test_other_processors_vectors(lanes, monkeypatch):
    monkeypatch.setattr(maps, "host_lanes", lambda: lanes)
    assert_matches((2, 17, 6, 11))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_expansion_is_not_kept(dtype):
    mixer = kanmix.build_mixer("KANConv", 16, 32).to(dtype)
    x = torch.randn(4, 16, 32, 32, dtype=dtype, requires_grad=True)
    assert kept_bytes(mixer, lambda: mixer(x)) < 1.1 * x.nbytes


def test_a_changed_basis_takes_effect():
    mixer, x = kanmix.build_mixer("KANConv", 16, 4), torch.randn(1, 16, 4, 4)
    with torch.inference_mode():
        mixer(x)
    mixer(x).sum().backward()
    for change in (
        lambda: mixer.basis.grid_range.data.mul_(2),
        lambda: setattr(mixer.basis, "constant", True),
    ):
        change()
        assert relative_error(mixer(x), tap_by_tap(mixer, x).detach()) < 1e-5


def test_a_hook_on_the_basis_takes_effect():
    mixer = kanmix.build_mixer("KANConv", 16, 4)
    mixer.basis.register_forward_hook(lambda module, inputs, output: 0 * output)
    assert not mixer(torch.randn(1, 16, 4, 4)).any()


@every_basis
@pytest.mark.parametrize("silu", [False, True])
def test_it_starts_as_half_a_local_mean_of_the_magnitude_as_far_as_the_basis_can(config, silu):
    cfg = dict(type="KANConv", kernel_size=5, basis=config, silu=silu)
    wide, x = kanmix.build_mixer(cfg, 64, 9), torch.randn(2000)
    mixer = kanmix.build_mixer(cfg, 1, 9)
    with torch.no_grad():
        mixer.weight.copy_(wide.weight.mean(0))  # the noise differs between channels, and averages out
        found = mixer(x[:, None, None, None].expand(-1, 1, 5, 5))[:, 0, 2, 2]
        terms = torch.cat([mixer.basis(x[:, None])[:, 0], F.silu(x)[:, None]], 1)[:, : 8 + silu]
    wanted = x.abs() / 2
    best = terms @ torch.from_numpy(scipy.linalg.lstsq(terms, wanted, cond=1e-5)[0])
    assert (found - wanted).norm() < (best - wanted).norm() + 0.1 * wanted.norm()
