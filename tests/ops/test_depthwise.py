"""The depthwise kernel against PyTorch's convolution in float64."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_cases import relative_error

from kanmix.ops.cpu import maps
from kanmix.ops.depthwise import depthwise


def convolution(x, weight, bias):
    return F.conv2d(x, weight, bias, padding="same", groups=len(weight))


def derivatives(call, tensors, order):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    out = call(*leaves, *[None] * (3 - len(leaves)))
    results = torch.autograd.grad(out.sin().sum(), leaves, create_graph=order == 2)
    if order == 2:
        results = torch.autograd.grad(sum(result.square().sum() for result in results), leaves)
    return [out, *results]


def assert_matches(shape, size, has_bias=True, order=1):
    x = torch.randn(shape).to(memory_format=torch.channels_last)
    tensors = [x, torch.randn(shape[1], 1, size, size) / size, torch.randn(shape[1])][: 2 + has_bias]
    found = derivatives(depthwise, tensors, order)
    assert "TapConvolution" in found[0].grad_fn.name()
    for actual, wanted in zip(
        found, derivatives(convolution, [t.double() for t in tensors], order), strict=True
    ):
        assert relative_error(actual, wanted.detach()) < 1e-5


@settings(max_examples=25)
@given(
    st.sampled_from([12, 48]),
    st.integers(1, 9),
    st.integers(1, 19),
    st.sampled_from([1, 3, 7]),
    st.booleans(),
)
def test_any_size(dim, height, width, size, has_bias):
    torch.manual_seed(0)
    assert_matches((2, dim, height, width), size, has_bias)


@settings(max_examples=15)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(2, 4))
def test_dilation(height, width, dilation):
    torch.manual_seed(0)
    tensors = [
        torch.randn(2, height, width, 16).permute(0, 3, 1, 2),
        torch.randn(16, 1, 3, 3),
        torch.randn(16),
    ]
    found = derivatives(partial(depthwise, dilation=dilation), tensors, 1)
    plain = partial(F.conv2d, padding="same", dilation=dilation, groups=16)
    assert "Convolution" not in found[0].grad_fn.name()
    for actual, wanted in zip(found, derivatives(plain, [t.double() for t in tensors], 1), strict=True):
        assert relative_error(actual, wanted.detach()) < 1e-5


def test_bfloat16_maps_are_rounded_once():
    x = torch.randn(2, 5, 11, 16).permute(0, 3, 1, 2).bfloat16()
    tensors = [x, torch.randn(16, 1, 3, 3) / 3, torch.randn(16)]
    exact = [each.double().requires_grad_() for each in tensors]
    leaves = [each.requires_grad_() for each in tensors]
    found, wanted, grad = torch.autocast("cpu")(depthwise)(*leaves), convolution(*exact), torch.randn_like(x)
    assert found.dtype == torch.bfloat16 and relative_error(found, wanted.detach()) < 2**-8
    pairs = zip(
        torch.autograd.grad(found, leaves, grad),
        torch.autograd.grad(wanted, exact, grad.double()),
        strict=True,
    )
    for (actual, expected), tolerance in zip(pairs, (2**-8, 1e-5, 1e-5), strict=True):
        assert relative_error(actual, expected) < tolerance


def test_second_derivatives():
    assert_matches((2, 16, 5, 4), 3, order=2)


def test_threads_share_an_image(three_threads):
    assert_matches((2, 32, 41, 40), 7)


@pytest.mark.parametrize("lanes", [4, 16])
def test_other_processors_vectors(lanes, monkeypatch):
    monkeypatch.setattr(maps, "host_lanes", lambda: lanes)
    assert_matches((2, 17, 6, 11), 5)


def test_a_nan_stays_within_the_kernels_reach():
    x = torch.zeros(1, 16, 6, 11).to(memory_format=torch.channels_last)
    x[0, 3, 2, 10] = torch.nan
    weight = torch.ones(16, 1, 3, 3)
    assert torch.equal(depthwise(x, weight, None).isnan(), convolution(x, weight, None).isnan())


@pytest.mark.parametrize("weight", [torch.ones(32, 1, 3, 3), torch.ones(16, 1, 3, 3).double()])
def test_a_weight_that_does_not_fit_is_refused(weight):
    with pytest.raises(RuntimeError):
        depthwise(torch.ones(1, 16, 4, 4).to(memory_format=torch.channels_last), weight, None)
