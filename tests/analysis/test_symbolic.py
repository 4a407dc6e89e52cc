import numpy as np
import pytest
import sympy
import torch

import kanmix
from kanmix import KAN, KanmixError
from kanmix.analysis import SymbolicKAN, discover_formula, fit_edges
from kanmix.analysis.edge_fit import LIBRARY, fit_edge

x, y, z = sympy.symbols("x y z")


def points(count, width, seed):
    return (
        2 * torch.rand(count, width, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)) - 1
    )


def evaluate(formula, at):
    return torch.as_tensor(sympy.lambdify((x, y, z)[: at.shape[1]], formula)(*at.numpy().T))


@pytest.mark.slow
@pytest.mark.parametrize(
    "truth",
    [
        sympy.exp(sympy.sin(sympy.pi * x) + y**2),
        sympy.log(1 + x**2 + y**2),
        sympy.tanh(x + sympy.sin(2 * y) - z**2),
    ],
    ids=str,
)
def test_a_formula_is_recovered_from_samples_alone(truth):
    width = len(truth.free_symbols)
    train, held_out = points(300, width, 0), points(1000, width, 1)
    formula = discover_formula(train, evaluate(truth, train)).formula("xyz"[:width])
    assert {type(f) for f in formula.atoms(sympy.Function)} == {type(f) for f in truth.atoms(sympy.Function)}
    # Twice as far out as any sample, only the true formula still holds.
    for at in (held_out, 2 * held_out):
        torch.testing.assert_close(evaluate(formula, at), evaluate(truth, at), atol=1e-3, rtol=0)


@pytest.mark.parametrize("constant, unit", [(6.674e-11, 1), (3.986e14, 1e7)])
def test_units_do_not_decide_whether_a_law_is_found(constant, unit):
    r = unit * torch.linspace(1, 3, 60, dtype=torch.float64)
    found = discover_formula(r, constant / r**2, [[]], library=["x", "exp", "1/x^2"])
    assert found.formula("x") == sympy.Float(constant) / x**2
    torch.testing.assert_close(found(2 * r[:, None])[:, 0], constant / (2 * r) ** 2, rtol=1e-6, atol=0)


@pytest.mark.parametrize("truth", [4 * x + 4 * y, 4 * x + 3 * y**2], ids=str)
def test_correlated_columns_bend_no_line(truth):
    at = points(200, 1, 0) + 0.05 * points(200, 2, 1)
    assert discover_formula(at, evaluate(truth, at), [[]], library=["x", "x^2", "sin"]).formula("xy") == truth


@pytest.mark.slow
def test_noise_is_an_error_until_it_is_allowed_for():
    train = points(200, 1, 0)
    noisy = torch.cos(3 * train) + 0.01 * points(200, 1, 1)
    with pytest.raises(KanmixError, match="larger tolerance"):
        discover_formula(train, noisy, hidden=[()])
    found = discover_formula(train, noisy, hidden=[()], tolerance=0.02)
    assert found.formula("x", tolerance=0.02) == sympy.cos(3 * x)


@pytest.mark.parametrize("name", [name for name in LIBRARY if name != "0"])
@pytest.mark.parametrize("slope, shift", [(0.5, 0.7), (-0.4, 0.9)])
def test_every_function_fits_its_own_curve_and_prints_it(name, slope, shift):
    at = np.linspace(-1, 1.5, 80)
    curve = -2 * sympy.lambdify(x, LIBRARY[name](slope * x + shift))(at) + 3
    fit = fit_edge(at, curve, name, LIBRARY[name])
    np.testing.assert_allclose(fit(at), curve, atol=1e-4)
    np.testing.assert_allclose(sympy.lambdify(x, fit.expression(x))(at), curve, atol=1e-4)


@pytest.mark.slow
def test_the_strongest_edge_of_a_mixer_is_read():
    torch.manual_seed(0)
    mixer = kanmix.build_mixer(dict(type="PatchKAN", patch_size=2, basis="Fourier"), 2, 4)
    mixer.kan.scale_base.data[2, 1] = 0
    mixer.kan.spline_weight.data[1, :, 2] = 5 * torch.eye(8)[3]  # sin(πx / 2)
    fit = fit_edges(mixer, torch.randn(8, 2, 4, 4), count=1)["kan"][1, 2]
    assert (fit.name, fit(np.array(1 / 3))) == ("sin", pytest.approx(2.5, abs=1e-4))


@pytest.fixture(scope="module")
def trained():
    """Two outputs, of which the second has no use for its second input."""
    torch.manual_seed(0)
    net, at = KAN([2, 2], dict(num_bases=20, grid_range=(-1, 1))).double(), points(200, 2, 0)
    target = torch.stack([at[:, 0] ** 2 + torch.sinh(2 * at[:, 1]), 3 * at[:, 0]], 1)
    kanmix.fit_samples(net, at, target)
    return net, at, target


def test_the_user_fixes_and_overrides_edges(trained):
    net, at, target = trained
    symbolic = SymbolicKAN(net, at, ["x", "x^2", "sin"], fixed={(0, 1, 0): sympy.sinh})
    assert [fit.name for fit in symbolic.edges.values()] == ["x^2", "x", "sinh", "0"]
    assert symbolic.candidates((0, 0, 0))[-1].name == "x"
    assert symbolic.polish(at, target) < 1e-8
    assert [symbolic.formula("xy", output) for output in (0, 1)] == [x**2 + sympy.sinh(2 * y), 3 * x]
    assert symbolic.fix((0, 0, 1), "tanh", (2, 5, 0, 0)).error > 0.1
    assert symbolic.formula("xy", 1).as_independent(x)[1] == 2 * sympy.tanh(5 * x)
    torch.testing.assert_close(evaluate(symbolic.formula("xy", 1), at), symbolic(at)[:, 1], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda s: s.fix((1, 0, 0), "x"), "no edge"),
        (lambda s: s.fix((0, 0, 0), "sine"), "Did you mean 'sin'"),
        (lambda s: s.fix((0, 0, 0), "log", (1, 1, 0, 0)), "not defined at all"),
        (lambda s: s.formula("xx"), "2 different names"),
        (lambda s: s.formula(output=2), "from 0 to 1"),
        (lambda s: s(torch.zeros(3, 3)), r"takes \(\.\.\., 2\)"),
        (lambda s: SymbolicKAN(torch.nn.Linear(2, 2), torch.rand(9, 2)), "not a Linear"),
        (lambda s: SymbolicKAN(KAN([2, 1]), torch.rand(3, 2)), "8 samples"),
        (lambda s: SymbolicKAN(KAN([2, 200]), torch.rand(9, 2)), "Prune"),
    ],
)
def test_bad_input_is_named(trained, call, cause):
    with pytest.raises(KanmixError, match=cause):
        call(SymbolicKAN(*trained[:2], ["x"]))
