"""Hooks that refine and regularise KAN layers while they train."""

from .layout_hook import KANLayoutHook
from .refine_hook import KANRefineHook
from .regularizer_hook import KANRegularizerHook

__all__ = ["KANLayoutHook", "KANRefineHook", "KANRegularizerHook"]
