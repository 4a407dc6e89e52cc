"""What an op asks before it stands in for modules, or hands tensors to a kernel.

PyTorch has no public way to ask most of it, so its private names are gathered here.
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .triton import triton_obstacle

Launch = Callable[..., list[Tensor]]

KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_CPU_MAP_DTYPES = (torch.float32, torch.bfloat16)
_ORDINARY = (Tensor, nn.Parameter)
#: How far `triton/maps.py` may divide one image.
MOST_GPU_PROGRAMS, MOST_CHANNELS_FOR_A_PROGRAM = 512, 64
#: On a smaller map, a GPU does PyTorch's operations in less time than Python takes to launch ours.
LEAST_GPU_VALUES = 1 << 22


def is_exporting() -> bool:
    """`torch.compiler.is_exporting`, which in PyTorch 2.11 is true under torch.compile too."""
    return torch.compiler._is_exporting_flag


def needs_plain_operations() -> bool:
    """Export, tracing, torch.func and forward-mode derivatives cannot see into a kernel or a recomputation."""
    if torch.compiler.is_compiling():
        return is_exporting() or torch._C._are_functorch_transforms_active()
    return (
        torch.jit.is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )


def may_fuse(*modules: tuple[nn.Module, type[nn.Module]]) -> bool:
    """Whether an op may stand in for these modules, here and now."""
    return are_as_built(*modules) and not needs_plain_operations()


def are_as_built(*modules: tuple[nn.Module, type[nn.Module]]) -> bool:
    """Whether each module is just of its class, and has no hook to call."""
    for module, kind in modules:
        if type(module) is not kind or "forward" in module.__dict__:
            return False
        if (
            module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
        ):
            return False
    shared = nn.modules.module
    forward_hooks = shared._global_forward_hooks or shared._global_forward_pre_hooks
    backward_hooks = shared._global_backward_hooks or shared._global_backward_pre_hooks
    return not (forward_hooks or backward_hooks)


def is_same_size_convolution(
    conv: nn.Conv2d, shape: tuple[int, ...], groups: int = 1, dilation: int = 1
) -> bool:
    """Whether `conv` has a weight of this shape, and keeps the size of a map by padding it with zeros."""
    return (
        conv.weight.shape == shape
        and shape[2] % 2 == shape[3] % 2 == 1
        and conv.padding == (shape[2] // 2 * dilation, shape[3] // 2 * dilation)
        and (conv.stride, conv.dilation) == ((1, 1), (dilation, dilation))
        and (conv.groups, conv.padding_mode) == (groups, "zeros")
    )


def are_ordinary(*tensors: Tensor) -> bool:
    """Whether a kernel may read these tensors' memory.

    A subclass or a fake tensor may hold no values, nor does a batch of gradients, as `jacobian` sends. A counter
    or a tracer that watches PyTorch's operations would miss the kernel.
    """
    if torch.compiler.is_dynamo_compiling():  # its tensors will be real when an `opaque` function gets them
        return all(type(tensor) in _ORDINARY for tensor in tensors)
    for tensor in tensors:
        if type(tensor) not in _ORDINARY or not torch._C._has_storage(tensor):
            return False
    return not torch._C._len_torch_dispatch_stack()


def are_cpu_parameters(*tensors: Tensor) -> bool:
    return all(type(each) in _ORDINARY and each.is_cpu and each.dtype is torch.float32 for each in tensors)


def suit_cpu_kernels(x: Tensor, *parameters: Tensor) -> bool:
    """Whether the block's CPU kernels take a float32 or bfloat16 map, and float32 parameters."""
    return (
        x.is_cpu
        and not needs_plain_operations()
        and are_ordinary(x)
        and are_cpu_parameters(*parameters)
        and x.dtype in _CPU_MAP_DTYPES
        and product_dtype(x) in _CPU_MAP_DTYPES
        and x.ndim == 4
        and x.numel() > 0
    )


