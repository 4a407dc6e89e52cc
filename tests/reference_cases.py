"""The reference cases in tests/data. Their weights and inputs follow from each tensor's name and shape."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch

DATA = Path(__file__).parent / "data"


def named_tensor(name, shape):
    z = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if name == "input" or name.endswith(".mu"):
        value = z
    elif name.endswith("spline_weight"):
        value = z / math.sqrt(shape[0])
    elif len(shape) > 1:
        value = z / math.sqrt(math.prod(shape[1:]))
    elif "norm" in name and name.endswith("weight"):
        value = 1 + 0.3 * z
    else:
        value = 0.3 * z
    return torch.from_numpy(value.astype(np.float32))


def load_case(name):
    """The case's file, its weights in the authors' layout, and its input."""
    case = json.loads((DATA / f"{name}.json").read_text())
    weights = {key: named_tensor(key, shape) for key, shape in case["weight_shapes"].items()}
    return case, weights, named_tensor("input", case["input_shape"])


def relative_error(actual, expected):
    """The largest difference, as a share of the largest expected value."""
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu()
    difference = actual.detach().cpu().double().reshape(expected.shape) - expected
    return (difference.abs().max() / expected.abs().max().clamp_min(1e-30)).item()
