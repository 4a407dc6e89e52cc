"""The norm of a (B, C, H, W) map, from a config in mmcv's form such as dict(type="GN", num_groups=8)."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import KanmixError, unknown
from ..ops.group_norm import HAS_CPU_FAULT, GuardedGroupNorm


class LayerNorm2d(nn.LayerNorm):
    """LayerNorm over the channels of each position."""

    def forward(self, x: Tensor) -> Tensor:
        normed = F.layer_norm(x.permute(0, 2, 3, 1), self.normalized_shape, self.weight, self.bias, self.eps)
        return normed.permute(0, 3, 1, 2).contiguous()


_NORMS: dict[str, type[nn.Module]] = {
    "BN": nn.BatchNorm2d,
    "BN2d": nn.BatchNorm2d,
    "SyncBN": nn.SyncBatchNorm,
    "GN": GuardedGroupNorm if HAS_CPU_FAULT else nn.GroupNorm,
    "IN": nn.InstanceNorm2d,
    "IN2d": nn.InstanceNorm2d,
    "LN": nn.LayerNorm,
    "LN2d": LayerNorm2d,
    "mmpretrain.LN2d": LayerNorm2d,
}
#: Each gives the class that another library has registered under a name, or None. `kanmix.openmmlab` adds one.
other_registries: list[Callable[[str], Any]] = []


def norm_factory(norm_cfg: Mapping[str, Any] | None) -> Callable[[int], nn.Module]:
    """What builds the norm for a width. The default is GroupNorm with one group."""
    return partial(_build_norm, dict(type="GN", num_groups=1) if norm_cfg is None else norm_cfg)


def _build_norm(norm_cfg: Mapping[str, Any], dim: int) -> nn.Module:
    if not isinstance(norm_cfg, Mapping) or "type" not in norm_cfg:
        raise KanmixError(f"A norm's config is a dict such as dict(type='BN'), not {norm_cfg!r}.")
    if any(
        isinstance(value, Mapping | list | tuple) for value in norm_cfg.values()
    ):  # OpenMMLab would build them
        raise KanmixError(f"A norm's arguments are plain values, unlike those of {dict(norm_cfg)}.")
    arguments = {"eps": 1e-5, **norm_cfg}
    kind, learns = _norm_class(arguments.pop("type")), arguments.pop("requires_grad", True)
    if kind is nn.LayerNorm:  # it would norm along the width wherever that equals `dim`
        raise KanmixError("The norm 'LN' norms the last axis, not the channels. Use 'LN2d'.")
    try:
        norm = kind(num_channels=dim, **arguments) if kind is _NORMS["GN"] else kind(dim, **arguments)
    except (TypeError, ValueError) as error:
        raise KanmixError(f"Cannot build the norm {dict(norm_cfg)}: {error}") from error
    return norm.requires_grad_(learns)


def _norm_class(kind: Any) -> type[nn.Module]:
    """The name may come from a file of weights, so it never causes an import of what it names."""
    found = kind
    if isinstance(kind, str):
        module, _, name = kind.rpartition(".")  # a config that held a class is saved with its dotted name
        imported = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        found = (
            _NORMS.get(kind)
            or imported
            or next(filter(None, (find(kind) for find in other_registries)), None)
        )
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise unknown("norm type", kind, _NORMS.keys() - {"LN"})
    return _NORMS["GN"] if found is nn.GroupNorm else found
