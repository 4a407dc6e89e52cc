"""Moving a model's curves to another basis, by least squares."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from ..bases import BSpline, Fourier, MirroredHinge
from ..bases.base import LearnedBumps, check_positive
from ..errors import KanmixError, check_int
from ..ops.plain import at_least_float32
from ..registry import BASES, PartConfig, as_config
from .editing import followed_by
from .form import encode_form
from .layer import CurveLayer, kan_layers
from .samples import Inputs, record_inputs, sweep

#: Beside real inputs, a sweep of the range weighs this little. It settles what they leave open.
SWEEP_WEIGHT = 1e-4
#: Bumps and waves can fit the range with huge terms that cancel only there. This much weight on the
#: curves outside the range prevents that.
OUTSIDE_WEIGHT = 4e-6
#: Without inputs, the curves are compared out to 2 to the power of this many times the range.
DOUBLINGS = 10
#: An updated range is wider than the inputs by this share of their span, at each end.
RANGE_MARGIN = 0.02
#: Bumps that start afresh are also tried at these multiples of their width: wide ones suit smooth curves.
BUMP_WIDTHS = (1.5, 2.0, 3.0, 6.0, 12.0, 24.0)


class Refit(NamedTuple):
    config: dict[str, Any]
    basis: nn.Module
    weight: Tensor
    error: float


def refine(
    model: nn.Module,
    num_bases: int | None = None,
    basis: PartConfig | None = None,
    *,
    inputs: Inputs | None = None,
    update_grid: bool = False,
    tolerance: float | None = 0.01,
    optimizer: Optimizer | None = None,
) -> float:
    """Move every KAN layer in `model` to more bases or to another family, in place, keeping its curves.

    Returns the error of the worst layer: the RMS change of its curves, as a share of their RMS.
    Above `tolerance` it raises and nothing changes; None accepts any error.

    Args:
        basis: what differs from each layer's basis config. Another type keeps only the count and range.
        inputs: data for the model. The fit and its error are then taken where the layers' real inputs
            fall. Without it they could fall anywhere, so the error is that of the worst stretch, in or
            outside each basis's range.
        update_grid: also move each range to those real inputs.
        optimizer: one to keep in step with the new parameters.

    Examples:
        >>> net = kanmix.KAN([2, 3, 1], dict(type="BSpline", num_bases=8))
        >>> kanmix.refine(net, 13) < 1e-5  # each interval is halved
        True
    """
    if update_grid and inputs is None:
        raise KanmixError("A grid update needs inputs, to see what each layer gets.")
    samples = {} if inputs is None else record_inputs(model, inputs)
    with followed_by(optimizer, kan_layers(model).values()):
        return refit_layers(model, samples, num_bases, basis, update_grid, tolerance)


def update_grid(
    model: nn.Module, inputs: Inputs, *, tolerance: float | None = 0.01, optimizer: Optimizer | None = None
) -> float:
    """Fit the range of every basis to what its layer really gets, keeping the curves there. See `refine`.

    Examples:
        >>> layer = kanmix.KANLinear(1, 1, "BSpline")
        >>> error = kanmix.update_grid(layer, torch.linspace(0, 1, 50)[:, None])
        >>> layer.input_range()
        tensor([[-0.0200,  1.0200]])
    """
    return refine(model, inputs=inputs, update_grid=True, tolerance=tolerance, optimizer=optimizer)


@torch.no_grad()
def refit_layers(
    model: nn.Module,
    samples: Mapping[str, Tensor],
    num_bases: int | None = None,
    basis: PartConfig | None = None,
    update_grid: bool = False,
    tolerance: float | None = 0.01,
) -> float:
    """`refine`, with the layers' inputs already recorded."""
    changes = _requested_changes(num_bases, basis, update_grid)
    if tolerance is not None:
        check_positive("tolerance", tolerance, zero=True)
    layers = kan_layers(model)
    refits = {}
    for name, layer in layers.items():
        if not all(parameter.isfinite().all() for parameter in layer.parameters()):
            raise KanmixError(f"The KAN layer {name!r} holds NaN or infinite weights.")
        refits[name] = _refit(layer, changes, samples.get(name), update_grid and name in samples)
    worst = max(refits, key=lambda name: refits[name].error)
    error = refits[worst].error
    if tolerance is not None and not error <= tolerance:
        advice = (
            "Ask for more bases" if worst in samples else "Pass inputs, so that only where they fall counts"
        )
        raise KanmixError(
            f"The new basis would change the curves of {worst or 'the layer'} by {error:.3g} of their size, "
            f"which is over the tolerance of {tolerance:g}, so nothing was changed. "
            f"{advice}, or pass a larger tolerance."
        )
    for name, refit in refits.items():
        layer = layers[name]
        layer.rebuild(refit.config, refit.basis, {layer.WEIGHT: layer.weight_with(refit.weight)})
    return error


