"""The fused parts of a block against their modules run one by one, in float64."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_cases import relative_error
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.autograd.functional import jacobian
from torch.nn.utils import parametrize, prune

import kanmix
from kanmix.cost import kept_bytes
from kanmix.mixers import AxisMixer
from kanmix.mixers.norms import norm_factory
from kanmix.models.block import Block
from kanmix.ops.add_mlp import add_mlp
from kanmix.ops.cpu import maps, matmul
from kanmix.ops.cpu import mlp as cpu_mlp

FORMATS = [torch.contiguous_format, torch.channels_last]
DEVICES = ["cpu"] + ["cuda"] * torch.cuda.is_available()
GROUP_NORM = norm_factory(None)


def block(dim=16, ratio=2, mixer="DepthwiseConv", norm=GROUP_NORM, drop=0.0):
    built = Block(dim, kanmix.build_mixer(mixer, dim, (5, 4)), norm, ratio, 0.5, drop)
    with torch.no_grad():
        for parameter in built.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    return built


def axis_mixer(dim=16, kernel_size=3):
    return kanmix.build_mixer(dict(type="AxisMixer", kernel_size=kernel_size), dim, 1)


def written_out(module, x):
    if isinstance(module, AxisMixer):
        shares = module.gate(x.mean((2, 3))).softmax(1)[..., None, None, None]
        return shares[:, 0] * module.conv_h(x) + shares[:, 1] * module.conv_w(x)
    x = x + module.drop_path(module.layer_scale_1[:, None, None] * module.mixer(module.norm1(x)))
    return x + module.drop_path(module.layer_scale_2[:, None, None] * module.mlp(module.norm2(x)))


def derivatives(call, module, x, order):
    inputs = [x.requires_grad_(), *(p for p in module.parameters() if p.requires_grad)]
    torch.manual_seed(2)
    out = call(module, x)
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    results = torch.autograd.grad((weights * out.sin()).sum(), inputs, create_graph=order == 2)
    if order == 2:
        results = torch.autograd.grad(sum(result.square().sum() for result in results), inputs)
    return [out, *results]


def assert_matches(module, x, order=1):
    expected = derivatives(written_out, copy.deepcopy(module).double(), x.double(), order)
    for actual, wanted in zip(derivatives(nn.Module.__call__, module, x, order), expected, strict=True):
        assert relative_error(actual, wanted.detach()) < 1e-5


def channels_last(*shape):
    return torch.randn(shape).to(memory_format=torch.channels_last)


def frozen_mlp():
    built = block()
    built.mlp.requires_grad_(False), built.layer_scale_2.requires_grad_(False)
    return built


MODULES = {
    "narrow": lambda: block(ratio=3),
    "wide": lambda: block(80),
    "no whole vectors": lambda: block(ratio=0.45),
    "another norm": lambda: block(norm=lambda dim: nn.BatchNorm2d(dim).eval()),
    "bare norm": lambda: block(norm=norm_factory(dict(type="GN", num_groups=2, eps=0.1, affine=False))),
    "frozen": frozen_mlp,
    "axes": axis_mixer,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("name", MODULES)
def test_values_and_derivatives(name, memory_format, order, device):
    module = MODULES[name]().to(device)
    x = torch.randn(2, len(next(module.parameters())), 5, 4, device=device).to(memory_format=memory_format)
    assert_matches(module, x, order)
    assert module(x).is_contiguous(memory_format=memory_format)


@pytest.mark.parametrize("order", [1, 2])
def test_drop_path_and_a_layer_scale_of_zero(order):
    module = block(drop=0.5)
    module.layer_scale_2.data[::2] = 0
    assert_matches(module, channels_last(6, 16, 3, 3), order)


@settings(max_examples=20)
@given(st.sampled_from([16, 48]), st.integers(1, 6), st.integers(1, 11), st.sampled_from([1, 3, 7]))
@pytest.mark.slow
def test_axis_kernel_at_any_size(dim, height, width, kernel_size):
    torch.manual_seed(0)
    assert_matches(axis_mixer(dim, kernel_size), torch.randn(2, height, width, dim).permute(0, 3, 1, 2))


@settings(max_examples=12)
@given(
    st.sampled_from([16, 24, 40, 144]),
    st.sampled_from([1, 4]),
    st.integers(1, 3),
    st.integers(1, 9),
    st.integers(2, 9),
)
def test_mlp_kernels_at_any_size(dim, ratio, images, height, width):
    torch.manual_seed(0)
    assert_matches(block(dim, ratio, "Identity"), torch.randn(images, height, width, dim).permute(0, 3, 1, 2))


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [8, 16])
@pytest.mark.parametrize("dim", [32, 96])
def test_threads_and_tiles_cut_through_images(dim, lanes, three_threads, monkeypatch):
    monkeypatch.setattr(cpu_mlp, "TILE_VALUES", 1 << 16)
    monkeypatch.setattr(maps, "host_lanes", lambda: lanes)
    monkeypatch.setattr(matmul, "_plan", functools.cache(matmul._plan.__wrapped__))
    module, x = block(dim, 4, "AxisMixer", drop=0.3), channels_last(3, dim, 31, 34)
    assert_matches(module, x)
    assert all(map(torch.equal, *(derivatives(nn.Module.__call__, module, x, 1) for _ in range(2))))


@pytest.mark.parametrize("lanes", [4, 16])
def test_a_block_with_one_channel_more_than_whole_vectors(lanes, monkeypatch):
    monkeypatch.setattr(maps, "host_lanes", lambda: lanes)
    assert_matches(block(2 * lanes + 1, 1, "AxisMixer"), channels_last(2, 2 * lanes + 1, 5, 6))


def test_gelu_over_its_whole_range():
    far = torch.tensor([1e4, 1e30, 1e-30, 0.0]).outer(torch.tensor([1, -1])).flatten()
    values = torch.cat([torch.linspace(-12, 12, 4088), far]).view(-1, 16, 1, 1).requires_grad_()
    identity = torch.eye(16)[..., None, None], torch.zeros(16)

    def gelu(x):
        return add_mlp(torch.zeros_like(x), lambda _: x, identity, identity, torch.ones(16))

    exact, found = values.detach().double().requires_grad_(), gelu(values)
    F.gelu(exact).sum().backward(), found.sum().backward()
    assert "AddMlp" in found.grad_fn.name()
    torch.testing.assert_close(found.double(), F.gelu(exact), rtol=5e-7, atol=2e-7)
    torch.testing.assert_close(values.grad.double(), exact.grad, rtol=0, atol=5e-7)
    assert gelu(torch.full((1, 16, 1, 1), torch.nan)).isnan().all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_it_is_the_formula_and_keeps_less(dtype, device):
    fused, x = block(ratio=4).to(device), channels_last(2, 16, 5, 4).to(device)
    mixed = torch.autocast(device, dtype)
    found, wanted = (derivatives(mixed(call), fused, x, 1) for call in (nn.Module.__call__, written_out))
    for actual, expected in zip(found, wanted, strict=True):
        assert actual.dtype == expected.dtype and relative_error(actual, expected.detach()) < 3e-2
    assert kept_bytes(fused, mixed(lambda: fused(x))) < kept_bytes(
        fused, mixed(lambda: written_out(fused, x))
    )


def test_a_backward_pass_under_autocast_follows_its_forward_pass():
    module, x = block(), channels_last(2, 16, 3, 3).requires_grad_()
    out = module(x).sin().sum()
    wanted = torch.autograd.grad(out, x, retain_graph=True)
    with torch.autocast("cpu"):
        assert torch.equal(torch.autograd.grad(out, x)[0], wanted[0])


def test_no_images_and_no_memory():
    assert block()(channels_last(0, 16, 3, 3)).shape == (0, 16, 3, 3)
    assert block().to("meta")(channels_last(2, 16, 3, 3).to("meta")).shape == (2, 16, 3, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mixer", ["ContrastConv", "AxisMixer", "LowRankGlobal"])
def test_batches_of_gradients(mixer, dtype):
    module, x = block(mixer=mixer).to(dtype), channels_last(2, 16, 3, 2).to(dtype)

    def few(x):
        return module(x)[:, :3, 0, 0]

    torch.testing.assert_close(jacobian(few, x, vectorize=True), jacobian(few, x))
    out, parameters, grads = few(x), list(module.parameters()), torch.randn(3, 2, 3, dtype=dtype)
    batched = torch.autograd.grad(out, parameters, grads, is_grads_batched=True, retain_graph=True)
    torch.testing.assert_close([each[1] for each in batched], torch.autograd.grad(out, parameters, grads[1]))


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


def rebuilt(kind=nn.Conv2d, **changes):
    def change(conv):
        sizes = dict(kernel_size=conv.kernel_size, padding=conv.padding, groups=conv.groups)
        return kind(conv.in_channels, conv.out_channels, **sizes | changes)

    return change


def edited(edit):
    return lambda conv: (edit(conv), conv)[1]


def dilate(conv):
    conv.dilation, conv.padding = (2, 2), tuple(2 * side for side in conv.padding)


CHANGES = {
    "reflected": edited(lambda conv: setattr(conv, "padding_mode", "reflect")),
    "circular": edited(lambda conv: setattr(conv, "padding_mode", "circular")),
    "dilated": edited(dilate),
    "no bias": rebuilt(bias=False),
    "taller": rebuilt(kernel_size=(7, 1), padding=(3, 0)),
    "square": rebuilt(kernel_size=3, padding="same"),
    "grouped": rebuilt(groups=2),
    "subclassed": rebuilt(Doubled),
    "wrapped": lambda conv: nn.Sequential(conv, nn.ReLU()),
    "patched": edited(lambda conv: setattr(conv, "forward", lambda x: -nn.Conv2d.forward(conv, x))),
    "parametrized": edited(lambda conv: parametrize.register_parametrization(conv, "weight", nn.Tanh())),
    "pruned": edited(
        lambda conv: (prune.l1_unstructured(conv, "weight", 0.5), conv.weight_orig.data.mul_(2))
    ),
    "hooked": edited(lambda conv: conv.register_forward_hook(lambda conv, inputs, out: out + 1)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["mlp.fc1", "mlp.fc2", "mixer.0.conv_h", "mixer.0.conv_w", "mixer.1.conv"])
def test_a_changed_convolution_runs_as_written(name, change):
    module, x = (
        block(mixer=dict(type="Chain", parts=["AxisMixer", "DepthwiseConv"])),
        channels_last(2, 16, 8, 8),
    )
    module.set_submodule(name, CHANGES[change](module.get_submodule(name)))
    found = module(x)
    axis, last = module.mixer[0], module.mixer[1].conv
    module.mixer[0].forward = lambda x: written_out(axis, x)
    if isinstance(last, kanmix.mixers.layers.DepthwiseConv2d) and change != "patched":
        last.forward = lambda x: nn.Conv2d.forward(last, x)
    assert relative_error(found, written_out(module, x).detach()) < 1e-5


@pytest.mark.parametrize(
    "name, module",
    [
        ("mlp.act", nn.ReLU()),
        ("mlp.act", nn.GELU("tanh")),
        ("mlp", nn.Tanh()),
        ("norm2", nn.Tanh()),
        ("drop_path", nn.Tanh()),
    ],
)
def test_other_replaced_modules_run_as_written(name, module):
    changed = block()
    changed.set_submodule(name, module)
    assert_matches(changed, channels_last(2, 16, 3, 3))


HOOKS = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]


@pytest.mark.parametrize("kind", HOOKS)
def test_every_hook_fires(kind):
    module, called = block(mixer="AxisMixer"), set()

    def note(part, *_):
        called.add(part)

    def run():
        called.clear()
        module(channels_last(1, 16, 3, 3).requires_grad_()).sum().backward()
        return called

    with getattr(nn.modules.module, f"register_module_{kind}")(note):
        assert run() == set(module.modules())
    for part in module.modules():
        with getattr(part, f"register_{kind}")(note):
            assert run() == {part}


def test_with_fused_off_only_pytorchs_own_operations_run():
    parts = ["ContrastConv", "AxisMixer", "DepthwiseConv", "LowRankGlobal"]
    module, x = block(mixer=dict(type="Chain", parts=parts)), channels_last(2, 16, 5, 4)

    def own_nodes(node):
        below = (own_nodes(child) for child, _ in node.next_functions if child)
        return isinstance(node, torch.autograd.function.BackwardCFunction) or any(below)

    fused = module(x)
    for part in module.modules():
        if hasattr(part, "fused"):
            part.fused = False
    plain = module(x)
    assert own_nodes(fused.grad_fn) and not own_nodes(plain.grad_fn)
    assert relative_error(fused, plain.detach()) < 1e-5


@pytest.mark.slow
def test_compiled_it_runs_the_same_kernels():
    module = block(mixer=dict(type="Chain", parts=["ContrastConv", "KANConv", "AxisMixer", "Norm"]), drop=0.5)
    operators, eager = set(), copy.deepcopy(module)

    def note(graph, _):
        operators.update(str(node.target) for node in graph.graph.nodes)
        return make_boxed_func(graph.forward)

    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend=aot_autograd(fw_compiler=note))
    x = channels_last(3, 16, 5, 4)
    found = [*derivatives(lambda _, x: compiled(x), module, x, 1), *module.buffers()]
    torch.testing.assert_close(
        found, [*derivatives(written_out, eager, x, 1), *eager.buffers()], atol=1e-4, rtol=1e-5
    )
    names = "add_mlp", "add_normed", "kan_conv", "convolve_taps", "tap_gradient"
    assert {f"kanmix.{name}.default" for name in names} <= operators


@pytest.mark.slow
@torch.no_grad()
def test_compiled_inference_under_autocast_is_the_eager_one():
    torch.manual_seed(0)
    module, x = block(16, 4, "Identity").eval(), channels_last(2, 16, 5, 6)
    with torch.autocast("cpu"), torch.profiler.profile() as profile:
        found, wanted = torch.compile(module, backend="aot_eager", fullgraph=True)(x), module(x)
    torch.testing.assert_close(found, wanted)
    assert "kanmix::gelu" in {event.name for event in profile.events()}
