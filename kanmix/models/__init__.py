"""ViK, as a backbone and as a timm model."""

from .timm_vik import ViKClassifier
from .vik import ViK

__all__ = ["ViK", "ViKClassifier"]
