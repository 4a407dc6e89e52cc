"""Profiles: the curves φ whose shifted and scaled copies φ((x − center) / width) make up a basis.

The fused kernels know each of these, and so serve any basis that is built from one.
"""

import torch
from torch import Tensor

PROFILES = ("gaussian", "mexican_hat", "morlet", "dog", "bspline2", "bspline3")

#: Past this |u| every profile is under 1e-12. The kernels return zero there, to keep clear of denormals.
CUTOFF = 8.0


def profile_values(profile: str, u: Tensor) -> Tensor:
    if profile == "bspline2":
        return ((1.5 - u.abs()).relu() ** 2 - 3 * (0.5 - u.abs()).relu() ** 2) / 2
    if profile == "bspline3":
        return ((2 - u.abs()).relu() ** 3 - 4 * (1 - u.abs()).relu() ** 3) / 6
    bell = torch.exp(-0.5 * u * u)
    if profile == "gaussian":
        return bell
    if profile == "mexican_hat":
        return (1 - u * u) * bell
    if profile == "morlet":
        return torch.cos(5 * u) * bell
    if profile == "dog":
        return -u * bell
    raise ValueError("Unknown profile " + profile)