def _requested_changes(num_bases: int | None, basis: PartConfig | None, update_grid: bool) -> dict[str, Any]:
    changes = {} if basis is None else as_config(basis)
    if num_bases is not None:
        count = check_int("num_bases", num_bases)
        if changes.setdefault("num_bases", count) != count:
            raise KanmixError(f"num_bases is {count}, but the basis config says {changes['num_bases']}.")
    if not (changes or update_grid):
        raise KanmixError("Give num_bases, a basis or update_grid=True to refine to.")
    if update_grid and "grid_range" in changes:
        raise KanmixError("A grid update sets the ranges, so leave grid_range out of the basis config.")
    return changes


def _new_config(layer: CurveLayer, changes: Mapping[str, Any], moves_range: bool) -> dict[str, Any]:
    old = layer.basis
    kind = changes.get("type", layer.basis_config["type"])
    if BASES.module_dict.get(kind, kind) is not type(old):
        return {"num_bases": layer.coefficients().shape[1], **changes}
    config = dict(layer.basis_config)
    if isinstance(old, BSpline):
        # With the outer knots left where they are, the curves are kept outside the range too.
        config["outer_interval"] = None if moves_range else old.outer_interval
    return {**config, **changes}


def _range_of(samples: Tensor, old_ends: Tensor, dtype: torch.dtype) -> Tensor:
    low, high = samples.amin(0), samples.amax(0)
    middle, span, old_span = (low + high) / 2, high - low, old_ends[:, 1] - old_ends[:, 0]
    # A constant input tells nothing of a width, and neither does one that varies only by rounding.
    rounding = max(16 * torch.finfo(dtype).eps, 1e-4) * middle.abs()
    is_constant = span <= torch.maximum(rounding, 1e-6 * old_span)
    half = torch.where(is_constant, torch.maximum(old_span, rounding), span * (1 + 2 * RANGE_MARGIN)) / 2
    return torch.stack([middle - half, middle + half], 1)


def _refit(layer: CurveLayer, changes: Mapping[str, Any], samples: Tensor | None, update_grid: bool) -> Refit:
    moves_range = update_grid or "grid_range" in changes
    config = _new_config(layer, changes, moves_range)
    basis: Any = layer.new_basis(config, layer.in_features)
    encode_form(config)  # what a checkpoint cannot record must fail before any layer changes
    ends = layer.input_range()
    if samples is not None:
        samples = samples.to(ends)
        if update_grid:
            if not hasattr(basis, "set_range"):
                raise KanmixError(f"{type(basis).__name__} has no set_range, so its grid cannot be updated.")
            seen = samples
            if isinstance(basis, MirroredHinge) and not basis.constant:
                # Its curves are zero in the middle of the range, so that must stay where it is.
                seen = torch.cat([samples, ends.sum(1) - samples])
            ends = _range_of(seen, ends, layer.coefficients().dtype)
    if hasattr(basis, "set_range") and "grid_range" not in changes:
        basis.set_range(ends)
    starts_afresh = type(basis) is not type(layer.basis) or (moves_range and isinstance(basis, LearnedBumps))
    if hasattr(basis, "inherit") and not starts_afresh:
        basis.inherit(layer.basis)
    best = Refit(config, basis, *_project(layer, basis, ends, samples))
    for factor in BUMP_WIDTHS if isinstance(basis, LearnedBumps) else ():
        if best.error < 1e-3:
            break
        wider = copy.deepcopy(basis)
        wider.log_sigma += torch.tensor(factor).log().item()
        refit = Refit(config, wider, *_project(layer, wider, ends, samples))
        if refit.error < best.error / 2:
            best = refit
    if samples is not None:
        return best
    inside = _sweep_points(layer, basis, ends)
    return best._replace(error=_change(layer, best.basis, best.weight, inside, *_outside(ends)))


