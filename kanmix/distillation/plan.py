"""The swap from which a distillation starts."""

from collections.abc import Sequence

from torch import nn

from ..checkpoints.swapped import Swap
from ..registry import PartConfig
from ..swap.probe import choose_sites, sample_images
from ..swap.sites import Where, find_sites

_OUTPUT_SCALE = 0.3


def plan_swap(
    host: nn.Module,
    input_size: int | Sequence[int],
    mixer: PartConfig,
    where: Where = None,
    keep_projections: bool | None = None,
) -> Swap:
    """Choose the sites and the settings of a swap.

    Without `where`, it takes every second site, counting back from the last. The old mixers that stay between the
    new ones can then correct their errors. Attention keeps its value and output projections.
    """
    if where is None:
        where = [site.name for site in find_sites(host)][::-2] or None
    sites = choose_sites(host, sample_images(host, input_size), where)
    attends = any(site.rule.projections(site.module) is not None for site in sites)
    keeps = attends if keep_projections is None else keep_projections
    return Swap(mixer, input_size, [site.name for site in sites], keeps, _OUTPUT_SCALE, context=attends)
