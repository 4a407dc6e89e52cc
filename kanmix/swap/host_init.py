"""Initialising a host that has new mixers, and loading weights from before the swap."""

import contextlib
import copy
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .adapters import Adapter, Replacement
from .projections import Projections


class Outline:
    """A replaced site without its values, so it takes no memory.

    Weights that reach it later are passed on: to the kept projections, or to the mixer that `heir` builds.
    """

    def __init__(
        self,
        site: nn.Module,
        adapter: Replacement,
        projections: Callable[[nn.Module], Projections | None],
        heir: Callable[[nn.Module], nn.Module] | None,
    ) -> None:
        self.heir = heir
        self.kept = [getattr(adapter, name) for name in adapter.kept]
        self.site = _copy_with(site, self.kept, lambda tensor: torch.empty_like(tensor, device="meta"))
        self.projections = projections if adapter.has_projections else None

    def blank(self) -> nn.Module:
        """The site, filled with NaN. Whatever is a number afterwards was set by the host."""

        def fill(tensor: Tensor) -> Tensor:
            return torch.full_like(tensor, torch.nan if tensor.is_floating_point() else 0, device="cpu")

        return _copy_with(self.site, self.kept, fill)

    @torch.no_grad()
    def hand_over(self, site: nn.Module, adapter: Adapter) -> None:
        """Give the adapter what it takes from the weights that the host has just set in `site`."""
        own = adapter.state_dict()
        for key, value in self._passed_on(site).items():
            own[key].copy_(value)

    @torch.no_grad()
    def translate(self, adapter: Adapter, state: dict[str, Any], prefix: str, *_: Any) -> None:
        """A hook before loading, which finds the adapter's weights in a state dict of the unswapped host."""
        if self.projections is None and self.heir is None:
            return
        if any(key.startswith((f"{prefix}value.", f"{prefix}mixer.")) for key in state):
            return
        site = self.blank()
        for name, blank in site.state_dict().items():
            saved = state.get(prefix + name)
            if saved is not None and saved.shape == blank.shape and blank.isnan().all():
                blank.copy_(saved)
        passed = self._passed_on(site)
        if passed and self.heir is not None:  # nothing of the old site is lost, so strict loading may pass
            for name in site.state_dict().keys() - adapter.state_dict().keys():
                state.pop(prefix + name, None)
        state.update({prefix + key: value for key, value in passed.items()})

    def _passed_on(self, site: nn.Module) -> dict[str, Tensor]:
        if self.heir is not None:
            weights = site.state_dict().values()
            if not weights or any(weight.isnan().any() for weight in weights):
                return {}
            return self.heir(site).state_dict(prefix="mixer.")
        found = None if self.projections is None else self.projections(site)
        parameters = nn.ModuleDict(found._asdict() if found else {}).named_parameters()
        return {key: value.detach() for key, value in parameters if not value.isnan().any()}


def _copy_with(site: nn.Module, kept: Iterable[nn.Module], convert: Callable[[Tensor], Tensor]) -> nn.Module:
    memo: dict[int, Any] = {id(module): module for module in kept}
    memo |= {id(buffer): convert(buffer) for buffer in site.buffers()}
    memo |= {id(p): nn.Parameter(convert(p), p.requires_grad) for p in site.parameters()}
    return copy.deepcopy(site, memo)


class HostInit:
    """Stands in for one host's `init_weights`, and runs it without the grafts, on blanks of the old sites.

    Otherwise it would overwrite the mixers' initialisation, or fail on a key or an attribute that the
    swap removed. Pretrained weights reach everything else, and the kept projections too.
    """

    def __init__(self, host: nn.Module) -> None:
        self.host = host
        self.outlines: dict[Adapter, Outline] = {}
        #: Runs afterwards, on the swapped host.
        self.then: Callable[[nn.Module], None] | None = None

    @classmethod
    def install(cls, host: nn.Module, outlines: Mapping[Adapter, Outline]) -> None:
        if hasattr(type(host), "init_weights"):
            vars(host).setdefault("init_weights", cls(host)).outlines.update(outlines)

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        host: Any = self.host
        first_time = not getattr(host, "is_init", False)
        with contextlib.ExitStack() as stack:
            for name, adapter in list(host.named_modules()):
                if adapter in self.outlines:
                    site = self.outlines[adapter].blank()
                    _join_init_log(host, site)
                    host.set_submodule(name, site)
                    stack.callback(host.set_submodule, name, adapter)
                    stack.callback(self.outlines[adapter].hand_over, site, adapter)
                elif isinstance(adapter, Adapter) and not isinstance(adapter, Replacement):
                    site_name, _, attribute = name.rpartition(".")
                    site = host.get_submodule(site_name)
                    delattr(site, attribute)
                    stack.callback(setattr, site, attribute, adapter)
            type(host).init_weights(host, *args, **kwargs)
        if self.then is not None and first_time:
            self.then(host)


def _join_init_log(host: nn.Module, site: nn.Module) -> None:
    """While a parent initialises, mmengine insists on a record for every parameter that it meets."""
    if (records := getattr(host, "_params_init_info", None)) is not None:
        for parameter in site.parameters():
            records.setdefault(parameter, dict(init_info="", tmp_mean_value=parameter.detach().mean().cpu()))
        for module in site.modules():
            module._params_init_info = records
