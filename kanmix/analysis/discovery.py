"""From samples to a formula."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..bases.base import check_positive
from ..errors import KanmixError, check_int
from ..kan import KAN, fit_samples, refine
from ..kan.fitting import as_samples
from .edge_fit import ADVANTAGE, Library, chosen_library
from .symbolic import SymbolicKAN, Units

#: A line is tried for an edge from which it strays by under this share of the edge's spread.
_NEARLY_STRAIGHT = 0.25
_ROUNDING_ERROR = 1e-9


def _train(widths: Sequence[int], x: Tensor, y: Tensor) -> tuple[KAN, float]:
    net = KAN(widths, dict(num_bases=6)).double()
    for intervals in (3, 3, 6, 12):
        refine(net, intervals + 3, inputs=x, update_grid=True, tolerance=None)
        error = fit_samples(net, x, y, steps=15)
    return net, error


def _straighten(symbolic: SymbolicKAN, x: Tensor, y: Tensor, error: float) -> float:
    """Make lines of the edges whose bends the samples do not need, and return the RMSE then.

    On correlated inputs, a bend in one edge can cancel that of another. So all are tried at once, then each alone.
    """
    if "x" not in symbolic.library:
        return error
    bent = [edge for edge, fit in symbolic.edges.items() if fit.name not in ("0", "x")]
    slight = [edge for edge in bent if symbolic.fit(edge, "x").error < _NEARLY_STRAIGHT]
    groups = [[edge] for edge in slight]
    for group in [slight, *groups] if len(slight) > 1 else groups:
        before = dict(symbolic.edges)
        if all(before[edge].name == "x" for edge in group):
            continue
        symbolic.edges.update({edge: symbolic.fit(edge, "x") for edge in group})
        if (simpler := symbolic.polish(x, y)) <= max(ADVANTAGE * error, _ROUNDING_ERROR):
            error = simpler
        else:
            symbolic.edges = before
    return error


def discover_formula(
    x: Tensor,
    y: Tensor,
    hidden: Sequence[Sequence[int]] = ((), (1,), (2,)),
    *,
    library: Library | None = None,
    attempts: int = 4,
    tolerance: float = 1e-4,
) -> SymbolicKAN:
    """Find a formula for samples: train KANs with these hidden widths, read their edges, and polish.

    It returns the first whose RMSE is under `tolerance` times the spread of `y`. If none is, the
    error names the best that was reached; for noisy samples, raise `tolerance` to the noise.
    The units of `x` and `y` make no difference.

    Examples:
        >>> x = torch.linspace(-1, 1, 40, dtype=torch.float64)
        >>> kanmix.analysis.discover_formula(x, 3 * x**2, [[]], library=["x", "x^2"]).formula(["x"])
        3*x**2
    """
    x, y = as_samples(x, y, torch.zeros(0, dtype=torch.float64))
    allowed = check_positive("tolerance", tolerance)
    # The search sees each input from −1 to 1, and each output with a mean of 0 and a spread of 1.
    x_units = Units((x.amax(0) + x.amin(0)) / 2, (x.amax(0) - x.amin(0)) / 2)
    y_units = Units(y.mean(0), y.std(0, correction=0))
    x, y = x_units.standardised(x), y_units.standardised(y)
    chosen_library(library)
    best = float("inf")
    if not hidden or not all(isinstance(widths, list | tuple) for widths in hidden):
        raise KanmixError(
            f"hidden must list the hidden widths of each KAN to try, as in [[1], [2]], not {hidden!r}."
        )
    for widths in hidden:
        # Without a hidden layer the problem is convex, so one attempt settles it.
        for seed in range(check_int("attempts", attempts) if widths else 1):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                net, error = _train([x.shape[1], *widths, y.shape[1]], x, y)
            if error < max(0.05, allowed):
                symbolic = SymbolicKAN(net, x, library)
                error = _straighten(symbolic, x, y, symbolic.polish(x, y))
                if error <= allowed:
                    symbolic.change_units(x_units, y_units)
                    return symbolic
            best = min(best, error)
    raise KanmixError(
        f"No formula came within the tolerance of {tolerance:g}; the best fit was off by {best:.2g} "
        "of the spread of y. Allow for noise with a larger tolerance, or try other hidden widths."
    )
