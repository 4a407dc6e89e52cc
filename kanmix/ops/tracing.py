"""Turns a basis's ordinary `forward` into a formula and a table, from which the kernels are written.

`forward` runs at every call, on a symbol in place of its input. What does not involve the input is computed
by PyTorch as ever, with its gradient, and makes up the table. The steps that involve it are only noted, and
select the kernel. So a kernel never lags behind a changed attribute, and a `forward` with a step that is not
known here simply has no formula.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .dispatch import are_as_built, are_cpu_parameters, are_ordinary, is_exporting
from .formula import ELEMENTWISE, FORMULAS, Step, formula_for
from .spellings import OPERATORS, STEP_NAMES, NoFormula, as_step, result_dtype

#: Numbers that are written into a kernel. Any other goes into the table, so that one which changes during
#: training does not need a new kernel each time.
_LARGEST_CONSTANT, _CONSTANT_STEP = 64, 0.5

Recorded = tuple[tuple[Step, ...], list[Tensor]]


class _Recording:
    def __init__(self, device: torch.device) -> None:
        self.device, self.records_gradients = device, torch.is_grad_enabled()
        self.steps: list[Step] = []
        self.tensors: list[Tensor] = []

    def add(self, spelling: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> _Symbol:
        # Gradients are off in a custom autograd.Function too, whose own backward pass must be used.
        if self.records_gradients != torch.is_grad_enabled():
            raise NoFormula
        name, arguments = as_step(spelling, arguments, options)
        dtype = result_dtype(name, arguments)
        if name == "div" and torch.is_tensor(arguments[1]):  # once for each input, not for each value
            name, arguments = "mul", (arguments[0], arguments[1].to(_dtype_with(arguments[1])).reciprocal())
        note = self.operand if name in ELEMENTWISE else self.argument
        self.steps.append((name, tuple(map(note, arguments))))
        return _Symbol(self, dtype)

    def argument(self, value: Any) -> Any:
        if isinstance(value, _Symbol) and value._recording is self:
            return ("step", value._used[0])
        if isinstance(value, (list, tuple)):
            return ("sequence", *[self.argument(part) for part in value])
        if isinstance(value, slice):
            return ("slice", *[self.argument(part) for part in (value.start, value.stop, value.step)])
        if value is None or value is Ellipsis or isinstance(value, int):
            return value
        raise NoFormula

    def operand(self, value: Any) -> Any:
        if type(value) is _Symbol:  # first, as the commonest
            return self.argument(value)
        if isinstance(value, (int, float)):
            if abs(value) <= _LARGEST_CONSTANT and value % _CONSTANT_STEP == 0:
                return float(value)
            self.tensors.append(torch.full((), value, dtype=torch.float32, device=self.device))
        elif isinstance(value, Tensor) and _dtype_with(value) == torch.float32:
            self.tensors.append(value.to(self.device, torch.float32, copy=True))  # it may yet change in place
        else:
            return self.argument(value)
        return ("tensor", len(self.tensors) - 1)


def _dtype_with(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


class _Symbol:
    """Stands for a tensor that depends on the input."""

    __iter__ = None  # or Python would index it without end

    def __init__(self, recording: _Recording, dtype: torch.dtype = torch.float32) -> None:
        self._recording, self.device, self.dtype = recording, recording.device, dtype
        self._used = len(recording.steps), len(recording.tensors)  # so far

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> _Symbol:
        kwargs = kwargs or {}
        spelling = "torch.where" if function is torch.where else function.__name__
        for value in (*args, *kwargs.values()):
            for part in value if isinstance(value, (list, tuple)) else (value,):
                if isinstance(part, _Symbol):
                    return part._recording.add(spelling, args, kwargs)
        raise NoFormula

    def __getattr__(self, name: str) -> Callable[..., _Symbol]:
        if name not in STEP_NAMES:
            raise AttributeError(name)
        return lambda *arguments, **options: self._recording.add(name, (self, *arguments), options)

    def to(self, dtype: Any) -> _Symbol:
        if (dtype if isinstance(dtype, torch.dtype) else dtype.dtype) != torch.float32:
            raise NoFormula
        return self.float()

    type_as = to

    def __pos__(self) -> _Symbol:
        return self

    def _refuse(self, *_: Any) -> Any:
        raise NoFormula

    __bool__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __iand__ = __ior__ = _refuse


def _operator(name: str) -> Callable[..., _Symbol]:
    return lambda *operands: operands[0]._recording.add(name, operands, {})


for _name in OPERATORS:
    setattr(_Symbol, _name, _operator(_name))


def _record(basis: nn.Module, device: torch.device) -> Recorded | None:
    recording = _Recording(device)
    try:
        steps, tensors = basis(_Symbol(recording))._used
    except Exception:  # whatever a symbol cannot do; a true fault comes up again when the tensor is given
        return None
    recorded = tuple(recording.steps[:steps]), recording.tensors[:tensors]
    if torch.compiler.is_dynamo_compiling():
        return recorded
    still_held = weakref.ref(recording)
    del recording
    return None if still_held() else recorded  # a basis that keeps its values must get real ones


def trace(basis: nn.Module, features: int, device: torch.device) -> tuple[str, Tensor] | None:
    """The key in `FORMULAS` of what `basis` computes for one value, and its (features, columns) table.

    The table is float32, and carries the gradient to the basis's parameters. None if there is no formula.
    """
    # torch.compile follows the built-in bases on a symbol, but not all that Python allows. It fuses the rest itself.
    if torch.compiler.is_dynamo_compiling() and not type(basis).__module__.startswith("kanmix."):
        return None
    if torch.compiler.is_compiling() or (settings := _settings(basis, features, device)) is None:
        return _trace(basis, features, device)
    known = _last_traces.get(basis)
    if known is None or known[0] != settings:
        known = _last_traces[basis] = settings, _trace(basis, features, device)
    return known[1]


def terms_for_export(basis: nn.Module, x: Tensor, axis: int) -> Tensor | None:
    """Under export, the basis's functions of x as (num_bases, *x.shape). `axis` of `x` counts the features.

    A runtime takes many times as long to broadcast along the short last axis that `forward` gives them.
    """
    if not is_exporting() or not are_as_built(*[(part, type(part)) for part in basis.modules()]):
        return None
    traced = trace(basis, x.shape[axis], x.device) if x.dtype == torch.float32 else None
    return FORMULAS[traced[0]].stack_of_terms(x, traced[1], axis) if traced else None


_last_traces: weakref.WeakKeyDictionary[nn.Module, Any] = weakref.WeakKeyDictionary()


def _settings(basis: nn.Module, features: int, device: torch.device) -> list[Any] | None:
    """All that a trace depends on, if the basis is built in and has nothing to learn. It then need not run again.

    Buffers count by their values, which a GPU could not give without a wait.
    """
    buffers: Any = basis._buffers.values()
    if basis._parameters or basis._modules or not type(basis).__module__.startswith("kanmix."):
        return None
    if device.type != "cpu" or not are_ordinary(*buffers) or not are_cpu_parameters(*buffers):
        return None
    attributes = [value for name, value in vars(basis).items() if name[0] != "_"]
    if any(type(value) not in (bool, int, float, str) for value in attributes) or any(
        buffer.requires_grad for buffer in buffers
    ):
        return None
    modes = torch.is_inference_mode_enabled(), type(basis).forward, features
    return [*modes, *attributes, *[buffer.numpy().tobytes() for buffer in buffers]]


def _trace(basis: nn.Module, features: int, device: torch.device) -> tuple[str, Tensor] | None:
    recorded = _record(basis, device)
    if recorded is None:
        return None
    steps, tensors = recorded
    found = formula_for(steps, tuple([(tuple(t.shape), t.requires_grad) for t in tensors]), features)
    if found is None:
        return None
    key, heights = found
    parts = [
        tensor.reshape(features, -1) if height == features else tensor.reshape(1, -1).expand(features, -1)
        for tensor, height in zip(tensors, heights, strict=True)
    ]
    return key, torch.cat(parts, 1) if parts else torch.zeros(features, 0, dtype=torch.float32, device=device)
