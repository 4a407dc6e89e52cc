"""Each family against SciPy or its formula."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import interpolate, special

from kanmix import KanmixError
from kanmix.bases import RBF, BSpline, Chebyshev, Fourier, Legendre, MirroredHinge, ReLUHinge, Wavelet

X = np.linspace(-5, 7, 241)


def values(basis, x=X):
    return basis.double()(torch.from_numpy(x)[:, None])[:, 0].detach().numpy()


@pytest.mark.parametrize("degree", range(6))
@pytest.mark.parametrize("intervals", [1, 5])
def test_bspline_equals_scipy(degree, intervals):
    basis = BSpline(1, intervals + degree, degree, (-1, 3))
    knots = -1 + 4 * np.arange(-degree, intervals + degree + 1) / intervals
    inside = np.r_[-1, np.random.RandomState(0).uniform(-1, 3, 100), 3]
    expected = interpolate.BSpline.design_matrix(inside, knots, degree).toarray()
    np.testing.assert_allclose(values(basis, inside), expected, atol=1e-12)


@pytest.mark.parametrize("degree", range(1, 5))
def test_learned_bspline_equals_scipy_inside_and_outside(degree):
    torch.manual_seed(0)
    basis = BSpline(1, 9, degree, (-1, 3), learn_knots=True).double()
    basis.knot_logits.data.normal_()
    knots = basis.knots()[0].detach().numpy()
    for index, column in enumerate(values(basis).T):
        element = interpolate.BSpline.basis_element(knots[index : index + degree + 2], extrapolate=False)
        np.testing.assert_allclose(column, np.nan_to_num(element(X)), atol=1e-12)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 5), st.integers(1, 30), st.floats(-50, 50), st.floats(0.1, 100), st.booleans())
def test_bsplines_sum_to_one_with_both_ends(degree, intervals, low, width, learn):
    basis = BSpline(1, intervals + degree, degree, (low, low + width), learn_knots=learn and degree > 0)
    for parameter in basis.parameters():
        parameter.data.normal_(generator=torch.Generator().manual_seed(0))
    low, high = basis.grid_range[0]
    x = torch.cat([torch.lerp(low, high, torch.linspace(0, 1, 50)), basis.knots()[0].clamp(low, high)])
    result = basis(x[:, None])
    assert (result >= -1e-6).all()
    torch.testing.assert_close(result.sum(-1), torch.ones(len(x), 1))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e4, 1e4), min_size=9, max_size=9), st.sampled_from([torch.half, torch.float]))
def test_learned_knots_stay_in_order(logits, dtype):
    basis = BSpline(1, 12, learn_knots=True).to(dtype)
    basis.knot_logits.data.copy_(torch.tensor(logits))
    knots = basis.knots()[0]
    assert (knots.diff() > 0).all()
    assert knots[[3, -4]].tolist() == [-2, 2]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (dict(num_bases=3), "num_bases > 3"),
        (dict(degree=-1), "degree"),
        (dict(degree=0, learn_knots=True), "degree >= 1"),
        (dict(outer_interval=0), "outer_interval"),
    ],
)
def test_impossible_bsplines(arguments, cause):
    with pytest.raises(KanmixError, match=cause):
        BSpline(**arguments)


@pytest.mark.parametrize(
    "family, exact", [(Chebyshev, special.eval_chebyt), (Legendre, special.eval_legendre)]
)
def test_polynomials_equal_scipy_and_hold_their_ends(family, exact):
    expected = exact(np.arange(12), np.clip((X - 1) / 2, -1, 1)[:, None])
    np.testing.assert_allclose(values(family(1, 12, (-1, 3))), expected, atol=1e-12)


def test_polynomials_have_their_slope_at_the_very_ends():
    x = torch.tensor([[-1.0], [1.0]], requires_grad=True)
    (slope,) = torch.autograd.grad(Chebyshev(1, 4, (-1, 1))(x)[..., 3].sum(), x)
    assert slope.flatten().tolist() == [9, 9]


@pytest.mark.parametrize("period", [1, 2])
def test_fourier(period):
    angle = 2 * np.pi * (X - 1) / (4 * period)
    expected = np.stack([X**0, np.sin(angle), np.cos(angle), np.sin(2 * angle)], 1)
    np.testing.assert_allclose(values(Fourier(1, 4, (-1, 3), period)), expected, atol=1e-12)


def test_hinges():
    expected = np.stack([X**0, (X - 1) / 4, *(np.maximum(X - knot, 0) / 4 for knot in (0, 1, 2))], 1)
    np.testing.assert_allclose(values(ReLUHinge(1, 5, (-1, 3))), expected, atol=1e-12)


@pytest.mark.parametrize("constant", [False, True])
def test_mirrored_hinges(constant):
    hinges = [np.maximum(side * (X - 1) - knot, 0) / 2 for knot in (0, 1) for side in (1, -1)]
    expected = np.stack([X**0] * constant + hinges, 1)
    np.testing.assert_allclose(
        values(MirroredHinge(1, 4 + constant, (-1, 3), constant)), expected, atol=1e-12
    )


def test_bumps_follow_from_the_gaussian():
    u = (X[:, None] - np.arange(-1, 4)) / (1 + 1e-6)
    bell = np.exp(-(u**2) / 2)
    np.testing.assert_allclose(values(RBF(1, 5, (-1, 3))), bell, atol=1e-12)
    expected = dict(
        dog=-special.eval_hermitenorm(1, u) * bell,
        mexican_hat=-special.eval_hermitenorm(2, u) * bell,
        morlet=np.exp(5j * u).real * bell,
    )
    for name, curves in expected.items():
        np.testing.assert_allclose(values(Wavelet(1, 5, name, (-1, 3))), curves, atol=1e-12)
    with pytest.raises(KanmixError, match="Did you mean 'morlet'"):
        Wavelet(wavelet="morlett")
