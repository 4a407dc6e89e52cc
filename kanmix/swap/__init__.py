"""Swapping mixers into other people's backbones, and distilling what they had learned."""

from . import hosts  # noqa: F401
from .core import swap_mixers
from .distillation import distill, start_as_average
from .from_config import SwapMixers
from .pretrained import SwapResult, swap_pretrained
from .probe import Site
from .report import SwapReport
from .rule import SwapRule, register_swap_rule
from .saving import load_swapped

__all__ = [
    "Site",
    "SwapMixers",
    "SwapReport",
    "SwapResult",
    "SwapRule",
    "distill",
    "load_swapped",
    "register_swap_rule",
    "start_as_average",
    "swap_mixers",
    "swap_pretrained",
]
