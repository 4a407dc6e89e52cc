"""Basis functions, one file for each family."""

from .base import Basis
from .bspline import BSpline
from .rbf import RBF
from .wavelet import Wavelet

__all__ = ["RBF", "BSpline", "Basis", "Wavelet"]
