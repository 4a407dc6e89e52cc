"""The CPU's norm kernels against PyTorch's modules in float64."""

import copy
from functools import partial

import pytest
import torch
from kan_cases import shaken
from reference_cases import relative_error
from torch import nn

import kanmix
from kanmix.models.block import Block
from kanmix.ops.norm import add_normed, normalize

NORMS = {
    "batch": partial(nn.BatchNorm2d, eps=0.01, momentum=0.3),
    "cumulative": partial(nn.BatchNorm2d, momentum=None),
    "frozen": lambda dim: nn.BatchNorm2d(dim).eval(),
    "image": partial(nn.GroupNorm, 1, eps=0.01),
}


def random_map(images, dim, height, width):
    return torch.randn(images, height, width, dim).permute(0, 3, 1, 2)


def alone(norm, x):
    return add_normed(torch.zeros_like(x), x, norm, torch.ones(x.shape[1]))


def build(name, dim):
    norm = shaken(NORMS[name](dim))
    norm(3 * random_map(2, dim, 2, 2) + 1)
    if name == "frozen":
        norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    return norm


def results(call, module, tensors, order=1):
    """The output, its derivatives for the tensors and the parameters, and the buffers afterwards."""
    tensors = [tensor.detach().requires_grad_() for tensor in tensors]
    leaves, out = [*tensors, *module.parameters()], call(module, *tensors)
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(out)
    found = torch.autograd.grad(out if order == 1 else out.sin(), leaves, weights, create_graph=order == 2)
    if order == 2:
        found = torch.autograd.grad(sum(each.square().sum() for each in found), leaves)
    return [out, *found, *module.buffers()]


def assert_matches(fused, plain, module, tensors, order=1, tolerance=1e-5):
    expected = results(plain, copy.deepcopy(module).double(), [each.double() for each in tensors], order)
    found = results(fused, module, tensors, order)
    assert "AddNormed" in found[0].grad_fn.name()
    for actual, wanted in zip(found, expected, strict=True):
        assert relative_error(actual.double(), wanted.detach().double()) < tolerance


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("shape", [(3, 16, 9, 15), (3, 19, 1, 2)])
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_with_a_layer_scale_drop_path_and_a_residual(name, shape, order):
    keep = torch.tensor([2.0, 0.0, 0.5]).view(3, 1, 1, 1)
    assert_matches(
        lambda norm, x, branch, scale: add_normed(x, branch, norm, scale, keep),
        lambda norm, x, branch, scale: x + keep * scale[:, None, None] * norm(branch),
        build(name, shape[1]),
        [random_map(*shape), random_map(*shape) + 0.5, torch.randn(shape[1])],
        order,
    )


@pytest.mark.parametrize("name", ["batch", "image"])
def test_threads_share_a_map_whose_mean_is_far_from_zero(name, three_threads):
    # The tolerance is the rounding of such a mean.
    assert_matches(alone, nn.Module.__call__, build(name, 16), [random_map(2, 16, 61, 60) + 1000], 1, 1e-4)


@pytest.mark.parametrize("name", ["batch", "image"])
def test_bfloat16_maps_are_rounded_once(name):
    assert_matches(alone, nn.Module.__call__, build(name, 21), [random_map(2, 21, 9, 9).bfloat16()], 1, 2**-8)


def test_bfloat16_is_rounded_as_pytorch_rounds_it():
    norm = nn.BatchNorm2d(16, eps=0).eval()
    x = random_map(1, 16, 8, 8)
    x[0, :6, 0, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 3.4e38, 1 + 2**-8, 1 + 3 * 2**-8])
    with torch.autocast("cpu"):
        torch.testing.assert_close(
            normalize(norm, x, for_product=True), x.bfloat16(), rtol=0, atol=0, equal_nan=True
        )


def test_compiled_for_any_size_it_keeps_the_running_statistics():
    torch.compiler.reset()
    compiled = torch.compile(normalize, backend="eager", fullgraph=True, dynamic=True)
    norm, x = build("batch", 16), random_map(2, 16, 3, 5)
    wanted = results(nn.Module.__call__, copy.deepcopy(norm), [x])
    torch.testing.assert_close(results(compiled, norm, [x]), wanted)


def test_a_single_value_for_each_channel_is_refused_as_pytorch_refuses_it():
    with pytest.raises(ValueError, match="more than 1 value"):
        normalize(nn.BatchNorm2d(16), random_map(1, 16, 1, 1))


@pytest.mark.parametrize("order", [1, 2])
def test_a_block_of_three_batch_norms(order):
    block = shaken(Block(24, kanmix.build_mixer("ContrastKAN", 24, 5), nn.BatchNorm2d, 2, 0.5, 0))
    del block.mixer.conv.bias  # the norm after it leaves it no gradient to compare
    block.mixer.conv.register_buffer("bias", torch.ones(24))
    plain, x = copy.deepcopy(block).double(), random_map(3, 24, 5, 6)
    kanmix.set_kan_path(plain, "plain")
    expected = results(nn.Module.__call__, plain, [x.double()], order)
    found = results(nn.Module.__call__, block, [x], order)
    assert "AddNormed" in found[0].grad_fn.next_functions[0][0].name()
    for actual, wanted in zip(found, expected, strict=True):
        assert relative_error(actual.double(), wanted.detach().double()) < 1e-5


@pytest.mark.parametrize("mixer", ["ContrastKAN", "MultiPatchRBFKANPlus", "MultiPatchRBFKAN"])
def test_under_autocast_a_block_stays_on_its_kernels(mixer):
    def names(node):
        return {node.name()}.union(*(names(child) for child, _ in node.next_functions if child))

    block = shaken(Block(16, kanmix.build_mixer(mixer, 16, 7), partial(nn.GroupNorm, 1), 4, 0.5, 0))
    plain, x = copy.deepcopy(block).double(), random_map(4, 16, 7, 7).bfloat16()
    kanmix.set_kan_path(plain, "plain")
    expected = results(nn.Module.__call__, copy.deepcopy(plain), [x.double()])
    found = results(torch.autocast("cpu")(nn.Module.__call__), block, [x])
    assert {"_NodeBackward", "TapConvolutionBackward", "_AddNormedBackward"} <= names(found[0].grad_fn)
    rounded = results(torch.autocast("cpu")(nn.Module.__call__), plain.float(), [x])

    def error(results):
        return sum((each - wanted).double().norm() for each, wanted in zip(results, expected, strict=True))

    assert error(found) < 1.5 * error(rounded)
    with torch.no_grad(), torch.autocast("cpu"):
        assert torch.equal(block(x), found[0])
