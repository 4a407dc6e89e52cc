"""The block's Triton kernels against the modules in float64: on a GPU, or else in Triton's interpreter."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kan_cases import HAS_GPU, NEEDS_TRITON, device_for, shaken
from reference_cases import relative_error
from torch import nn

import kanmix
from kanmix.models.block import Block
from kanmix.ops import dispatch
from kanmix.ops.add_scaled import add_scaled
from kanmix.ops.group_norm import GroupNorm, group_norm

pytestmark = [NEEDS_TRITON, pytest.mark.slow]
DEVICE = device_for("triton")


@pytest.fixture(autouse=True)
def on_kernels(monkeypatch):
    """New tensors are filled with NaN, so that a value which a kernel fails to write shows."""
    monkeypatch.setattr(dispatch, "LEAST_GPU_VALUES", 1)
    if not HAS_GPU:
        monkeypatch.setattr(dispatch, "_is_on_gpu", lambda x: True)
        monkeypatch.setattr(dispatch, "_CPU_MAP_DTYPES", ())  # or the CPU's kernels would run first
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def block(dim, kernel_size=3):
    mixer = kanmix.build_mixer(dict(type="AxisMixer", kernel_size=kernel_size), dim, 1)
    return shaken(Block(dim, mixer, lambda dim: nn.GroupNorm(1, dim), 2, 0.5, 0.0)).to(DEVICE)


def random_map(images, dim, height, width):
    return torch.randn(images, height, width, dim, device=DEVICE).permute(0, 3, 1, 2)


def derivatives(module, x, order=1, autocast=None):
    inputs = [x.requires_grad_(), *module.parameters()]
    with torch.autocast(DEVICE, autocast, enabled=autocast is not None):
        out = module(x)
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    results = torch.autograd.grad((weights * out).sum(), inputs, create_graph=order == 2)
    if order == 2:
        total = sum(result.square().sum() for result in results)
        results = torch.autograd.grad(total, inputs, materialize_grads=True)
    return [out, *results]


def assert_matches(module, x, order=1, autocast=None, tolerance=1e-4):
    plain = copy.deepcopy(module).double()
    kanmix.set_kan_path(plain, "plain")
    expected = derivatives(plain, x.detach().double(), order)
    for actual, wanted in zip(derivatives(module, x, order, autocast), expected, strict=True):
        assert relative_error(actual, wanted.detach()) < tolerance


def test_the_kernels_are_what_runs():
    def names(node):
        return {node.name()}.union(*(names(child) for child, _ in node.next_functions if child))

    out = block(6)(random_map(1, 6, 2, 2))
    assert {"_GroupNormBackward", "TapConvolutionBackward"} <= names(
        out.grad_fn
    ) and "AddScaled" in out.grad_fn.name()


@settings(max_examples=5)
@given(
    st.integers(1, 3),
    st.sampled_from([3, 16, 70]),
    st.integers(1, 9),
    st.integers(2, 9),
    st.sampled_from([1, 3, 5]),
)
@example(2, 70, 9, 11, 3)  # two blocks of channels, and two pieces of an image
@example(1, 1, 2, 3, 7)
def test_a_block_at_any_size(images, dim, height, width, kernel_size):
    torch.manual_seed(0)
    assert_matches(block(dim, kernel_size), random_map(images, dim, height, width))


def test_a_later_launch_follows_the_batch_and_the_address():
    module = block(6)
    for images in (1, 1, 3):
        assert_matches(module, random_map(images, 6, 3, 3))
    assert_matches(module, random_map(4, 6, 3, 3)[1:].detach())  # starts at an odd multiple of 8 bytes


def test_a_small_map_takes_pytorchs_operations(monkeypatch):
    monkeypatch.setattr(dispatch, "LEAST_GPU_VALUES", 1000)
    module, x = block(6), random_map(2, 6, 3, 4)
    assert module(x).grad_fn.name().startswith("Addcmul")
    assert_matches(module, x)


def test_second_derivatives():
    assert_matches(block(6), random_map(2, 6, 3, 4), order=2)


def test_a_scale_for_each_image():
    inputs = [random_map(3, 6, 3, 4), random_map(3, 6, 3, 4), torch.randn(3, 6, 1, 1, device=DEVICE)]
    x, branch, scale = (each.requires_grad_() for each in inputs)
    found, wanted = (
        [out, *torch.autograd.grad(out.sin().sum(), inputs)]
        for out in (add_scaled(*inputs), x + scale * branch)
    )
    assert "AddScaled" in found[0].grad_fn.name()
    torch.testing.assert_close(found, wanted)


@pytest.mark.parametrize("input_dtype", [torch.float32, torch.float16])
def test_autocast(input_dtype):
    assert_matches(block(6), random_map(2, 6, 3, 4).to(input_dtype), 1, torch.float16, tolerance=2e-2)


def test_gradients_repeat_exactly():
    module, x = block(70), random_map(*((32, 70, 56, 56) if HAS_GPU else (1, 70, 3, 3)))
    assert all(map(torch.equal, derivatives(module, x), derivatives(module, x)))


def test_a_mean_far_from_zero_leaves_the_spread():
    x, ones = 1000 + random_map(2, 70, 9, 11), torch.ones(70, device=DEVICE)
    found = group_norm(x, GroupNorm(1, ones, 0 * ones, 1e-5))
    assert relative_error(found, F.group_norm(x.double().contiguous(), 1)) < 1e-4  # the input's own rounding


def kan_conv(dim, **arguments):
    return shaken(kanmix.build_mixer(dict(type="KANConv", **arguments), dim, 1)).to(DEVICE)


@pytest.mark.parametrize(
    "shape, arguments",
    [
        ((2, 70, 9, 8), dict(kernel_size=3, basis=dict(type="RBF", num_bases=2), silu=True)),
        ((1, 3, 2, 7), dict(kernel_size=5)),
        ((2, 1, 3, 3), dict(kernel_size=1, basis=dict(type="Chebyshev", num_bases=3))),
    ],
)
def test_kan_conv(shape, arguments):
    module, x = kan_conv(shape[1], **arguments), random_map(*shape)
    assert module(x).grad_fn.path == "triton"
    assert_matches(module, x)


def test_kan_conv_on_a_contiguous_map_under_autocast_and_twice():
    module, x = kan_conv(3, basis=dict(type="RBF", num_bases=2)), random_map(1, 3, 3, 4).contiguous()
    assert module(x).is_contiguous()
    assert_matches(module, x, order=2)
    assert_matches(module, x, 1, torch.float16, tolerance=2e-2)