def _outside(ends: Tensor) -> list[Tensor]:
    """Sweeps to each side of the range, each twice as long as the one before."""
    middle = ends.mean(1)
    return [
        middle + (end - middle) * 2**doubling * sweep(ends.new_tensor([[1, 2]]), 32)
        for end in ends.unbind(1)
        for doubling in range(DOUBLINGS)
    ]


def _sweep_points(layer: CurveLayer, basis: nn.Module, ends: Tensor) -> Tensor:
    count = max(getattr(basis, "num_bases", 0), layer.coefficients().shape[1])
    points = sweep(ends, 16 * max(count, 16))
    if isinstance(basis, BSpline) and basis.knot_logits is not None:  # reach its narrow intervals too
        knots = basis.knots()[None, :, basis.degree : -basis.degree]
        crowded = F.interpolate(knots, len(points), mode="linear", align_corners=True)[0].t()
        return torch.cat([points, crowded])
    return points


def _has_same_outer_knots(new: nn.Module, old: nn.Module) -> bool:
    are_splines = isinstance(new, BSpline) and isinstance(old, BSpline)
    return are_splines and torch.equal(*(basis.knots()[:, [0, -1]] for basis in (new, old)))  # type: ignore[operator]


def _project(
    layer: CurveLayer, basis: nn.Module, ends: Tensor, samples: Tensor | None
) -> tuple[Tensor, float]:
    """The spline weights on `basis` that come closest to the layer's curves, and their error."""
    grid = _sweep_points(layer, basis, ends)
    parts = [(grid, 1.0)] if samples is None else [(samples, 1.0), (grid, SWEEP_WEIGHT)]
    if isinstance(basis, LearnedBumps | Fourier):
        parts.append((2 * grid - ends.mean(1), OUTSIDE_WEIGHT))
    elif _has_same_outer_knots(basis, layer.basis):  # the range alone barely settles the outermost splines
        parts.append((2 * grid - ends.mean(1), parts[-1][1] / 100))
    points = torch.cat([rows for rows, _ in parts])
    row_weights = torch.cat(
        [torch.full((len(rows), 1), share / len(rows), device="cpu") for rows, share in parts]
    ).sqrt()

    old, new = (module(points).cpu().double().transpose(0, 1) for module in (layer.basis, basis))
    weight = layer.coefficients().cpu().double()
    added = new.shape[2] - old.shape[2]
    if added >= 0 and torch.equal(new[..., : old.shape[2]], old):
        weight = F.pad(weight, [0, 0, 0, added])
    else:
        # Directions that the layer's own precision cannot tell apart would only inflate the weights.
        cutoff = max(torch.finfo(layer.coefficients().dtype).eps ** 0.75, 1e-8)
        fit = torch.linalg.lstsq(new * row_weights, old * row_weights, rcond=cutoff, driver="gelsd")
        weight = fit.solution @ weight
    weight = weight.to(layer.coefficients())
    return weight, _change(layer, basis, weight, grid if samples is None else samples)


def _change(layer: CurveLayer, basis: nn.Module, weight: Tensor, *stretches: Tensor) -> float:
    """How far the curves move on the worst stretch of points, as the refitted layer itself computes them.

    That is a share of their size there or, where they fade, of their size on the first stretch.
    """
    refitted = copy.deepcopy(layer)
    refitted.basis = basis
    setattr(refitted, layer.WEIGHT, nn.Parameter(layer.weight_with(weight)))
    squares = torch.zeros(len(stretches), 2, dtype=torch.float64, device="cpu")
    for total, points in zip(squares, stretches, strict=True):
        for rows in at_least_float32(points).split(layer.rows_per_chunk()):
            before = layer.edge_values(rows)
            parts = torch.stack([refitted.edge_values(rows) - before, before])
            total += parts.square().sum((1, 2, 3)).cpu() / len(points)
    changes, sizes = squares.unbind(1)
    return (changes / sizes.clamp_min(sizes[0]).clamp_min(1e-30)).nan_to_num(math.inf).max().sqrt().item()
