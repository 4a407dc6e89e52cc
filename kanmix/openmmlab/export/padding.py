"""The padding of OpenMMLab's data preprocessors, in operators that export."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def padded(images: Tensor, preprocessor: Any) -> Tensor:
    """As a data preprocessor of mmpretrain, mmdet or mmseg pads in a test: on the right and below."""
    asked = getattr(preprocessor, "test_cfg", None) or {}
    multiple = asked.get("size_divisor") or getattr(preprocessor, "pad_size_divisor", 1)
    if multiple == 1 and not asked.get("size"):
        return images
    below, right = (
        torch.sym_max((side + multiple - 1) // multiple * multiple, least) - side
        for side, least in zip(images.shape[2:], asked.get("size") or (0, 0), strict=True)
    )
    value = preprocessor.pad_val if asked else preprocessor.pad_value
    padding: Any = (0, right, 0, below)
    return F.pad(images, padding, value=value)
