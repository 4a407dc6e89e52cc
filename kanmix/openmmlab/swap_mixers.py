"""A swap or a graft in an OpenMMLab config."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.logging import print_log
from mmengine.registry import MODELS, DefaultScope, Registry
from torch import Tensor, nn

from ..checkpoints.pretrained import load_pretrained
from ..checkpoints.swapped import Swap
from ..errors import KanmixError
from ..registry import PartConfig
from ..swap.adapters import adapter_of
from ..swap.core import apply_swap
from ..swap.host_init import HostInit
from ..swap.sites import Where, find_sites


# The root registry, so that a bare type='SwapMixers' resolves under mmpretrain, mmdet and mmseg alike.
@MODELS.register_module()
def SwapMixers(
    backbone: Mapping[str, Any],
    mixer: PartConfig = "MultiPatchRBFKAN",
    input_size: int | Sequence[int] = (224, 224),
    where: Where = None,
    keep_projections: bool = False,
    output_scale: float | None = None,
    init_cfg: Mapping[str, Any] | None = None,
    graft: bool = False,
    context: bool = False,
    freeze_with_host: bool = False,
    inherit: bool = False,
) -> nn.Module:
    """Build `backbone`, swap its mixers or `graft` new ones on, and return it, so its class and keys stay.

    Weights of the plain host go in the `init_cfg` of `backbone`. Weights of a model that got its mixers
    in the same way go in this `init_cfg`, of type 'Pretrained'. The host's `frozen_stages` and `norm_eval`
    hold such mixers too, and new ones only if `freeze_with_host`. The rest are `swap_mixers`'s arguments.

    Examples:
        >>> backbone = dict(type="mmpretrain.TIMMBackbone", model_name="test_convnext", features_only=True)
        >>> print("Log:"); host = kanmix.SwapMixers(backbone, "Pooling", 64, graft=True)  # doctest: +ELLIPSIS
        Log:...
        >>> len(host(torch.randn(1, 3, 64, 64)))
        4
    """
    check_init_cfg(init_cfg, "SwapMixers", " It is for swapped weights; the host's own go inside `backbone`.")
    host = _registry_for(backbone).build(backbone)
    swap = Swap(mixer, input_size, where, keep_projections, output_scale, graft, context, inherit)
    report = host.swap_report = apply_swap(host, swap)
    print_log(f"{'Grafted' if graft else 'Swapped'} mixers in {type(host).__name__}:\n{report}", "current")
    if getattr(getattr(host, "timm_model", None), "output_fmt", None) == "NHWC":
        host.register_forward_hook(_channels_first)
    if init_cfg is not None:
        _load_at_init(host, init_cfg)
    if init_cfg is not None or freeze_with_host:
        _freeze_with_host(host)
    host.train(host.training)  # applies `frozen_stages`, before DDP counts the parameters
    return host


def check_init_cfg(init_cfg: Any, owner: str, advice: str = "") -> None:
    if init_cfg is not None and not (
        isinstance(init_cfg, Mapping)
        and init_cfg.get("type") == "Pretrained"
        and {"checkpoint"} <= init_cfg.keys() <= {"type", "checkpoint", "prefix"}
    ):
        raise KanmixError(
            f"The init_cfg of {owner} must be dict(type='Pretrained', checkpoint=..., prefix=...), "
            f"not {init_cfg!r}.{advice}"
        )


def _channels_first(backbone: nn.Module, inputs: Any, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """TIMMBackbone passes timm's channels-last maps on, and every neck would misread them."""
    return tuple(x.permute(0, 3, 1, 2).contiguous() if x.ndim == 4 else x for x in maps)


def _load_at_init(host: Any, init_cfg: Mapping[str, Any]) -> None:
    if not isinstance(getattr(host, "init_weights", None), HostInit):
        raise KanmixError(f"init_cfg needs a host with init_weights, which {type(host).__name__} lacks.")
    host.is_init = False  # a TIMMBackbone with weights claims to need nothing more
    host.init_weights.then = functools.partial(
        load_pretrained, source=init_cfg["checkpoint"], prefix=init_cfg.get("prefix")
    )


def _freeze_with_host(host: nn.Module) -> None:
    for site in find_sites(host):
        if adapter := adapter_of(site.module):
            adapter.is_new = False
            own = set(site.block.parameters()) - set(adapter.new_parameters())
            if own and not any(parameter.requires_grad for parameter in own):  # some hosts freeze only once
                adapter.requires_grad_(False)


def _registry_for(backbone: Mapping[str, Any]) -> Registry:
    """A Runner sets the scope. Outside one, take the one imported library that has this backbone."""
    if not isinstance(backbone, Mapping) or "type" not in backbone:
        raise KanmixError(
            f"backbone must be a config such as dict(type='SwinTransformer'), not {backbone!r}."
        )
    kind = backbone["type"]
    scoped = DefaultScope.get_current_instance() is not None or "_scope_" in backbone
    if scoped or not isinstance(kind, str) or MODELS.get(kind) is not None:
        return MODELS
    owners = [registry for registry in MODELS.children.values() if registry.get(kind) is not None]
    if len(owners) != 1:
        names = [f"{registry.scope}.{kind}" for registry in owners] or [f"mmpretrain.{kind}"]
        raise KanmixError(
            f"No scope is set, so name the backbone's library: type={' or '.join(map(repr, names))}."
        )
    return owners[0]
