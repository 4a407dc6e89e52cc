"""Composable token mixers for MetaFormer backbones. Importing it registers them with timm and OpenMMLab."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any


def _is_the_command() -> bool:
    """Whether this process is `kanmix ...` or `python -m kanmix ...`."""
    program = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else "".join(sys.argv[:1])
    return os.path.basename(program).removesuffix(".exe") == __name__


def __getattr__(name: str) -> Any:
    """Serves plug-ins, which use these names while `api` is still loading them, and the command."""
    return getattr(importlib.import_module(".api", __name__), name)


# The command reads its arguments and sets up its process first, and only then loads PyTorch.
if TYPE_CHECKING or not _is_the_command():
    from .api import *  # noqa: F403
    from .api import __all__ as __all__
