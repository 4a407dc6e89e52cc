"""Building a mixer that starts from the module that it replaces."""

import functools
from collections.abc import Callable

from torch import nn

from ..errors import KanmixError
from ..mixers.attention.inner import InnerAttention
from ..registry import MIXERS, PartConfig, check_arguments, with_defaults
from .sites import Site


def heir_of(site: Site, cfg: PartConfig) -> Callable[[nn.Module], nn.Module]:
    """The `inherit` of the mixer's class, with every argument but the old module."""
    config = with_defaults(cfg, block_index=site.index)
    factory = MIXERS.find(config)
    if not hasattr(factory, "inherit"):
        able = sorted(name for name, each in MIXERS.module_dict.items() if hasattr(each, "inherit"))
        raise KanmixError(
            f"{factory.__name__} cannot inherit: it has no method `inherit` that says how to start from "
            f"another module. These can: {', '.join(able)}."
        )
    del config["type"]
    if twice := config.keys() & {"dim", "grid_size"}:
        raise KanmixError(f"Leave {min(twice)!r} out of the mixer config: the host sets it.")
    config |= dict(dim=site.width, grid_size=site.grid)
    check_arguments(factory, config)
    return functools.partial(factory.inherit, **config)


def inherited(site: Site, cfg: PartConfig) -> nn.Module:
    heir = heir_of(site, cfg)
    try:
        mixer = heir(site.module)
        if not isinstance(mixer, nn.Module):
            raise KanmixError(f"Its `inherit` must return a module, not {mixer!r}.")
        if isinstance(mixer, InnerAttention) and "N" not in site.axes:
            raise KanmixError("It needs attention over one sequence of tokens, and this site takes a map.")
    except KanmixError as error:
        raise KanmixError(
            f"The mixer cannot inherit from {site.name} ({type(site.module).__name__}). {error}"
        ) from error
    weights = list(site.module.parameters())
    if weights and not any(weight.requires_grad for weight in weights):
        mixer.requires_grad_(False)
    return mixer
