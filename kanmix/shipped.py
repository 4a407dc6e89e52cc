"""Where the configs that come with kanmix are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
#: Inside the package once it is installed, and beside it in a checkout.
CONFIG_ROOT = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    """The configs that come with kanmix, by name."""
    files = sorted(CONFIG_ROOT.rglob("*.py"))
    return {f.stem: f for f in files if not any(p.startswith("_") for p in f.relative_to(CONFIG_ROOT).parts)}
