"""A kernel that differs from the plain formula is found at its first use, said once, and passed over."""

import copy

import pytest
import torch
from kan_cases import NEEDS_TRITON, device_for, on_path
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint

import kanmix
from kanmix.ops import dispatch, kan, proof, trials
from kanmix.ops.dispatch import kernels_for

OPS = {
    "kan": lambda basis: (kanmix.KANLinear(3, 2, basis), torch.randn(5, 3)),
    "kan_conv": lambda basis: (
        kanmix.build_mixer(dict(type="KANConv", kernel_size=1, basis=basis), 16, 1),
        torch.randn(1, 16, 2, 3),
    ),
}
ONE_BUMP = dict(type="RBF", num_bases=1)


@pytest.fixture(autouse=True)
def nothing_proved_yet(monkeypatch):
    monkeypatch.setattr(proof, "_verdicts", {})
    trials._warn_once.cache_clear()


class Own(nn.Module):
    def __init__(self, in_features, formula):
        super().__init__()
        self.formula = formula

    def forward(self, x):
        return self.formula(x)[..., None]


def results(module, x):
    out = module(x.requires_grad_())
    return out, *torch.autograd.grad(out.square().sum(), [x, *module.parameters()])


def assert_passed_over(module, x, reason):
    with pytest.warns(UserWarning, match=reason) as said:
        found = [results(module, x), results(copy.deepcopy(module), x)]
    assert len(said) == 1
    torch.testing.assert_close(found, [results(on_path(module, "plain").to(x.device), x)] * 2)


def spoil(monkeypatch, path, op, direction, change):
    """Make a kernel wrong: `change` gets its arguments and its results, once it has run."""
    kernels = kernels_for(path, op)
    run = getattr(kernels, direction)

    def spoilt(*arguments):
        made = run(*arguments)
        change(arguments, made)
        return made

    monkeypatch.setattr(kernels, direction, spoilt)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize(
    "formula, result",
    [
        (lambda x: x.sin() if torch.is_tensor(x) else x.cos(), "output"),
        (lambda x: (x if torch.is_tensor(x) else x.detach()).cos(), "gradient for the input"),
    ],
)
def test_a_basis_that_is_traced_wrongly(op, formula, result):
    module, x = OPS[op](dict(type=Own, formula=formula))
    assert_passed_over(module, x, f"'cpu' kernel for Own .* its {result} differs")


@pytest.mark.parametrize(
    "op, direction, change, result",
    [
        ("kan", "forward", lambda given, _: given[5].mul_(1.01), "output"),
        ("kan", "forward", lambda given, _: given[5][-1].fill_(torch.nan), "output"),
        ("kan", "backward", lambda given, _: given[5].mul_(1.01), "gradient for the input"),
        ("kan", "backward", lambda _, made: made[0].mul_(1.01), "gradient for the basis"),
        ("kan", "backward", lambda _, made: made[1].mul_(1.01), "gradient for the weight"),
        ("kan", "backward", lambda _, made: made[2].mul_(1.01), "gradient for the bias"),
        ("kan_conv", "forward", lambda _, made: made[..., 0].zero_(), "output"),
        ("kan_conv", "backward", lambda _, made: made[1].mul_(1.01), "gradient for the basis"),
    ],
)
def test_a_kernel_that_computes_wrongly(op, direction, change, result, monkeypatch):
    spoil(monkeypatch, "cpu", op, direction, change)
    assert_passed_over(*OPS[op](ONE_BUMP), f"its {result} differs")


@NEEDS_TRITON
@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_a_triton_kernel_is_proved_and_one_that_cannot_compile_is_passed_over(op, monkeypatch):
    monkeypatch.setattr(proof, "interpreting", lambda: False)
    monkeypatch.setattr(kan, "_kernel_for", lambda x: "triton")
    monkeypatch.setattr(dispatch, "_is_on_gpu", lambda x: True)
    module, x = (part.to(device_for("triton")) for part in OPS[op](ONE_BUMP))
    module(x)
    assert [(build.path, verdict) for (_, _, build, *_), verdict in proof._verdicts.items()] == [
        ("triton", None)
    ]

    def fail(*_):
        raise RuntimeError("at line 3:\nout of resource: shared memory")

    proof._verdicts.clear()
    monkeypatch.setattr(kernels_for("triton", op), "forward", fail)
    assert_passed_over(module, x, "failed with RuntimeError: out of resource")


def test_the_path_shows_it_and_a_forced_kernel_is_an_error(monkeypatch):
    spoil(monkeypatch, "cpu", "kan", "forward", lambda given, _: given[5].neg_())
    layer, x = OPS["kan"](ONE_BUMP)
    with pytest.warns(UserWarning, match="its output differs"):
        assert layer.path_for(x) == "tiled"
    with pytest.raises(kanmix.KanmixError, match=r"'cpu' path cannot run.*its output differs"):
        on_path(layer, "cpu")(x)


@pytest.mark.slow
def test_a_wrong_kernel_stays_out_of_a_compiled_graph(monkeypatch):
    spoil(monkeypatch, "cpu", "kan", "forward", lambda given, _: given[5].neg_())
    layer, x = OPS["kan"](ONE_BUMP)
    with pytest.warns(UserWarning, match="its output differs"):
        out = torch.compile(layer, backend="eager", fullgraph=True)(x)
    torch.testing.assert_close(out, on_path(layer, "plain")(x))


@pytest.mark.parametrize("op", OPS)
def test_it_leaves_the_random_state_alone_even_of_a_basis_that_draws(op):
    module, x = OPS[op](dict(type=Own, formula=lambda x: x * torch.rand(1)))
    outcomes = []
    for _ in ("with the proof", "without"):
        torch.manual_seed(1)
        outcomes.append((module(x), torch.get_rng_state()))
    assert list(proof._verdicts.values()) == [None]
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)


@pytest.mark.parametrize("op", OPS)
def test_it_leaves_the_parameters_and_a_checkpoint_alone(op):
    (module, x), called = OPS[op](ONE_BUMP), []
    module.basis.mu.register_hook(called.append)
    checkpoint(module, x.requires_grad_(), use_reentrant=False).sum().backward()
    assert list(proof._verdicts.values()) == [None]
    torch.testing.assert_close(called, [module.basis.mu.grad])


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_sound_kernel_passes_in_any_mode(mode):
    with mode():
        layer, x = OPS["kan"](ONE_BUMP)
        assert layer.path_for(x) == "cpu"


def test_a_layer_of_fake_tensors_keeps_its_kernel():
    layer, x = OPS["kan"](ONE_BUMP)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert layer.path_for(x) == "cpu"


def test_a_basis_is_proved_over_its_own_range():
    def hinge(self, x):
        return (x - (150 if torch.is_tensor(x) else 160)).relu()[..., None]

    basis = dict(type=type("Far", (kanmix.bases.GridBasis,), dict(forward=hinge)), num_bases=1)
    assert_passed_over(*OPS["kan"]({**basis, "grid_range": (100, 200)}), "its output differs")
