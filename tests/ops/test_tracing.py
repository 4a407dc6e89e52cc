"""A user's own `forward` runs on the kernels, or is passed over; either way it gives what PyTorch gives."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from kan_cases import KERNELS, assert_matches_plain, on_path, output_and_gradients
from reference_cases import relative_error
from torch import nn

import kanmix
from kanmix.ops.cpu.kan_writer import compile_kernel

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")  # its interpreter, on spare lanes

#: With every corner of the formulas below.
X = torch.tensor([[0.0, 1, -1], [0.5, -0.5, 2], [0.01, -3.3, 0.7], [1.7, 0.3, -0.04]])


class Own(nn.Module):
    def __init__(self, in_features, formula):
        super().__init__()
        self.formula, self.gain = formula, 0.3
        self.shared = nn.Parameter(torch.tensor([0.5, 1.25, 2.0]))
        self.each = nn.Parameter(torch.rand(in_features, 3) + 0.5)

    def forward(self, x):
        return self.formula(self, x) + 0 * (self.shared + self.each).sum()


def own_layer(formula, outputs=2):
    return kanmix.KANLinear(3, outputs, dict(type=Own, formula=formula))


def joined(*parts):
    return torch.cat(parts, dim=-1)


def smooth(m, x):
    u = x[..., None] * m.each
    return joined(u.tanh(), torch.sigmoid(u), F.silu(u), (9 * u).cos(), torch.exp(u / m.shared), 2**u)


def roots(m, x):
    u = x.unsqueeze(-1).square() + m.each
    return joined(u.sqrt(), u.rsqrt(), u.log(), 1 / u, m.shared / u, u**-2, u**m.shared, u**0.3)


def corners(m, x):
    u = x[:, :, None] - m.shared
    return joined(
        u.abs(),
        F.relu(u),
        u.clip(-1.1, 0.6),
        u.clamp(min=-1.9),
        u.clamp_max(3),
        u.maximum(-u),
        u.minimum(2 * u),
    )


def logic(m, x):
    inside = ((x > -1) & ~(x >= 1)) | (x == 2)
    parts = [
        torch.where(inside, x, 0.1 * x.detach()),
        (x <= 0).float(),
        (x != 0).to(x.dtype) * x,
        inside * 1.0,
    ]
    return torch.stack([*parts, torch.ones_like(x)], 2)


def powers(m, x):
    return (x[..., None] * m.each[:, :1]) ** torch.arange(5, device=x.device)


def changed_in_place(m, x):
    rate, parts = torch.ones((), device=x.device), []
    for _ in range(3):
        parts.append(x + rate)
        rate *= 2
    return torch.stack(parts, -1)


FUSED = [smooth, roots, corners, logic, powers, changed_in_place]


@pytest.mark.slow
@pytest.mark.parametrize("path", KERNELS)
@pytest.mark.parametrize("formula", FUSED)
def test_each_step_and_its_gradient(path, formula):
    assert_matches_plain(own_layer(formula, 1), X, path)


def test_a_clamp_has_no_slope_just_at_its_bound():
    """PyTorch's own has none there in 2.14, and a slope of 1 in 2.11."""
    clamped = own_layer(lambda m, x: (x[..., None] - m.shared).clamp(min=-2), 1)
    hinged = own_layer(lambda m, x: (x[..., None] - m.shared + 2).relu() - 2, 1)
    hinged.load_state_dict(clamped.state_dict())
    x = X.clone().requires_grad_()
    (found,), (expected,) = (
        torch.autograd.grad(layer(x).sum(), x)
        for layer in (on_path(clamped, "cpu"), on_path(hinged, "plain"))
    )
    assert relative_error(found, expected) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("formula", FUSED)
def test_second_derivatives(formula):
    def gradients(layer, x):
        (slope,) = torch.autograd.grad(layer(x.requires_grad_()).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, layer.spline_weight])

    layer = own_layer(formula, 1)
    expected = gradients(on_path(layer, "plain").double(), X.double() + 0.013)
    for actual, wanted in zip(gradients(on_path(layer, "cpu"), X + 0.013), expected, strict=True):
        assert relative_error(actual, wanted) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("path", KERNELS)
@pytest.mark.parametrize("outputs", [2, 17])
def test_a_formula_that_is_not_finite_at_zero(path, outputs):
    layer = own_layer(lambda m, x: (x[..., None] * m.each).log(), outputs)
    assert_matches_plain(layer, X.abs() + 0.1, path)


UNARY = [
    torch.sin,
    torch.tanh,
    torch.abs,
    torch.relu,
    torch.neg,
    lambda a: torch.exp(-a * a),
    lambda a: 1.5 * a - 0.3,
]
BINARY = [
    torch.add,
    torch.sub,
    torch.mul,
    lambda a, b: a / (1 + b * b),
    lambda a, b: torch.where(a > 0.1, a, b),
]


