"""All that knows what earlier releases stored. Each thing is brought to today's form as it loads."""

from typing import Any

from ..settings import FORMAT_KEY, VERSION_KEY, checkpoint_meta
from . import runs, swap_files
from .runs import settings, settings_for, unrecorded_data

__all__ = ["checkpoint", "settings", "settings_for", "unrecorded_data"]


def checkpoint(content: dict[str, Any], file: str) -> dict[str, Any]:
    """What was read from a file of weights."""
    if file.lower().endswith(".safetensors"):
        return swap_files.as_checkpoint(content, file)
    meta = checkpoint_meta(content)
    if FORMAT_KEY in meta and VERSION_KEY not in meta:  # 0.3.0 began to record the release
        runs.record_frozen_mixers(content)
    if meta.get(VERSION_KEY) == "0.3.0":
        runs.record_reading(content)
    return content
