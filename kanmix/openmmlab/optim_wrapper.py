"""Stepping the optimizer: in mixed precision on any device, in few calls, and so that a run resumes exactly."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from ..devices import mixed_dtype
from ..errors import KanmixError, unknown
from .muon import MuonAdamW

_DTYPES = {name: getattr(torch, name) for name in ("bfloat16", "float16", "float32")}
_PENDING = "pending_gradients"


@OPTIM_WRAPPERS.register_module()
class KanmixOptimWrapper(OptimWrapper):
    """What KanmixRunner builds in place of OptimWrapper and AmpOptimWrapper, whose arguments it takes.

    Args:
        dtype: of the forward pass. None is mixed precision in the device's best type.
        loss_scale: 'dynamic', a fixed number, or the arguments of a GradScaler. Only float16 needs one.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        dtype: str | torch.dtype | None = "float32",
        loss_scale: str | float | dict[str, Any] = "dynamic",
        **kwargs: Any,
    ) -> None:
        super().__init__(optimizer, **kwargs)
        self.device = self._parameters()[0].device
        if isinstance(dtype, str) and dtype not in _DTYPES:
            raise unknown("dtype", dtype, _DTYPES)
        self.dtype = _DTYPES[dtype] if isinstance(dtype, str) else dtype or mixed_dtype(self.device)
        if isinstance(loss_scale, str) and loss_scale != "dynamic":
            raise KanmixError(f"loss_scale must be 'dynamic', a number or a dict, not {loss_scale!r}.")
        self.fixed_scale = float(loss_scale) if isinstance(loss_scale, int | float) else None
        scaling = loss_scale if isinstance(loss_scale, dict) else dict(init_scale=self.fixed_scale or 2.0**16)
        self.loss_scaler = torch.amp.GradScaler(
            self.device.type, **{"enabled": self.dtype == torch.float16, **scaling}
        )
        is_free = all(optimizer.defaults.get(key) is None for key in ("fused", "foreach"))
        if type(optimizer) in (Adam, AdamW, MuonAdamW) and is_free and self.device.type in ("cpu", "cuda"):
            for group in optimizer.param_groups:
                group["fused"] = all(p.is_floating_point() for p in group["params"])

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        precision = torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)
        with super().optim_context(model), precision:
            yield

    def backward(self, loss: Tensor, **kwargs: Any) -> None:
        super().backward(self.loss_scaler.scale(loss), **kwargs)

    def step(self, **kwargs: Any) -> None:
        with _groups_merged(self.optimizer):
            if self.clip_grad_kwargs:
                self.loss_scaler.unscale_(self.optimizer)
                self._clip_grad()
            self.loss_scaler.step(self.optimizer, **kwargs)
        self.loss_scaler.update(self.fixed_scale)

    def pool_pending_gradients(self) -> None:
        """Between two steps of accumulation each process holds gradients of its own. Their mean serves all."""
        for parameter in self._parameters():
            if parameter.grad is not None:
                all_reduce(parameter.grad, "mean")

    def state_dict(self) -> dict[str, Any]:
        pending = {index: p.grad for index, p in enumerate(self._parameters()) if p.grad is not None}
        scaler = {"loss_scaler": self.loss_scaler.state_dict()} if self.loss_scaler.is_enabled() else {}
        return {**super().state_dict(), **scaler, _PENDING: pending}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state, parameters = dict(state_dict), self._parameters()
        if scaler := state.pop("loss_scaler", None):
            self.loss_scaler.load_state_dict(scaler)
        for index, gradient in state.pop(_PENDING, {}).items():
            parameters[index].grad = torch.empty_like(parameters[index]).copy_(gradient)
        for saved, group in zip(state["param_groups"], self.optimizer.param_groups, strict=False):
            saved.update(
                {key: group[key] for key in ("fused", "foreach") if key in group}
            )  # this machine's choice
        super().load_state_dict(state)
        for (
            parameter,
            moments,
        ) in self.optimizer.state.items():  # a fused step pairs values by their place in memory
            for name, value in moments.items():
                if (
                    torch.is_tensor(value)
                    and value.shape == parameter.shape
                    and value.stride() != parameter.stride()
                ):
                    moments[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)


@contextmanager
def _groups_merged(optimizer: Optimizer) -> Iterator[None]:
    """`paramwise_cfg` makes a group of each parameter, and each group costs its own calls and launches."""
    groups = optimizer.param_groups
    merged: dict[tuple[Any, ...], dict[str, Any]] = {}
    if type(optimizer) in (Adam, AdamW, MuonAdamW, SGD):  # others may treat a group as a whole
        for group in groups:
            settings = tuple(
                tuple(v) if isinstance(v, list) else v for v in map(group.get, optimizer.defaults)
            )
            merged.setdefault(settings, {**group, "params": []})["params"] += group["params"]
    optimizer.param_groups = list(merged.values()) or groups
    try:
        yield
    finally:
        optimizer.param_groups = groups
