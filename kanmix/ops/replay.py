"""Replaying a module's forward and backward passes as CUDA graphs, which takes Python out of a training step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.utils._pytree import tree_leaves

from .dispatch import are_as_built, product_dtype

#: From a function of tensors, and examples of them, to a function that replays it.
Record = Callable[[Callable[..., Any], tuple[Tensor, ...]], Callable[..., Any]]
_record_on_cuda: Any = partial(torch.cuda.make_graphed_callables, allow_unused_input=True)


def replay_training(module: nn.Module, record: Record = _record_on_cuda) -> None:
    """Record `module` at its first training call, and replay that for inputs of the same kind."""
    # `Module.compile` uses this place too. A copy of the module, such as an average of its weights, leaves it out.
    module._compiled_call_impl = _Replay(module, record)


class _Replay:
    def __init__(self, module: nn.Module, record: Record) -> None:
        self.module, self.record = module, record
        self.replay: Any = None
        self.input_kind: Any = None
        self.module_state: Any = None
        #: From a forward pass to its backward pass, the graph's memory holds what that needs.
        self.is_busy = False

    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        module = self.module
        trains = module.training and torch.is_grad_enabled() and not self.is_busy
        if not (trains and isinstance(x, Tensor)) or args or kwargs:
            return module._call_impl(x, *args, **kwargs)
        parts, parameters = list(module.modules()), dict(module.named_parameters())
        kind = x.shape, x.stride(), x.dtype, x.requires_grad, product_dtype(x)
        if (
            self.input_kind not in (None, kind)
            or not are_as_built(*[(part, type(part)) for part in parts])  # a replay would call no hook
            or any(each.grad is not None for each in parameters.values())  # it may lie in the graph's memory
            or not any(each.requires_grad for each in parameters.values())
        ):
            return module._call_impl(x)
        tensors = *parameters.values(), *module.buffers()
        state = [part.training for part in parts], [(t.data_ptr(), t.shape, t.requires_grad) for t in tensors]
        self.is_busy = True
        if state != self.module_state:  # as after refining or unfreezing
            self.replay = None  # frees the old graph first
            self.replay, self.input_kind, self.module_state = self._record(x, parameters), kind, state
        outputs = self.replay(x, *parameters.values())
        for output in tree_leaves(outputs):
            if output.requires_grad:
                output.register_hook(lambda _: setattr(self, "is_busy", False))
        return outputs

    def _record(self, x: Tensor, parameters: dict[str, nn.Parameter]) -> Callable[..., Any]:
        """Recording runs the module several times, which must leave its buffers and the random state alone."""
        device, buffers = x.device, [(buffer, buffer.clone()) for buffer in self.module.buffers()]
        # The parameters' memory under other names, so that DDP's hooks stay out of the graph.
        aliases = [each.detach().requires_grad_(each.requires_grad) for each in parameters.values()]

        def run(x: Tensor, *aliases: Tensor) -> Any:
            return functional_call(self.module, dict(zip(parameters, aliases, strict=True)), x)

        with (
            torch.random.fork_rng([device] if x.is_cuda else []),
            torch.autocast(device.type, enabled=torch.is_autocast_enabled(device.type), cache_enabled=False),
        ):
            replay = self.record(run, (x.detach().clone().requires_grad_(x.requires_grad), *aliases))
        for buffer, before in buffers:
            buffer.data.copy_(before)
        return replay
