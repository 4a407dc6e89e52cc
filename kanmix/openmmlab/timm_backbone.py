"""Any timm model as the backbone of a classifier, a detector or a segmenter."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import timm
import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from timm.layers import to_2tuple
from torch import Tensor, nn

from ..checkpoints.hosts import check_timm_model
from ..checkpoints.pretrained import load_pretrained
from ..errors import KanmixError, check_size
from ..modes import evaluating
from ..swap.overriding import overriding
from .swap_mixers import check_init_cfg

_PROBED_SIZE = (256, 256)
#: A stride within this factor of the wanted one is that one, but for rounding at the borders.
_SAME_STRIDE = 1.1


class _Tap(NamedTuple):
    """One of the model's maps; and the stride to resample it to, if its own is not the one that is wanted."""

    map_index: int
    own_stride: int
    stride: int | None


@MODELS.register_module()
def TimmBackbone(
    model_name: str,
    img_size: int | Sequence[int] | None = None,
    in_channels: int = 3,
    strides: Sequence[int] | None = None,
    aligned: bool = False,
    num_classes: int = 0,
    init_cfg: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> nn.Module:
    """The timm model itself, with its own keys, made to return a tuple. Building it needs no network.

    Args:
        model_name: an architecture for `timm.create_model`, which also gets any further arguments.
        img_size: the side, or (height, width), for a model that is built for one size.
        strides: give normed (B, C, H, W) maps of these strides. Where the model has none, as a ViT, the
            nearest is resampled. None gives the pooled features that the model's classifier would get.
        aligned: resample each cell from where it lies in the image. If False, the map is stretched over the
            image, which shifts it where the patches do not fill the image exactly. New runs set it.
        num_classes: keep a classifier, and give its logits, for a `LogitsHead`.
        init_cfg: dict(type='Pretrained', checkpoint=...), with a timm name (also hf-hub: and local-dir:), a
            file or a run's folder. `init_weights` loads it, strictly.

    Examples:
        >>> from kanmix.openmmlab.timm_backbone import TimmBackbone
        >>> backbone = TimmBackbone("test_convnext", strides=[8, 16])
        >>> [tuple(each.shape) for each in backbone(torch.randn(1, 3, 64, 64))]
        [(1, 32, 8, 8), (1, 48, 4, 4)]
    """
    check_timm_model(model_name)
    check_init_cfg(init_cfg, "TimmBackbone")
    if arguments.keys() & {"pretrained", "checkpoint_path", "features_only"}:
        raise KanmixError("TimmBackbone takes its weights from init_cfg, and gives maps with strides.")
    arguments["in_chans"] = in_channels
    if img_size is not None and timm.get_pretrained_cfg_value(model_name, "fixed_input_size"):
        arguments["img_size"] = check_size("img_size", img_size)
    model: Any = timm.create_model(model_name, num_classes=num_classes, **arguments)
    whole, classifiers = list(model.state_dict()), model.pretrained_cfg.get("classifier") or ()
    if strides is not None:
        size = arguments.get("img_size", _PROBED_SIZE)
        taps = _choose_maps(model, torch.zeros(1, in_channels, *size), strides)
        model.prune_intermediate_layers(
            sorted({tap.map_index for tap in taps}), prune_norm=True, prune_head=True
        )
    #: The starts of the keys that a checkpoint may have, and this model does without.
    model.spare_keys = ()
    if not num_classes:
        heads = [classifiers] if isinstance(classifiers, str) else classifiers
        model.spare_keys = (*(set(whole) - model.state_dict().keys()), *(f"{name}." for name in heads))
    model.timm_arguments, model.init_cfg, model.is_init = arguments, init_cfg, False
    forward = (_in_a_tuple,) if strides is None else (_maps, taps, aligned)
    initialising: Any = overriding(model.__class__, "init_weights", _init_weights)
    model.__class__ = overriding(initialising, "forward", *forward)
    return model


def _choose_maps(model: Any, images: Tensor, strides: Sequence[int]) -> tuple[_Tap, ...]:
    """For each stride, the last map that is nearest to it."""
    with evaluating(model), torch.no_grad():
        own = [
            images.shape[2] / x.shape[2] for x in model.forward_intermediates(images, intermediates_only=True)
        ]
    patch = to_2tuple(getattr(getattr(model, "patch_embed", None), "patch_size", 1))[0]
    taps = []
    for stride in strides:
        distance, last = min((abs(math.log(each / stride)), -index) for index, each in enumerate(own))
        # The probe need not hold whole patches, so it tells the map's stride only roughly.
        own_stride = round(patch * 2 ** round(math.log2(own[-last] / patch)))
        taps.append(_Tap(-last, own_stride, stride if distance > math.log(_SAME_STRIDE) else None))
    return tuple(taps)


def _in_a_tuple(model: nn.Module, forward: Any, images: Tensor) -> tuple[Tensor]:
    return (forward(model, images),)


def _maps(model: Any, _: Any, taps: Sequence[_Tap], aligned: bool, images: Tensor) -> tuple[Tensor, ...]:
    indices = sorted({tap.map_index for tap in taps})
    found = model.forward_intermediates(images, indices=indices, stop_early=True, intermediates_only=True)
    maps = []
    for index, own_stride, stride in taps:
        # Hosts' maps differ a hundredfold in size. Normed, they all suit one neck and one rate.
        x = found[indices.index(index)].movedim(1, -1)
        x = F.layer_norm(x, x.shape[-1:]).movedim(-1, 1).contiguous()
        if stride is not None:
            size = [(side + stride - 1) // stride for side in images.shape[2:]]
            x = _sampled(x, size, stride / own_stride) if aligned else F.interpolate(x, size, mode="bilinear")
        maps.append(x)
    return tuple(maps)


def _sampled(x: Tensor, size: Sequence[int], step: float) -> Tensor:
    """Bilinearly, in cells that are `step` times as large as the map's, counted from its top left corner."""
    for axis, count in enumerate(size, start=2):
        places = ((torch.arange(count, device=x.device) + 0.5) * step - 0.5).clamp(min=0)
        before, after = (
            x.index_select(axis, (places.long() + offset).clamp(max=x.shape[axis] - 1)) for offset in (0, 1)
        )
        share = (places - places.floor()).to(x.dtype)
        x = before + (after - before) * (share[:, None] if axis == 2 else share)
    return x


def has_idle_parameters(model: nn.Module) -> bool:
    """Whether a TimmBackbone in the model has layers that feed none of its outputs, which DDP must be told."""
    for host in (module for module in model.modules() if hasattr(module, "timm_arguments")):
        arguments: Any = host.timm_arguments
        if not (trained := [parameter for parameter in host.parameters() if parameter.requires_grad]):
            continue
        images = trained[0].new_zeros(1, arguments["in_chans"], *arguments.get("img_size", _PROBED_SIZE))
        try:
            with evaluating(host), torch.enable_grad():
                total = torch.stack([output.sum() for output in host(images)]).sum()
                gradients = torch.autograd.grad(total, trained, allow_unused=True)
        except (AssertionError, KanmixError, RuntimeError):  # new mixers may take one size only
            return True
        if any(gradient is None for gradient in gradients):
            return True
    return False


def _init_weights(model: Any, _: Any) -> None:
    """timm has initialised the model as it built it."""
    if model.init_cfg and not model.is_init:
        load_pretrained(model, model.init_cfg["checkpoint"], model.init_cfg.get("prefix"))
    model.is_init = True


@MODELS.register_module()
def LogitsHead(num_classes: int) -> nn.Module:
    """For a backbone that holds its own classifier."""
    from mmpretrain.models import ClsHead  # it needs the stand-ins for mmcv's operators first

    head = ClsHead()
    head.register_forward_pre_hook(functools.partial(_check_class_count, num_classes))
    return head


def _check_class_count(count: int, head: nn.Module, inputs: tuple[Sequence[Tensor]]) -> None:
    if (own := inputs[0][-1].shape[1]) != count:
        raise KanmixError(f"The model tells {own} classes apart, and the data has {count}.")
