"""The primitives of `expressions`, as vector code for the CPU kernels."""

import math
import operator
from collections.abc import Callable

import numpy as np

from ..expressions import fit, polynomial
from .llvm_writer import Value

# Adding this to a float32 rounds it to a whole number, which lands in the lowest bits.
ROUNDER = 1.5 * 2**23

EXP2 = fit(np.exp2, 5, -0.5, 0.5)
# log₂(1 + t) / t, where 1 + t is from √½ to √2.
LOG2 = fit(lambda t: np.log2(1 + t) / t, 8, 0.5**0.5 - 1, 2**0.5 - 1)


def _exp2(x: Value) -> Value:
    """2^x for x from −127, which gives zero, to 128, which gives infinity."""
    biased = x + (ROUNDER + 127)
    return polynomial(EXP2, x - (biased - (ROUNDER + 127))) * biased.shift_bits_left(23)


def _log2(x: Value) -> Value:
    exponent_bits = (x * 2**0.5).shift_bits_right(23)
    exponent = exponent_bits.add_to_bits(int(np.float32(ROUNDER).view(np.int32))) - (ROUNDER + 127)
    t = x / exponent_bits.shift_bits_left(23) - 1
    value = exponent + t * polynomial(LOG2, t)
    return (
        value.replace_where(x < 2.0**-126, -math.inf)
        .replace_where(x < 0, math.nan)
        .replace_where(x > 2e38, x)
    )


PRIMITIVES: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "mul": operator.mul,
    "reciprocal": lambda x: x.like(1) / x,
    "below": lambda a, b, then, otherwise: otherwise.replace_where(a < b, then),
    "up_to": lambda a, b, then, otherwise: otherwise.replace_where(a <= b, then),
    "round": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "log2": _log2,
    "exp2": lambda x: _exp2(x.at_least(-127).at_most(128)),
    "decay": lambda x: _exp2(x.at_least(-127)),
}
