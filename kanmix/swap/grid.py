"""Following the grid of a host whose blocks see only a sequence of tokens."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .calls import as_graph_leaf
from .recomputing import node_count, node_in_backward

Grid = tuple[int, int]


class GridTracker:
    """A forward hook for the patch embedding's convolution, which remembers the grid it made.

    The number of tokens cannot tell it: 12×48 and 24×24 have the same. Activation checkpointing
    re-runs a block after other passes may have changed the grid, so each change is noted with
    autograd's running count of nodes, and a re-run looks up the node that it serves.
    """

    def __init__(self, grid: Grid) -> None:
        self._latest = grid
        self._by_thread: dict[int, Grid] = {}
        self._changes: deque[tuple[int, Grid]] = deque(maxlen=4096)
        self._rerun: tuple[int, Grid] | None = None

    def __call__(self, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if isinstance(output, torch.fx.Proxy):  # the graph must call the module, for this hook to run
            return as_graph_leaf(module, output, inputs, {})
        if torch.compiler.is_compiling():
            self._latest, self._by_thread = (output.shape[2], output.shape[3]), {}
        else:
            self._note((int(output.shape[2]), int(output.shape[3])))
        return output

    def _note(self, grid: Grid) -> None:
        if (node := node_in_backward()) is not None:  # the checkpoint holds the embedding too
            self._rerun = node, grid
            return
        self._latest = self._by_thread[threading.get_ident()] = grid
        self._rerun = None
        count = node_count()
        # The count starts again in another thread or process.
        if not self._changes or self._changes[-1][1] != grid or self._changes[-1][0] > count:
            self._changes.append((count, grid))

    def current(self) -> Grid:
        if torch.compiler.is_compiling():
            return self._latest
        node = node_in_backward()
        if node is None:
            return self._by_thread.get(threading.get_ident(), self._latest)
        if self._rerun is not None and self._rerun[0] == node:
            return self._rerun[1]
        return next((grid for count, grid in reversed(self._changes) if count <= node), self._latest)


def keep_tracking(owner: nn.Module, set_attribute: Callable[..., None], name: str, value: Any) -> None:
    """Overrides `__setattr__` of what holds the embedding. For another patch size, timm makes a new one."""
    old = owner._modules.get(name)
    if isinstance(old, nn.Conv2d) and isinstance(value, nn.Conv2d):
        for hook in old._forward_hooks.values():
            if isinstance(hook, GridTracker) and hook not in value._forward_hooks.values():
                value.register_forward_hook(hook)
    set_attribute(owner, name, value)
