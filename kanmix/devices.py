"""Choosing the device to run on."""

import torch
from mmengine.device import get_device

from .errors import KanmixError


def check_device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or get_device()).device
    except (RuntimeError, AssertionError) as error:
        raise KanmixError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from error
