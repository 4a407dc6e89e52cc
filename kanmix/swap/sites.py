"""The places in a host where a mixer can go, and choosing among them."""

import dataclasses
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from torch import nn

from ..errors import KanmixError
from .grid import Grid
from .hosts.transformers import image_part
from .rule import SwapRule, rules_for


@dataclasses.dataclass
class Site:
    """A place where a mixer can go. A `where` function receives one.

    Attributes:
        name: the name of `module` in the host.
        index: its place among all the host's sites, from 0.
        module: what is there now.
        width: the number of channels.
        grid: the (H, W) of its tokens at the probed input size.

    Examples:
        >>> host = timm.create_model("test_convnext")
        >>> report = kanmix.swap_mixers(host, "Pooling", 64, where=lambda site: site.grid[0] >= 16)
        >>> [site.name for site in report.sites]
        ['stages.0.blocks.0.conv_dw']
    """

    name: str
    index: int
    module: nn.Module = dataclasses.field(repr=False)
    block: nn.Module = dataclasses.field(repr=False)
    rule: SwapRule = dataclasses.field(repr=False)
    width: int = 0
    grid: Grid = (0, 0)
    axes: str = ""
    prefix: int = 0
    embedding: nn.Module | None = dataclasses.field(default=None, repr=False)
    obstacle: str | None = "the host's forward pass never calls it"


#: Glob patterns for the names of sites or of the modules around them, or a test of a `Site`.
Where = str | Sequence[str] | Callable[[Site], bool] | None


def find_sites(host: nn.Module) -> list[Site]:
    """Every site that some rule matches, with or without a new mixer, still to be measured."""
    sees_images = set(image_part(host).modules())
    blocks = [(name, block) for name, block in host.named_modules() if block in sees_images]
    found = [(name, block, rule) for name, block in blocks for rule in rules_for(block)]
    return [
        Site(f"{name}.{rule.attribute}".lstrip("."), index, block.get_submodule(rule.attribute), block, rule)
        for index, (name, block, rule) in enumerate(found)
    ]


def ancestors(host: nn.Module, name: str) -> list[nn.Module]:
    """The modules that hold `name`, nearest first."""
    parts = name.split(".")
    return [host.get_submodule(".".join(parts[:depth])) for depth in reversed(range(len(parts)))]


def select_sites(sites: list[Site], where: Where) -> list[Site]:
    def no_match(what: str) -> KanmixError:
        return KanmixError(f"{what} matches no site. The sites are: {', '.join(s.name for s in sites)}.")

    if where is None:
        return sites
    if callable(where):
        if chosen := [site for site in sites if where(site)]:
            return chosen
        raise no_match("The function `where`")
    patterns = [where] if isinstance(where, str) else where
    if not isinstance(patterns, Sequence) or not patterns or not all(isinstance(p, str) for p in patterns):
        raise KanmixError(f"where must be a glob pattern, a list of them or a function, not {where!r}.")
    for pattern in patterns:
        if not any(_matches(site.name, pattern) for site in sites):
            raise no_match(f"The pattern {pattern!r}")
    return [site for site in sites if any(_matches(site.name, pattern) for pattern in patterns)]


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
