"""Up to 0.3.0 the paper's global mapping was resampled with no regard to its patches.

A detector or a segmenter trains on maps of many sizes, so its weights belong to that rule.
"""

from collections.abc import Mapping
from typing import Any

from ..settings import nested_dicts

_PAPER = "MultiPatchRBFKAN"
#: The presets that have the paper's mixer.
_MIXERS = dict(
    tiny=dict(type=_PAPER, patch=dict(patch_size=4), global_map=dict(rank=16)), small=_PAPER, base=_PAPER
)


def keep_rule(config: Mapping[str, Any]) -> None:
    """In place."""
    if config.get("default_scope") not in ("mmdet", "mmseg"):
        return
    for part in list(nested_dicts(config.get("model"))):
        if part.get("type") == "ViK" and not part.get("mixer"):
            arch = part.get("arch", "small")
            arch = arch if isinstance(arch, Mapping) else dict(preset=arch)
            if own := arch.get("mixer") or _MIXERS.get(arch.get("preset", "small")):
                part["mixer"] = own
        if part.get("type") in ("ViK", "SwapMixers") and part.get("mixer"):
            part["mixer"] = _with_period_one(part["mixer"])


def _with_period_one(mixer: Any) -> Any:
    if isinstance(mixer, list | tuple):
        return type(mixer)(map(_with_period_one, mixer))
    mixer = dict(type=mixer) if mixer == _PAPER else mixer
    if not isinstance(mixer, Mapping):
        return mixer
    mixer = {key: value if key == "type" else _with_period_one(value) for key, value in mixer.items()}
    part = mixer.get("global_map", {})
    part = dict(type=part) if isinstance(part, str) else part
    if (
        mixer.get("type") == _PAPER
        and part is not None
        and part.get("type", "LowRankGlobal") == "LowRankGlobal"
    ):
        mixer["global_map"] = {"period": 1, **part}
    return mixer
