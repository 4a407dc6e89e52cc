"""Checking a mixer against the contract that ViK, the swap, training and export rely on."""

from .report import MixerReport
from .run import check_mixer

__all__ = ["MixerReport", "check_mixer"]