def _is_on_gpu(x: Tensor) -> bool:
    return x.is_cuda


def is_small_for_a_gpu(x: Tensor) -> bool:
    return _is_on_gpu(x) and x.numel() < LEAST_GPU_VALUES


def suit_gpu_kernels(maps: Sequence[Tensor], *others: Tensor) -> bool:
    """Whether the block's Triton kernels take these tensors, all on one GPU.

    The first is a (B, C, H, W) map. `maps` must be channels last, and of its shape.
    """
    x, *_ = tensors = (*maps, *others)
    if not _is_on_gpu(x) or torch.compiler.is_compiling() or needs_plain_operations():
        return False
    device = x.device
    return (
        are_ordinary(*tensors)
        and all(tensor.dtype in KERNEL_DTYPES and tensor.device == device for tensor in tensors)
        and all(each.shape == x.shape and is_channels_last(each) for each in maps)
        and 0 < x.numel() < 2**31 * x.shape[0]
        and x.shape[1] <= MOST_GPU_PROGRAMS * MOST_CHANNELS_FOR_A_PROGRAM
        and triton_obstacle(device) is None
    )


def product_dtype(x: Tensor) -> torch.dtype:
    """What autocast would cast x to for a product. Casting first saves a copy for each further use."""
    device = "cpu" if x.is_cpu else x.device.type  # the second is slow
    casts = x.dtype != torch.float64 and device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if casts else x.dtype


def without_autocast() -> AbstractContextManager[None]:
    """On every device, also those that `torch.autocast` refuses."""
    return torch._C._DisableAutocast()


def is_channels_last(x: Tensor) -> bool:
    return x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


@functools.cache
def kernels_for(path: str, op: str) -> ModuleType:
    """An op's 'cpu' or 'triton' kernels. On first use, so that importing kanmix loads neither LLVM nor Triton."""
    return importlib.import_module(f"{__package__}.{path}.{op}")


def opaque(name: str, empty_results: Callable[..., list[Tensor]]) -> Callable[[Launch], Launch]:
    """Makes a function that runs kernels a single operator under torch.compile. Elsewhere it is called as it is.

    `empty_results` takes the same arguments, and gives the shapes, dtypes and strides of the results.
    """

    def decorate(launch: Launch) -> Launch:
        @functools.wraps(launch)
        def without_views(*arguments: Any) -> list[Tensor]:
            results = launch(*arguments)
            return [
                each if each._base is None else each.clone(memory_format=torch.contiguous_format)
                for each in results
            ]

        operator = torch.library.custom_op(f"kanmix::{name}", without_views, mutates_args=())
        operator.register_fake(empty_results)
        return lambda *arguments: (operator if torch.compiler.is_compiling() else launch)(*arguments)

    return decorate


def empty_map(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(like, dtype=dtype, memory_format=torch.channels_last)


def empty_gradients(*parameters: Tensor) -> list[Tensor]:
    return [each.new_empty(each.shape, dtype=torch.float32) for each in parameters]


def needs_plain_gradients(grad: Tensor) -> bool:
    """In a backward pass: whether it is to be differentiated in turn, or runs on a batch of gradients."""
    return torch.is_grad_enabled() or not are_ordinary(grad)


def plain_gradients(
    formula: Callable[..., Tensor], inputs: Sequence[Tensor | None], grad: Tensor
) -> tuple[Any, ...]:
    """The gradients of an op's inputs, by autograd through its plain form."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # The aliases keep apart inputs that depend on each other.
        aliases = [
            t if t is None else t.view_as(t) if t.requires_grad else t.detach().requires_grad_()
            for t in inputs
        ]
        given = [alias for alias in aliases if alias is not None]
        found = iter(torch.autograd.grad(formula(*aliases), given, grad, create_graph=create_graph))
    return tuple(None if alias is None else next(found) for alias in aliases)
