"""The settings that a checkpoint was trained with. It records them as the text of a config, which is never run."""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..literals import literal

#: In a checkpoint's `meta`: the version of its format, and the release that saved it. A run's config has that too.
FORMAT_KEY, VERSION_KEY = "kanmix_format", "kanmix_version"
#: They build layers and nothing else, whatever their arguments are.
_OUR_BACKBONES = ("ViK", "TimmBackbone", "TransformersBackbone", "SwapMixers")


def checkpoint_meta(checkpoint: Mapping[str, Any]) -> Mapping[str, Any]:
    meta = checkpoint.get("meta")
    return meta if isinstance(meta, Mapping) else {}


def settings_in(config_text: str) -> dict[str, Any]:
    """Each top-level setting that is made of plain values."""
    settings = {}
    with suppress(SyntaxError):  # mmengine prints an object in a config as its repr
        for statement in ast.parse(config_text).body:
            if isinstance(statement, ast.Assign):
                with suppress(TypeError, ValueError):
                    settings[ast.unparse(statement.targets[0])] = literal(statement.value)
    return settings


def recorded_settings(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """For comparing, and never for building. Empty for a file of weights alone."""
    return settings_in(str(checkpoint_meta(checkpoint).get("cfg", "")))


def recorded_backbone(checkpoint: Mapping[str, Any]) -> dict[str, Any] | None:
    """The one part of a checkpoint's settings that may be built."""
    model = recorded_settings(checkpoint).get("model")
    return safe_backbone(model.get("backbone")) if isinstance(model, Mapping) else None


def safe_backbone(settings: Any) -> dict[str, Any] | None:
    """A backbone's settings that came from a data file, with no source of weights. None unless it is one of ours.

    mmengine imports and calls whatever a `type` or a `_scope_` names, so a data file may choose neither.
    """
    if not isinstance(settings, Mapping) or settings.get("type") not in _OUR_BACKBONES:
        return None
    safe = {key: value for key, value in settings.items() if key not in ("init_cfg", "_scope_")}
    if safe["type"] == "SwapMixers":
        safe["backbone"] = safe_backbone(safe.get("backbone"))
        return safe if safe["backbone"] else None
    return safe


def nested_dicts(part: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a part of a config."""
    if isinstance(part, dict):
        yield part
    if isinstance(part, dict | list | tuple):
        for child in part.values() if isinstance(part, dict) else part:
            yield from nested_dicts(child)


def _leaves(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for part, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(child, f"{key}.{part}" if key else str(part))
    elif value is not None:
        yield key, value


def by_dotted_key(settings: Mapping[str, Any]) -> dict[str, Any]:
    return dict(_leaves(settings, ""))


def differences(
    first: Mapping[str, Any], second: Mapping[str, Any], *within: str
) -> Iterator[tuple[str, Any, Any]]:
    """Each dotted key under one of `within` at which two sets of settings differ, with its two values."""
    one, other, prefixes = by_dotted_key(first), by_dotted_key(second), tuple(f"{key}." for key in within)
    for key in sorted(one.keys() | other.keys()):
        if f"{key}.".startswith(prefixes) and one.get(key) != other.get(key):
            yield key, one.get(key), other.get(key)
