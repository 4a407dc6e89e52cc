"""Keeping an optimizer in step with layers that are edited."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch.optim import LBFGS, Optimizer

from .layer import CurveLayer


@contextmanager
def followed_by(optimizer: Optimizer | None, layers: Iterable[CurveLayer]) -> Iterator[None]:
    """Afterwards `optimizer` holds the parameters that `layers` then have.

    One that was overwritten starts with no momentum, and a new one joins its layer's coefficients.
    """
    # Holding the old data keeps its address from being used again.
    before = {layer: {p: p.data for p in layer.parameters()} for layer in layers}
    yield
    if optimizer is None:
        return
    for layer, old in before.items():
        new = dict.fromkeys(layer.parameters())
        for parameter, data in old.items():
            if parameter not in new or parameter.data_ptr() != data.data_ptr():
                optimizer.state.pop(parameter, None)
        for group in optimizer.param_groups:
            group["params"][:] = [p for p in group["params"] if p in new or p not in old]
            if any(p is getattr(layer, layer.WEIGHT) for p in group["params"]):
                group["params"].extend(p for p in new if p not in old)
    if isinstance(optimizer, LBFGS):  # its history and its size span all parameters at once
        optimizer.state.clear()
        optimizer._numel_cache = None