@pytest.mark.slow
@settings(max_examples=6)
@given(
    st.lists(
        st.tuples(st.sampled_from(UNARY + BINARY), st.integers(0, 9), st.integers(0, 9)),
        min_size=2,
        max_size=8,
    )
)
def test_any_composition(steps):
    def formula(m, x):
        values = [x[..., None] * m.each, x[..., None] - m.shared]
        for function, *picks in steps:
            values.append(
                function(*(values[pick % len(values)] for pick in picks[: 1 + (function in BINARY)]))
            )
        return joined(values[0], values[1], values[-1], values[-2])

    torch.manual_seed(0)
    assert_matches_plain(own_layer(formula), torch.randn(9, 3), "cpu")


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return (x > 0).float()

    @staticmethod
    def backward(ctx, grad):
        return grad


def with_no_grad(m, x):
    with torch.no_grad():
        scale = x.abs()
    return (x * scale)[..., None]


def aliased(m, x):
    u = same = x * 2
    u += 1
    return torch.stack([u, same], -1)


def keeps_its_values(m, x):
    m.last = x[..., None] * m.each
    return m.last


PASSED_OVER = {
    "unknown step": lambda m, x: torch.erf(x[..., None] * m.each),
    "across rows": lambda m, x: (x - x.mean(0))[..., None],
    "across inputs": lambda m, x: torch.cat([x[..., 1:], x[..., :1]], -1)[..., None],
    "first row": lambda m, x: (x - x[:1])[..., None],
    "rows meet inputs": lambda m, x: x[..., None] * x[..., None, :],
    "branch on values": lambda m, x: (x if (x > 0).any() else -x)[..., None],
    "shape": lambda m, x: x.reshape(*x.shape, 1),
    "unknown option": lambda m, x: torch.add(x, x, alpha=3)[..., None],
    "rounded division": lambda m, x: torch.div(x[..., None], m.each, rounding_mode="floor"),
    "sum of booleans": lambda m, x: ((x > 0) + (x > 1))[..., None] * m.each,
    "in place": lambda m, x: F.relu(x * 2, inplace=True)[..., None],
    "half": lambda m, x: x.to(torch.half).float()[..., None],
    "double": lambda m, x: x[..., None] * m.each.double(),
    "own backward": lambda m, x: StraightThrough.apply(x)[..., None],
    "no_grad": with_no_grad,
    "alias": aliased,
    "kept": keeps_its_values,
}


@pytest.mark.parametrize("formula", PASSED_OVER.values(), ids=PASSED_OVER)
def test_what_has_no_formula_runs_as_written(formula):
    layer = own_layer(formula)
    ours, plain = (output_and_gradients(layer, X, path) for path in ("auto", "plain"))
    assert all(map(torch.equal, ours, plain))
    with pytest.raises(kanmix.KanmixError, match=r"Own\.forward cannot be traced"):
        on_path(layer, "cpu")(X)


def test_a_changing_attribute_takes_effect_without_a_new_kernel():
    layer = own_layer(lambda m, x: torch.sin(m.gain * x)[..., None] * (m.each if m.training else m.shared))
    assert_matches_plain(layer, X, "cpu")
    compiled = compile_kernel.cache_info().misses
    for layer.basis.gain in (0.31, 0.77, 1234):
        torch.testing.assert_close(layer(X / 100), on_path(layer, "plain")(X / 100))
    assert compile_kernel.cache_info().misses == compiled
    torch.testing.assert_close(layer.eval()(X / 100), on_path(layer, "plain")(X / 100))


def test_a_subclass_runs_its_own_formula():
    class Squared(kanmix.bases.RBF):
        def forward(self, x):
            return super().forward(x) ** 2

    assert_matches_plain(kanmix.KANLinear(3, 2, dict(type=Squared)), X, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "basis, is_fused",
    [("RBF", True), ("Fourier", True), (dict(type=Own, formula=smooth), False)],
)
def test_torch_compile_keeps_the_kernel_of_a_built_in_basis(basis, is_fused, dynamic):
    torch.compiler.reset()
    layer, graphs = kanmix.KANLinear(3, 2, basis), []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    twin = copy.deepcopy(layer)
    twin.compile(backend=backend, fullgraph=True, dynamic=dynamic)
    layer = layer if is_fused else on_path(layer, "plain")  # the path that compiling should take
    ours, eager = (torch.autograd.grad(m(X).square().sum(), list(m.parameters())) for m in (twin, layer))
    torch.testing.assert_close(ours, eager)
    assert ("kanmix.kan" in graphs[-1]) == is_fused
