"""Running an `InnerAttention` inside a host's attention, which keeps its weights and all its other steps."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..errors import KanmixError
from .adapters import INNER, Adapter
from .calls import as_graph_leaf, mask_in, read_call
from .grid import Grid


class Inside(Adapter):
    """Holds the inner attention of a site, and answers the site's call of `scaled_dot_product_attention`."""

    mixer: Any
    #: Until the swap has seen the site make that call, a mixer that is exact at this size runs too.
    is_checked = False

    def run(self, site: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        x, arguments = read_call(self.arguments, args, kwargs)
        if isinstance(x, torch.fx.Proxy):
            return as_graph_leaf(site, x, args, kwargs)
        tokens = x.shape[self.axes.index("N")]
        if self.is_checked and self.mixer.is_exact(tokens):
            return forward(site, *args, **kwargs)
        if obstacle := mask_in(arguments):
            raise KanmixError(f"A block with a new mixer cannot run: {obstacle}.")
        has_empty_mask = arguments.get("attention_mask") is not None  # any other was just refused
        redirect = _Redirect(self.mixer, self.grid_of(tokens, arguments), tokens, has_empty_mask)
        with redirect:
            output = forward(site, *args, **kwargs)
        if not redirect.was_called:
            raise KanmixError(
                f"{type(site).__name__} does not call scaled_dot_product_attention itself, which is what "
                "the mixer replaces. A transformers model does so with attn_implementation='sdpa'."
            )
        return output


class _Redirect(TorchFunctionMode):
    """While active, sends each call of `scaled_dot_product_attention` in this thread to the mixer."""

    def __init__(self, mixer: nn.Module, grid: Grid, tokens: int, has_empty_mask: bool) -> None:
        super().__init__()
        self.mixer, self.grid, self.tokens, self.has_empty_mask = mixer, grid, tokens, has_empty_mask
        self.was_called = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.scaled_dot_product_attention:
            return func(*args, **(kwargs or {}))
        self.was_called = True
        return self.attend(*args, **(kwargs or {}))

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        if is_causal or (attn_mask is not None and not self.has_empty_mask):
            raise KanmixError(
                "The attention adds a bias or a mask to each pair of tokens, which would be lost."
            )
        is_whole = query.ndim == 4 and query.shape[2] == self.tokens and key.shape == query.shape
        if not torch.jit.is_tracing() and not is_whole:
            raise KanmixError(
                f"The attention is not from all {self.tokens} tokens to all: its queries are "
                f"{tuple(query.shape)}, and its keys {tuple(key.shape)}."
            )
        return self.mixer(query, key, value, self.grid, dropout_p, scale)


def attend_inside(site: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Overrides the site's `forward`."""
    return getattr(site, INNER).run(site, forward, args, kwargs)


def use_fused_attention(undo: contextlib.ExitStack, site: nn.Module) -> None:
    """timm spells the softmax out when a model is built as exportable, and there it could not be replaced."""
    for module in site.modules():
        if getattr(module, "fused_attn", None) is False:
            undo.callback(setattr, module, "fused_attn", False)
            module.fused_attn = True  # type: ignore[assignment]
