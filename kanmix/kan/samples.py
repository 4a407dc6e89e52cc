"""The points at which a layer's curves are looked at: its real inputs, or a sweep of its range."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import KanmixError, check_int
from ..modes import evaluating
from ..ops.plain import at_least_float32
from .layer import CurveLayer, kan_layers

#: One batch for the model, or several, such as a DataLoader's. Of an (input, target) pair the input is taken.
Inputs = Tensor | Mapping[str, Any] | Iterable[Any]

MAX_ROWS = 4096


def sweep(ends: Tensor, count: int) -> Tensor:
    """(count, in_features): evenly spaced points between each input's two `ends`, both included."""
    steps = torch.linspace(0, 1, count, dtype=ends.dtype, device=ends.device)
    return torch.lerp(ends[:, 0], ends[:, 1], steps[:, None])


def _batches(inputs: Inputs) -> Iterable[Any]:
    if isinstance(inputs, Tensor | Mapping):
        return [inputs]
    if hasattr(inputs, "__array__"):
        return [torch.as_tensor(inputs)]
    if not isinstance(inputs, Iterable):
        raise KanmixError(f"inputs must be a tensor or an iterable of batches, not {inputs!r}.")
    return inputs


def _run(model: nn.Module, batch: Any, like: Tensor) -> None:
    if isinstance(batch, list | tuple) and batch:
        batch = batch[0]
    if isinstance(batch, Tensor):
        model(batch.to(like) if batch.is_floating_point() else batch.to(like.device))
    elif not isinstance(batch, Mapping):
        raise KanmixError(f"A batch must be a tensor, an (input, target) pair or a dict, not {batch!r}.")
    elif hasattr(model, "data_preprocessor"):  # an OpenMMLab model, with a batch of its dataloader
        model(**model.data_preprocessor(dict(batch), False), mode="tensor")  # type: ignore[operator]
    else:
        model(**batch)


@torch.no_grad()
def record_inputs(model: nn.Module, inputs: Inputs, max_rows: int = MAX_ROWS) -> dict[str, Tensor]:
    """What each KAN layer gets when `model` runs on `inputs`, by name and in the order of the calls.

    Each is (rows, in_features): all rows, or a uniform and repeatable sample of `max_rows`. A layer
    that never runs is left out.

    Examples:
        >>> kanmix.record_inputs(kanmix.KAN([2, 3, 1]), torch.randn(10, 2))["layers.1"].shape
        torch.Size([10, 3])
    """
    check_int("max_rows", max_rows)
    layers = kan_layers(model)
    generator = torch.Generator().manual_seed(0)
    rows: dict[str, Tensor] = {}
    lots: dict[str, Tensor] = {}

    def keep(name: str, layer: CurveLayer, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        new = layer.input_rows(arguments[0])
        if not new.isfinite().all():
            raise KanmixError(f"The KAN layer {name!r} gets NaN or infinite values from these inputs.")
        if len(new):
            drawn = torch.rand(len(new), generator=generator, device="cpu")
            drawn = torch.cat([lots.get(name, drawn[:0]), drawn])
            winners = drawn.topk(min(max_rows, len(drawn))).indices.sort().values
            rows[name] = torch.cat([rows.get(name, new[:0]), new])[winners]
            lots[name] = drawn[winners]

    with evaluating(model) as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_hook(partial(keep, name)))
        for batch in _batches(inputs):
            _run(model, batch, next(iter(layers.values())).coefficients())
    if not rows:
        raise KanmixError("inputs holds no sample that reaches a KAN layer.")
    return {name: at_least_float32(value) for name, value in rows.items()}
