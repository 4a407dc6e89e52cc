"""Lets ViK and the mixers take any norm that is registered with OpenMMLab."""

from typing import Any

from mmengine.registry import MODELS

from ..mixers import norms

_SCOPES = ("", "mmengine", "mmpretrain", "mmdet", "mmseg")


def _registered(name: str) -> Any:
    """As `MODELS.get`, which would also import whatever module an unregistered name spells."""
    scope, _, key = name.rpartition(".")
    if scope not in _SCOPES and scope not in MODELS.children:
        return None
    with MODELS.switch_scope_and_registry(scope or None) as registry:
        registry.import_from_location()
        return registry.module_dict.get(key) or MODELS.module_dict.get(key)


norms.other_registries.append(_registered)
