"""Composable token mixers for MetaFormer backbones. Importing it registers them with mmengine and timm."""

from . import preflight  # noqa: F401

# isort: split
from . import bases, mixers, openmmlab
from .errors import KanmixError
from .kan import *  # noqa: F403
from .kan import KANLinear, set_kan_path
from .models import ViK, load_weights
from .registry import BASES, MIXERS, build_mixer
from .swap import *  # noqa: F403
from .version import __version__

__all__ = [
    "BASES",
    "MIXERS",
    "KANLinear",
    "KanmixError",
    "ViK",
    "__version__",
    "bases",
    "build_mixer",
    "load_weights",
    "mixers",
    "openmmlab",
    "set_kan_path",
]
