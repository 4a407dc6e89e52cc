"""Modules that look like a host's token mixer from outside, and run one of ours inside."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import KanmixError
from .grid import GridTracker
from .projections import Projections
from .rule import SwapRule

_MASK_ARGUMENTS = ("attn_mask", "key_padding_mask", "mask")


def argument_names(site: nn.Module) -> list[str]:
    """The arguments of the site's `forward`, after the input."""
    return list(inspect.signature(site.forward).parameters)[1:]


def mask_in(arguments: Mapping[str, Any]) -> str | None:
    """Why no mixer can serve a call with these arguments, if one of them hides tokens from others."""
    if arguments.get("is_causal"):
        return "it is called with is_causal=True, and a mixer has no causal form"
    for name in _MASK_ARGUMENTS:
        if arguments.get(name) is not None:
            return f"it is called with an attention mask ({name}), which a mixer cannot apply"
    return None


class Adapter(nn.Module):
    """residual + kept(proj(scale · norm(mixer(value(x))))), with only those parts that the swap has."""

    def __init__(
        self,
        site: nn.Module,
        rule: SwapRule,
        layout: str,
        mixer: nn.Module,
        projections: Projections | None,
        scale: Tensor | None,
    ) -> None:
        super().__init__()
        self.layout = layout
        self.arguments = argument_names(site)
        self.residual_argument, self.returns_tuple = rule.residual_argument, rule.returns_tuple
        self.has_projections = projections is not None
        value, norm, proj = projections or (nn.Identity(), nn.Identity(), nn.Identity())
        self.value, self.mixer, self.norm, self.proj = value, mixer, norm, proj
        self.scale = None if scale is None else nn.Parameter(scale)
        inner = dict(site.named_modules(remove_duplicate=False))
        kept = {path.rpartition(".")[2]: inner[path] for path in rule.keep if path in inner}
        self.kept = list(kept)
        for name, module in kept.items():  # under their own names, so that their checkpoint keys stay
            self.add_module(name, module)

    def mix(self, x: Tensor, arguments: Mapping[str, Any]) -> Tensor:
        """The mixer on `x`, whose last axis holds the channels."""
        raise NotImplementedError

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor | tuple[Tensor, None]:
        arguments = {**dict(zip(self.arguments, args, strict=False)), **kwargs}
        if obstacle := mask_in(arguments):
            raise KanmixError(f"A swapped block cannot run: {obstacle}.")
        channel_axis = self.layout.index("C")
        y = self.norm(self.mix(self.value(x.movedim(channel_axis, -1)), arguments))
        y = self.proj(y if self.scale is None else y * self.scale)
        y = y.movedim(-1, channel_axis)
        if channel_axis != 1:  # hosts go on to `view` their tokens
            y = y.contiguous()
        for name in self.kept:
            y = getattr(self, name)(y)
        if self.residual_argument is not None:
            residual = arguments.get(self.residual_argument)
            y = y + (x if residual is None else residual)
        return (y, None) if self.returns_tuple else y

    def mix_map(self, x: Tensor) -> Tensor:
        # Contiguous, because a user's mixer may `view` its input.
        return self.mixer(x.permute(0, 3, 1, 2).contiguous()).permute(0, 2, 3, 1)

    def extra_repr(self) -> str:
        return f"layout={self.layout}"


class MapAdapter(Adapter):
    """For a site that gets a whole map."""

    def mix(self, x: Tensor, arguments: Mapping[str, Any]) -> Tensor:
        return self.mix_map(x)

    def set_window_size(self, window_size: tuple[int, int]) -> None:
        """timm's Swin calls this from `set_input_size`. A mixer has no window to resize."""


class TokenAdapter(Adapter):
    """For a site that gets a sequence: prefix tokens, then a grid read row by row.

    The prefix tokens (class, distillation, registers) receive the mean of the mixer's output. That is
    how a class token learns of the image, and how the last mixer gets a gradient.
    """

    def __init__(self, *parts: Any, prefix: int, grid_source: str | GridTracker) -> None:
        super().__init__(*parts)
        self.prefix, self.grid_source = prefix, grid_source

    def mix(self, x: Tensor, arguments: Mapping[str, Any]) -> Tensor:
        source = self.grid_source
        height, width = arguments[source] if isinstance(source, str) else source.current()
        if not torch.jit.is_tracing() and x.shape[1] != self.prefix + height * width:
            raise KanmixError(
                f"A swapped block got {x.shape[1]} tokens, not {self.prefix} prefix tokens and a "
                f"{height}×{width} grid. A mixer needs every patch: none may be dropped or masked out."
            )
        mixed = self.mix_map(x[:, self.prefix :].unflatten(1, (height, width))).flatten(1, 2)
        if not self.prefix:
            return mixed
        return torch.cat([mixed.mean(1, keepdim=True).expand(-1, self.prefix, -1), mixed], 1)

    def extra_repr(self) -> str:
        return f"layout={self.layout}, prefix={self.prefix}"
