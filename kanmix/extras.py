"""The optional parts of an install, and the one error that names a missing part."""

import importlib.metadata
import importlib.util
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .errors import KanmixError

OPENMMLAB = ("mmengine", "mmcv", "mmpretrain")
#: The modules by which each extra of pyproject.toml shows that it is installed.
MODULES = {
    "train": (*OPENMMLAB, "sklearn"),
    "det": ("mmdet",),
    "seg": ("mmseg", "ftfy", "regex"),
    "export": ("onnx", "onnxruntime", "onnxscript"),
    "transformers": ("transformers",),
}

#: Why an extra that is installed could not be imported. Importing it again would fail in some other way.
failures: dict[str, Exception] = {}


class MissingExtraError(KanmixError, ImportError):
    """An extra is not installed, or does not work."""


def require(extra: str, subject: str = "This", modules: Sequence[str] | None = None) -> None:
    """Raise unless `extra` is there. `subject` is what needs it, and `modules` the part that it needs, if not all."""
    needs = f"{subject} needs kanmix's extra {extra!r}"
    if absent := [name for name in modules or MODULES[extra] if not importlib.util.find_spec(name)]:
        raise MissingExtraError(f"{needs} (not installed: {', '.join(absent)}). {_how_to_install(extra)}")
    if error := failures.get(extra):
        raise MissingExtraError(
            f"{needs}, which is installed and fails to import. {_cause(error)}"
        ) from error


def stand_in(extra: str, name: str) -> Callable[..., NoReturn]:
    """Takes the place of a function or class whose extra is missing, so that only calling it is an error."""

    def missing(*args: Any, **kwargs: Any) -> NoReturn:
        require(extra, name)
        raise MissingExtraError(f"The extra {extra!r} was missing when kanmix was imported. Restart Python.")

    missing.__doc__ = f"`{name}` needs the extra {extra!r}."
    return missing


def _how_to_install(extra: str) -> str:
    has_own_mmcv = importlib.util.find_spec("mmcv") and not any(
        importlib.metadata.distributions(name="mmcv-lite")
    )
    if extra in ("train", "det", "seg") and has_own_mmcv:
        return "The extra would write over your build of mmcv, so install just those packages: see docs/install.md."
    return f"In kanmix's folder, run: pip install '.[{extra}]'"


def _cause(error: Exception) -> str:
    cause = f"{type(error).__name__}: {error}"
    if not re.search(r"lib(GL|glib|gthread|xcb)\S*\.so", cause):
        return cause
    return (
        f"OpenCV, which mmcv needs, cannot load a system library ({error}). Either install the libraries:\n"
        "    apt-get install libgl1 libglib2.0-0\n"
        "or replace OpenCV by its headless build:\n"
        "    pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
    )
