import torch
from helper import STEP

import kanmix


@kanmix.MIXERS.register_module()
class Rolled(torch.nn.Module):
    def __init__(self, dim, grid_size):
        super().__init__()

    def forward(self, x):
        return x.roll(STEP, 2)
