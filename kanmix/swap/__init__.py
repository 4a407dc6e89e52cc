"""Swapping and grafting mixers into other people's backbones."""

from . import hosts, timm_model  # noqa: F401
from .core import graft_mixers, swap_mixers
from .loading import load_swapped
from .report import SwapReport
from .rule import SwapRule, register_swap_rule
from .sites import Site

__all__ = [
    "Site",
    "SwapReport",
    "SwapRule",
    "graft_mixers",
    "load_swapped",
    "register_swap_rule",
    "swap_mixers",
]
