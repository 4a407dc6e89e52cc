"""KAN layers, and what edits them."""

from .linear import KANLinear, set_kan_path

__all__ = ["KANLinear", "set_kan_path"]
