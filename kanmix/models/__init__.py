"""ViK, in its OpenMMLab and timm faces, and the loading of weights."""

from .checkpoint_file import allow_training_state
from .timm_vik import ViKClassifier
from .vik import ViK
from .weights import load_weights

allow_training_state()

__all__ = ["ViK", "ViKClassifier", "load_weights"]
