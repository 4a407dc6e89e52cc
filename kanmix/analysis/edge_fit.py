"""Fitting one curve to a·f(bx + c) + d."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from scipy.optimize import least_squares

from ..errors import KanmixError, check_known

#: Takes a SymPy expression, and returns one.
Function = Callable[[Any], Any]
#: Names in `LIBRARY`, or functions by name; simplest first.
Library = Sequence[str] | Mapping[str, Function]

#: Simplest first. cos is left out because it is sin with another c, and so on for sigmoid and tanh.
LIBRARY: dict[str, Function] = {
    "0": lambda u: sympy.Integer(0),
    "x": lambda u: u,
    "x^2": lambda u: u**2,
    "exp": sympy.exp,
    "sin": sympy.sin,
    "log": sympy.log,
    "sqrt": sympy.sqrt,
    "1/x": lambda u: 1 / u,
    "tanh": sympy.tanh,
    "x^3": lambda u: u**3,
    "abs": sympy.Abs,
    "gaussian": lambda u: sympy.exp(-(u**2)),
    "1/x^2": lambda u: u**-2,
    "x^4": lambda u: u**4,
    "atan": sympy.atan,
    "tan": sympy.tan,
}

#: A function later in a library wins only with an error this many times smaller.
ADVANTAGE = 2.0

# Where the search starts, for x scaled to [−1, 1].
_SLOPES = np.geomspace(0.1, 30, 40)
_SHIFTS = np.r_[-np.geomspace(30, 4.5, 8), np.linspace(-4, 4, 33), np.geomspace(4.5, 30, 8)]
_SEARCH_POINTS, _STARTS = 64, 3


class EdgeFit(NamedTuple):
    """a·function(bx + c) + d, and its RMS error as a share of the curve's standard deviation."""

    name: str
    function: Function
    a: float
    b: float
    c: float
    d: float
    error: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return self.a * _numeric(self.function)(self.b * x + self.c) + self.d

    def expression(self, x: sympy.Expr) -> sympy.Expr:
        """With the freedom in a, b and c spent on reading well."""
        shape, inner = self.function(_U), self.b * x + self.c
        terms = inner.as_coefficients_dict()
        phase = float(terms.pop(1, 0))
        lead = float(max(terms.values(), key=abs, default=1)) or 1.0
        base, power = shape.as_base_exp()
        if shape == sympy.sin(_U):  # SymPy turns whole quarter turns into ±sin or ±cos
            quarters = round(phase / (math.pi / 2))
            value = sympy.sin(_U + quarters * sympy.pi / 2).subs(_U, inner - quarters * math.pi / 2)
        elif shape == sympy.log(_U):
            value = sympy.log(inner / abs(lead)) + math.log(abs(lead))
        elif base == _U:
            lead = lead if power.is_integer else abs(lead)
            value = (inner / lead) ** power * lead ** float(power)
        else:
            value = self.function(inner)
        return self.a * value + self.d

    def __repr__(self) -> str:
        return f"{self.a:.4g}·{self.name}({self.b:.4g}x {self.c:+.4g}) {self.d:+.4g}, error {self.error:.1e}"


_U = sympy.Symbol("u")


@functools.lru_cache(maxsize=256)
def _numeric(function: Function) -> Callable[[np.ndarray], np.ndarray]:
    compiled = sympy.lambdify(_U, function(_U), ["numpy", "scipy"])

    def values(u: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):  # NaN marks a choice of b and c as outside the function's domain
            return compiled(u) + np.zeros_like(u)

    return values


def _regress(values: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """a, d and the residual of y ≈ a·values + d along the last axis. The residual is large where it fails."""
    with np.errstate(all="ignore"):
        mean = values.mean(-1, keepdims=True)
        spread = ((values - mean) ** 2).sum(-1, keepdims=True)
        # What varies by less than rounding is constant.
        a = np.where(spread > 1e-20 * mean**2, ((values - mean) * y).sum(-1, keepdims=True) / spread, 0)
        d = y.mean() - a * mean
        residual = a * values + d - y
    return a, d, np.where(np.isfinite(residual), residual, 1e3)


def fit_edge(x: np.ndarray, y: np.ndarray, name: str, function: Function) -> EdgeFit:
    """The best fit to samples of a curve: a grid over b and c, then a descent from its best points."""
    middle, half = (x.max() + x.min()) / 2, (x.max() - x.min()) / 2 or 1.0
    offset, scale = y.mean(), y.std() or 1.0
    u, v, f = (x - middle) / half, (y - offset) / scale, _numeric(function)
    few = np.argsort(u)[np.linspace(0, len(u) - 1, _SEARCH_POINTS).astype(int)]
    starts = np.stack(np.meshgrid(np.r_[_SLOPES, -_SLOPES], _SHIFTS), -1).reshape(-1, 2)
    errors = (_regress(f(starts[:, :1] * u[few] + starts[:, 1:]), v[few])[2] ** 2).sum(1)

    def residual(slope_and_shift: np.ndarray) -> np.ndarray:
        return _regress(f(slope_and_shift[0] * u + slope_and_shift[1]), v)[2]

    descents = [least_squares(residual, start, max_nfev=40) for start in starts[np.argsort(errors)[:_STARTS]]]
    b, c = min(descents, key=lambda descent: descent.cost).x
    if function(_U) == sympy.exp(_U):  # there c only rescales a, and the two would drift apart
        c = 0.0
    a, d, left = _regress(f(b * u + c), v)
    numbers = (
        a[0] * scale,
        b / half,
        c - b * middle / half,
        d[0] * scale + offset,
        np.sqrt((left**2).mean()),
    )
    return EdgeFit(name, function, *map(float, numbers))


def chosen_library(library: Library | None) -> dict[str, Function]:
    if library is None:
        return dict(LIBRARY)
    if isinstance(library, str) or not library:
        raise KanmixError(f"library must list at least one function, not {library!r}.")
    if isinstance(library, Mapping):
        return dict(library)
    check_known("function", library, LIBRARY)
    return {name: LIBRARY[name] for name in library}


def fit_library(x: np.ndarray, y: np.ndarray, library: Mapping[str, Function]) -> list[EdgeFit]:
    return [fit_edge(x, y, name, function) for name, function in library.items()]


def simplest_fit(x: np.ndarray, y: np.ndarray, library: Mapping[str, Function]) -> EdgeFit:
    fits = fit_library(x, y, library)
    good_enough = max(ADVANTAGE * min(fit.error for fit in fits), 1e-5)
    close = [fit for fit in fits if fit.error <= good_enough]
    # A curve that nothing fits well is still no constant.
    return next((fit for fit in close if fit.name != "0" or fit.error <= 1e-5), close[0])
