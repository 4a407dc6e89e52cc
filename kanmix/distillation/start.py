"""A first guess at what attention does."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import KanmixError
from ..mixers import LowRankGlobal, PatchKAN
from ..modes import evaluating
from ..swap.adapters import Replacement
from .loss import relative_error
from .training import MIXER_RATE, gather_statistics, minimise

_FIT_STEPS = 60
#: A fit would only scatter the weights of a mixer whose relative error is below this.
_NEAR_ENOUGH = 0.25


def start_as_average(model: nn.Module) -> None:
    """Bring freshly swapped mixers close to a local average, which is nearer to attention than noise is.

    Depthwise convolutions become box filters, and KAN curves and global mappings fall quiet. A mixer of
    any kind that is still far off is then fitted, briefly, on random maps.

    Examples:
        >>> host = timm.create_model("test_vit")
        >>> report = kanmix.swap_mixers(host, dict(type="DepthwiseConv", kernel_size=3), 160)
        >>> kanmix.start_as_average(host)
        >>> round(host.blocks[0].attn.mixer(torch.ones(1, 64, 3, 3))[0, 0, 1, 1].item(), 3)
        1.0
    """
    if not (adapters := [module for module in model.modules() if isinstance(module, Replacement)]):
        raise KanmixError(f"This {type(model).__name__} has no swapped block. Call swap_mixers on it first.")
    for adapter in adapters:
        if not adapter.is_new:  # it has inherited something better
            continue
        for module in adapter.mixer.modules():
            _set_to_average(module)
        _fit(adapter.mixer, _random_maps(adapter.map_shape))


@torch.no_grad()
def _set_to_average(module: nn.Module) -> None:
    if isinstance(module, PatchKAN):
        module.kan.spline_weight.mul_(0.1)
    elif isinstance(module, LowRankGlobal):
        module.q.zero_()
    elif isinstance(module, nn.Conv2d) and module.groups == module.in_channels:
        module.weight.fill_(1 / module.weight[0].numel())
        if module.bias is not None:
            module.bias.zero_()


def _fit(mixer: nn.Module, maps: Iterator[Tensor]) -> None:
    def error(x: Tensor) -> Tensor:
        average = F.avg_pool2d(F.pad(x, (1, 1, 1, 1), mode="replicate"), 3, stride=1)
        return relative_error(mixer(x).flatten(1), average.flatten(1))

    learning = [parameter for parameter in mixer.parameters() if parameter.requires_grad]
    with evaluating(mixer):
        gather_statistics(mixer)
        if learning and error(next(maps).to(learning[0])) > _NEAR_ENOUGH:
            minimise(error, dict.fromkeys(learning, MIXER_RATE), maps, _FIT_STEPS)


def _random_maps(shape: tuple[int, int, int]) -> Iterator[Tensor]:
    """Of unit variance, as after a norm: half of it each channel's level, and half its pattern."""
    draw = torch.Generator().manual_seed(0)
    while True:
        yield (
            torch.randn(2, *shape, generator=draw) + torch.randn(2, shape[0], 1, 1, generator=draw)
        ) / 2**0.5
