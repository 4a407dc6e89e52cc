"""Modules that are called as a host's token mixer is, and run one of ours inside."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..errors import KanmixError
from ..ops.dispatch import is_exporting
from ..registry import takes_channels_last
from .calls import argument_names, as_graph_leaf, grid_in, mask_in, read_call
from .context import Context
from .grid import Grid, GridTracker
from .projections import Projections
from .recomputing import node_in_backward
from .windows import WINDOWS

if TYPE_CHECKING:
    from .sites import Site

#: The names of a graft and of an inner attention, in the site that they are added to.
GRAFT, INNER = "graft", "inner_attention"
#: For tokens: the arguments that hold their grid, or what follows the patch embedding.
GridSource = str | Sequence[str] | GridTracker | None


class Adapter(nn.Module):
    """proj(scale · norm(mixer(v)) + context(v)) of v = value(x), with only those parts that it has. Alone, a graft.

    Tokens are prefix tokens (class, distillation, registers), then a grid read row by row. The prefix
    tokens receive the mean of the mixer's output. That is how a class token learns of the image, and how
    the last mixer gets a gradient.
    """

    any_layout = True

    def __init__(
        self,
        site: "Site",
        grid_source: GridSource,
        mixer: nn.Module,
        scale: Tensor | None = None,
        projections: Projections | None = None,
        context: Context | None = None,
    ) -> None:
        super().__init__()
        self.axes, self.prefix, self.grid_source = site.axes, site.prefix, grid_source
        self.arguments, self.returns_tuple = argument_names(site.module), site.rule.returns_tuple
        self.has_projections = projections is not None
        self.map_shape = (site.width if projections is None else projections.value.out_features, *site.grid)
        #: Whether the mixer has yet to learn, so that the host may not freeze it. One that inherits has not.
        self.is_new = True
        value, norm, proj = projections or (nn.Identity(), nn.Identity(), nn.Identity())
        self.value, self.mixer, self.norm, self.proj = value, mixer, norm, proj
        self.scale = None if scale is None else nn.Parameter(scale)
        self.context = context

    def __deepcopy__(self, memo: dict[int, Any]) -> "Adapter":
        """A copy made without the patch embedding, as peft makes, must go on following that embedding."""
        memo.setdefault(id(self.grid_source), self.grid_source)
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def new_parameters(self) -> list[nn.Parameter]:
        context = self.context.parameters() if self.context else ()
        return [*self.parameters(recurse=False), *self.mixer.parameters(), *context]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        x, arguments = read_call(self.arguments, args, kwargs)
        if isinstance(x, torch.fx.Proxy):  # FX cannot follow a mixer's choices by shape and device
            return as_graph_leaf(self, x, args, kwargs)
        if obstacle := mask_in(arguments):
            raise KanmixError(f"A block with a new mixer cannot run: {obstacle}.")
        return self.respond(x, arguments)

    def respond(self, x: Tensor, arguments: Mapping[str, Any]) -> Any:
        windows, channels = arguments.get(WINDOWS), self.axes.index("C")
        values = self.value(x.movedim(channels, -1) if windows is None else windows.join(x))
        y = self.norm(self._mix_tokens(values, arguments) if "N" in self.axes else self._mix_map(values))
        y = y if self.scale is None else y * self.scale
        y = self.proj(y if self.context is None else y + self.context(values))
        y = y.movedim(-1, channels) if windows is None else windows.cut(y)
        return y if channels == 1 else y.contiguous()  # hosts go on to `view` their tokens

    def grid_of(self, tokens: int, arguments: Mapping[str, Any]) -> Grid:
        source: Any = self.grid_source
        height, width = source.current() if isinstance(source, GridTracker) else grid_in(arguments, source)
        if not torch.jit.is_tracing() and tokens != self.prefix + height * width:
            raise KanmixError(
                f"A block with a new mixer got {tokens} tokens, not {self.prefix} prefix tokens and a "
                f"{height}×{width} grid. A mixer needs every patch: none may be dropped or masked out."
            )
        return height, width

    def _mix_tokens(self, x: Tensor, arguments: Mapping[str, Any]) -> Tensor:
        height, width = self.grid_of(x.shape[1], arguments)
        if not self.prefix:
            return self._mix_map(x.unflatten(1, (height, width))).flatten(1, 2)
        patches = x[:, self.prefix :]
        if takes_channels_last(self.mixer):  # its kernels need a map without gaps
            patches = patches.clone(memory_format=torch.contiguous_format)
        mixed = self._mix_map(patches.unflatten(1, (height, width))).flatten(1, 2)
        return torch.cat([mixed.mean(1, keepdim=True).expand(-1, self.prefix, -1), mixed], 1)

    def _mix_map(self, x: Tensor) -> Tensor:
        x = x.permute(0, 3, 1, 2)
        if is_exporting() or not takes_channels_last(self.mixer):
            x = x.contiguous()
        if node_in_backward() is not None:  # a checkpoint's re-run must not move the statistics again
            spare = {name: buffer.clone() for name, buffer in self.mixer.named_buffers()}
            return torch.func.functional_call(self.mixer, spare, (x,)).permute(0, 2, 3, 1)
        return self.mixer(x).permute(0, 2, 3, 1)

    def extra_repr(self) -> str:
        return f"axes={self.axes}, prefix={self.prefix}"


class Replacement(Adapter):
    """Takes a site's place, and goes on to do what that did after mixing: dropout, a scale, a residual."""

    def __init__(self, site: "Site", *parts: Any) -> None:
        super().__init__(site, *parts)
        self.residual_argument = site.rule.residual_argument
        inner = dict(site.module.named_modules(remove_duplicate=False))
        kept = {path.rpartition(".")[2]: inner[path] for path in site.rule.keep if path in inner}
        self.kept = list(kept)
        for name, module in kept.items():  # under their own names, so that their checkpoint keys stay
            self.add_module(name, module)

    def respond(self, x: Tensor, arguments: Mapping[str, Any]) -> Any:
        y = super().respond(x, arguments)
        for name in self.kept:
            y = getattr(self, name)(y)
        if self.residual_argument is not None:
            residual = arguments.get(self.residual_argument)
            y = y + (x if residual is None else residual)
        return (y, None) if self.returns_tuple else y

    def set_window_size(self, window_size: tuple[int, int]) -> None:
        """timm's Swin calls this from `set_input_size`. A mixer has no window to resize."""


def adapter_of(site: nn.Module) -> Adapter | None:
    """What a swap or a graft has put at this site. An inner attention leaves the site open to either."""
    found = getattr(site, GRAFT, site)
    return found if isinstance(found, Adapter) else None


def add_graft(site: Any, args: Sequence[Any], kwargs: Mapping[str, Any], output: Any) -> Any:
    """A forward hook. The sum keeps the dtype and memory format of `output`, so later rounding is as it was."""
    graft = getattr(site, GRAFT)
    old = output[0] if graft.returns_tuple else output
    total = old + graft(*args, **kwargs).to(old.dtype)
    return (total, output[1]) if graft.returns_tuple else total


def mix_whole_map(block: nn.Module, in_windows: Any, attribute: str, x: Tensor) -> Tensor:
    """Overrides the method of a block that calls its site on windows."""
    site = getattr(block, attribute)
    return site(x) if isinstance(site, Replacement) else add_graft(site, [x], {}, in_windows(block, x))


def layers_but_the_graft(site: nn.Sequential, layers: Any) -> Iterator[nn.Module]:
    """Overrides `__iter__` of a site that would otherwise run its graft as a last layer."""
    return (layer for layer in layers(site) if not isinstance(layer, Adapter))
