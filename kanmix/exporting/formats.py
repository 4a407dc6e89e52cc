"""The kinds of exported file."""

import os
from pathlib import Path
from types import ModuleType

from ..errors import unknown
from ..extras import require
from . import onnx_file, program_file

_FORMATS = {".onnx": onnx_file, ".pt2": program_file}


def is_exported(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in _FORMATS and not os.path.isdir(path)


def format_of(path: Path, writing: bool) -> ModuleType:
    """The module with the file's `write` and `read`, provided that what they need is installed."""
    if path.suffix.lower() not in _FORMATS:
        raise unknown("suffix for --out:", path.suffix, _FORMATS)
    module = _FORMATS[path.suffix.lower()]
    if module is onnx_file:
        require("export", "ONNX", modules=None if writing else ["onnxruntime"])
    return module
