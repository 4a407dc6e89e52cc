"""Finds mixed devices on a machine that has only a CPU.

Under the `pretend_device` fixture, a tensor that is sent to the device stays in the CPU's memory, so that every
value is real, but its storage is marked. Marked tensors report that device, pass the mark on, and raise as a
GPU's would when they meet an unmarked one or NumPy. Backward passes run unobserved.
"""

import mmengine.device.utils
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

#: PyTorch has no kernels for it here, so whatever slips past the mode fails too.
DEVICE = torch.device("mps", 0)

_ACROSS_DEVICES = {
    "copy_",
    "__set__",
    "_has_compatible_shallow_copy_type",
    "view_as",
    "reshape_as",
    "expand_as",
}
_INDEXING = {"__getitem__", "__setitem__"}


def is_marked(tensor):
    with torch._C.DisableTorchFunction():
        try:
            return getattr(tensor.untyped_storage(), "on_other_device", False)
        except RuntimeError:  # inside vmap, a tensor has no storage of its own
            return torch._C._functorch.is_functorch_wrapped_tensor(tensor) and is_marked(
                torch._C._functorch.get_unwrapped(tensor)
            )


def _mark(values):
    for tensor in filter(torch.is_tensor, tree_leaves(values)):
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        tensor.untyped_storage().on_other_device = True
    return values


def _names_it(device):
    return isinstance(device, str | torch.device) and str(device).partition(":")[0] == DEVICE.type


def _moved(tensor, *args, **kwargs):
    """Tensor.to."""
    target = next(
        (a for a in (*args, kwargs.get("device")) if isinstance(a, str | torch.device | Tensor)), None
    )
    there = (
        is_marked(tensor if target is None else target)
        if not isinstance(target, str | torch.device)
        else _names_it(target)
    )
    args = ["cpu" if _names_it(a) else a for a in args]
    result = tensor.to(*args, **{key: "cpu" if _names_it(a) else a for key, a in kwargs.items()})
    if result is tensor and there != is_marked(tensor):
        result = tensor.clone()
    return _mark(result) if there else result


class OtherDevice(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name == "to":
            return _moved(*args, **kwargs)
        if name.partition(".")[0] == "type_as":
            return _moved(*args)
        if name == "cpu":
            return _moved(args[0], "cpu")
        if name == "__deepcopy__":  # its memo holds other tensors
            return _mark(func(*args)) if is_marked(args[0]) else func(*args)
        if name == "_parse_to":
            return func(*args, **kwargs)
        if _names_it(kwargs.get("device")):
            result = func(*args, **{**kwargs, "device": "cpu"})
            return _mark(result.clone() if name == "as_tensor" and not is_marked(result) else result)
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        marks = [is_marked(tensor) for tensor in tensors]
        if not any(marks) or kwargs.get("device") is not None:
            return func(*args, **kwargs)
        if name == "__get__":
            facts = {"device": DEVICE, "is_cpu": False, "is_mps": True}
            if func.__self__.__name__ in facts:
                return facts[func.__self__.__name__]
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert a {DEVICE} tensor to NumPy")
        strangers = [t for t, mark in zip(tensors, marks, strict=True) if not mark and t.ndim]
        if name in _INDEXING and marks[0]:  # indices may stay on the CPU
            strangers = [t for t in strangers if t.is_floating_point()]
        elif name in _ACROSS_DEVICES or func in (torch.autograd.grad, Tensor.backward):
            result = func(*args, **kwargs)
            return _mark(result) if func is torch.autograd.grad else result
        if strangers:
            raise RuntimeError(
                f"{name} got tensors on {DEVICE} and one of {tuple(strangers[0].shape)} on the CPU"
            )
        if not torch.is_autocast_enabled(DEVICE.type):
            return _mark(func(*args, **kwargs))
        with torch.autocast("cpu", torch.get_autocast_dtype(DEVICE.type)):  # where the values really are
            return _mark(func(*args, **kwargs))


@pytest.fixture
def pretend_device(monkeypatch):
    """The device, which is also what the commands choose by default."""
    monkeypatch.setattr(mmengine.device.utils, "DEVICE", DEVICE.type)
    monkeypatch.setattr("kanmix.devices._default_device", lambda: DEVICE.type)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda device=None: None)
    with OtherDevice():
        yield DEVICE
