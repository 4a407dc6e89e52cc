"""A plug-in with ContrastKAN's twin: a GELU and a convolution in place of the curves, from the same smooth start."""

import torch
from torch import nn

import kanmix


@kanmix.MIXERS.register_module()
def GELUTwin(dim: int, grid_size: tuple[int, int]) -> nn.Module:
    config = dict(type="MultiPatchRBFKANPlus", patch="Activation", gather=dict(bias=True))
    twin = kanmix.build_mixer(config, dim, grid_size)
    window = torch.hann_window(7, periodic=False)[1:-1]
    with torch.no_grad():
        twin.get_parameter("gather.conv.weight").mul_(0.2).add_(0.1 * window.outer(window))
    return twin
