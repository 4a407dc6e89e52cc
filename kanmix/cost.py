"""What a module costs, apart from time."""

import math
import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

#: PyTorch's operations that compute nothing: they make, move or pick values.
_MOVES = re.compile(
    r"clone|copy|cat$|stack|split|view|_pad|repeat|roll|flip|shuffle|im2col|index(_select)?$|gather|embedding$"
    r"|empty|zero|ones|full|fill|arange|linspace|eye|^rand|scalar|lift|assert"
)
#: Beside the pointwise ones, those that take a few steps for each value.
_LIGHT = re.compile(
    r"norm|pool|softmax|upsample|grid_sampler|scatter|index_|col2im|dropout|glu|hard|sigmoid|prelu|where|floor_divide"
    r"|^(sum|mean|prod|var|std|a?max|a?min|arg|any|all|cum|sort|topk|tri[lu]$|nonzero|complex|polar)"
)
#: A light operation is reported once the values that it meets are this part of the multiply-adds.
_NOTICEABLE = 0.1


class Operations(NamedTuple):
    """The arithmetic of one forward pass.

    Attributes:
        multiply_adds: of the matrix products, convolutions, attention, FFTs and KAN layers.
        uncounted: the names of what that number leaves out and may matter: any operation of unknown
            cost, and any elementwise one that meets more values than a tenth of `multiply_adds`.
    """

    multiply_adds: int
    uncounted: tuple[str, ...]

    def __str__(self) -> str:
        if self.uncounted:
            return f"{self.multiply_adds:,} + {', '.join(self.uncounted)}"
        return f"{self.multiply_adds:,}"


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def count_multiply_adds(module: nn.Module, x: Tensor) -> int:
    return count_operations(module, x).multiply_adds


def count_operations(module: nn.Module, x: Tensor) -> Operations:
    """Run `module(x)`, and count. A custom op counts once it has a formula from `register_flop_formula`.

    Examples:
        >>> from kanmix.cost import count_operations
        >>> x = torch.zeros(1, 8, 10, 10)
        >>> print(count_operations(kanmix.build_mixer("DepthwiseConv", 8, 10), x))
        39,200
        >>> print(count_operations(kanmix.build_mixer("Pooling", 8, 10), x))
        0 + avg_pool2d, sub
    """
    aten = torch.ops.aten
    ffts = {aten._fft_c2c: _fft_flops(5), aten._fft_r2c: _fft_flops(2.5), aten._fft_c2r: _fft_flops(2.5)}
    counter = FlopCounterMode(display=False, custom_mapping=ffts)
    # The counter has no rule for the CPU's fused attention.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), _Tally() as tally, counter, _Escapes() as escapes:
        module(x)
    total = counter.get_total_flops() // 2
    missed = {
        _name(op)
        for op, values in tally.values.items()
        if op.overloadpacket not in counter.flop_registry and _matters(op, values, total)
    }
    return Operations(total, tuple(sorted(missed | escapes.found)))


def _fft_flops(factor: float) -> Callable[..., int]:
    """FFTW's convention: 5 N log₂ N for N complex values, and half that for real ones."""

    def flops(shape: torch.Size, axes: list[int], *_: Any, out_shape: torch.Size) -> int:
        whole = max(shape, out_shape, key=math.prod)
        return round(factor * math.prod(whole) * math.log2(math.prod(whole[axis] for axis in axes)))

    return flops


def _name(op: Any) -> str:
    return op.name().partition(".")[0].removeprefix("aten::").strip("_")


def _matters(op: Any, values: int, multiply_adds: int) -> bool:
    if op.namespace != "aten":
        return op.namespace not in ("prim", "profiler")
    if op.is_view or torch.Tag.inplace_view in op.tags or _MOVES.search(_name(op)):
        return False
    is_light = torch.Tag.pointwise in op.tags or _LIGHT.search(_name(op))
    return not is_light or values > _NOTICEABLE * multiply_adds


class _Tally(TorchDispatchMode):
    """For each operation, the values in its largest input or output, over all its calls."""

    def __init__(self) -> None:
        super().__init__()
        self.values: Counter[Any] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **kwargs or {})
        self.values[func] += max((each.numel() for each in (*args, out) if torch.is_tensor(each)), default=0)
        return out


class _Escapes(TorchFunctionMode):
    """Notes when values leave PyTorch. Under it, nn.MultiheadAttention also leaves its uncounted fast path."""

    def __init__(self) -> None:
        self.found: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr):
            self.found.add("code outside PyTorch")
        return func(*args, **kwargs or {})


def kept_bytes(module: nn.Module, forward: Callable[[], object]) -> int:
    """The memory that `forward` keeps for the backward pass, less the module's parameters."""
    kept = {}

    def record(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()  # held, so that no address is reused
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
        forward()
    own = {parameter.untyped_storage().data_ptr() for parameter in module.parameters()}
    return sum(tensor.untyped_storage().nbytes() for address, tensor in kept.items() if address not in own)


def peak_bytes(step: Callable[[], object], device: torch.device) -> int:
    """The most that PyTorch's allocator holds during `step`, over what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # it reports each start and stop
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        step()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak
