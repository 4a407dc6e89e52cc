"""Work-arounds for faults of the older PyTorch releases that kanmix allows."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

_OVERRIDES = torch.library.Library("aten", "IMPL")


def guard_group_norm() -> None:
    """On a CPU, its backward pass crashes on a channels-last map that needs no gradient, as after a frozen stage."""
    original = torch.library.get_kernel("aten::native_group_norm_backward", "CPU")

    def with_input_gradient(keys: Any, *arguments: Any) -> Any:
        *tensors, wanted = arguments
        return original.call_boxed(keys, *tensors, [True, *wanted[1:]])

    _override("native_group_norm_backward", "CPU", with_input_gradient)


def guard_average_pool() -> None:
    """On CUDA, with padding, the gradient of a channels-last map is wrong: it lands on the wrong positions."""
    original = torch.library.get_kernel("aten::avg_pool2d_backward", "CUDA")

    def on_contiguous_maps(
        keys: Any, grad: Tensor, x: Tensor, window: Any, stride: Any, padding: Any, *rest: Any
    ) -> Any:
        if not any(padding):
            return original.call_boxed(keys, grad, x, window, stride, padding, *rest)
        d_x = original.call_boxed(keys, grad, x.new_empty(x.shape), window, stride, padding, *rest)
        return d_x.contiguous(memory_format=suggest_memory_format(x))

    _override("avg_pool2d_backward", "CUDA", on_contiguous_maps)


def _override(name: str, backend: str, kernel: Callable[..., Any]) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        _OVERRIDES.impl(name, kernel, backend, with_keyset=True)


if torch.__version__ < "2.14":
    guard_group_norm()
    if torch.backends.cuda.is_built():
        guard_average_pool()
