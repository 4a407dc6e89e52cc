"""Swapping mixers into other backbones."""
