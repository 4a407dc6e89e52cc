"""Rules: where a kind of block keeps its token mixer, and how it calls it."""

import dataclasses
from collections.abc import Callable, Sequence

from torch import nn

from ..errors import KanmixError, unknown
from .projections import Projections, find_projections

AXES = ("BNC", "BCN", "BCHW", "BHWC")


@dataclasses.dataclass(frozen=True)
class SwapRule:
    """How one kind of block holds and calls its token mixer, the site.

    Args:
        block: the block's class, or its dotted path, which needs no import. Subclasses match too.
        attribute: the name of the site in the block, or its dotted path there.
        layout: the axes of the site's input and output: 'BNC', 'BCN', 'BCHW' or 'BHWC'. A block that
            may pass either tokens or a map lists the axes of each.
        site: the class, or dotted path, that the site must have. None takes any.
        grid_argument: the argument of the site's `forward` that holds (H, W), or the two that hold one
            each. Without it, tokens lie on the grid of the patch embedding.
        keep: submodules of the site that still follow the mixer, in order: dropout, layer scale and
            drop path. Those that a site lacks are skipped.
        residual_argument: the argument that the site adds to its output; the input if it is not given.
        returns_tuple: the site returns (output, weights), as `nn.MultiheadAttention` does.
        method: the block's method that cuts the map into windows for the site. It is bypassed.
        shared: modules of the block's ancestors that only such sites read, and that may be None.
            They are removed with the last site.
        projections: gives the site's value and output projections, for `keep_projections`.
        refusal: why blocks of this kind cannot be swapped.
        windows: for a block that cuts windows in `forward` itself, and passes keyword arguments on to its
            site. Given the block and its arguments, it returns ((H, W), the window's side, the shift).
        when: given the site, says whether the rule holds for it. Where it does not, there is no site.

    Examples:
        >>> kanmix.SwapRule("my_package.MyBlock", "attn", layout="BNC", grid_argument="hw").attribute
        'attn'
    """

    block: type | str
    attribute: str
    layout: str | Sequence[str] = "BNC"
    site: type | str | None = None
    grid_argument: str | Sequence[str] | None = None
    keep: Sequence[str] = ()
    residual_argument: str | None = None
    returns_tuple: bool = False
    method: str | None = None
    shared: Sequence[str] = ()
    projections: Callable[[nn.Module], Projections | None] = find_projections
    refusal: str | None = None
    windows: Callable[..., tuple[Sequence[int], int, int]] | None = None
    when: Callable[[nn.Module], bool] | None = None

    def __post_init__(self) -> None:
        for axes in self.forms:
            if axes not in AXES:
                raise unknown("layout", axes, AXES)
        for name in ("keep", "shared"):
            if isinstance(getattr(self, name), str):
                raise KanmixError(f"{name} must be a list of names, such as [{getattr(self, name)!r}].")
        if not isinstance(self.block, type | str):
            raise KanmixError(f"block must be a class or its dotted path, not a {type(self.block).__name__}.")

    @property
    def forms(self) -> Sequence[str]:
        return [self.layout] if isinstance(self.layout, str) else self.layout

    def matches(self, block: nn.Module) -> bool:
        if not is_a(block, self.block):
            return False
        try:
            site = block.get_submodule(self.attribute)
        except AttributeError:
            return False
        return (self.site is None or is_a(site, self.site)) and (self.when is None or self.when(site))


def keeps_shape(conv: nn.Module) -> bool:
    """A `when` that leaves out a convolution which shrinks the map or changes its width."""
    return not isinstance(conv, nn.Conv2d) or (
        conv.stride == (1, 1) and conv.in_channels == conv.out_channels
    )


def is_a(module: object, kind: type | str) -> bool:
    if isinstance(kind, type):
        return isinstance(module, kind)
    return any(f"{cls.__module__}.{cls.__qualname__}" == kind for cls in type(module).__mro__)


_RULES: list[SwapRule] = []


def register_swap_rule(rule: SwapRule) -> None:
    """Teach `swap_mixers` and `graft_mixers` a kind of block. Of two rules for one site, the later wins.

    Examples:
        >>> class MyBlock(torch.nn.Module):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.spatial = torch.nn.Conv2d(3, 3, 3, padding=1)
        ...
        ...     def forward(self, x):
        ...         return x + self.spatial(x)
        >>> kanmix.register_swap_rule(kanmix.SwapRule(MyBlock, "spatial", layout="BCHW"))
        >>> kanmix.swap_mixers(MyBlock(), "Pooling", input_size=8).sites[0].name
        'spatial'
    """
    if not isinstance(rule, SwapRule):
        raise KanmixError(f"Expected a kanmix.SwapRule, not {rule!r}.")
    _RULES.append(rule)


def rules_for(block: nn.Module) -> list[SwapRule]:
    """One rule for each site of `block`."""
    return list({rule.attribute: rule for rule in _RULES if rule.matches(block)}.values())
