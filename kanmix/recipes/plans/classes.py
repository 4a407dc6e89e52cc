"""The plan for classes."""

from typing import Any

from ...devices import check_device
from ...errors import check_int
from ...models.arch import PRESETS
from ...models.u_decoder import stem_for
from ..backbones import ViK
from .base import Plan, Request, clamped, passes

HOST_RECIPE = "convnext-atto_folder"
#: Images under this side are learned as they are. Larger ones count as photos, which are cropped and shrunk.
_ICON_SIDE, _PHOTO_SIZE = 48, 64
#: From scratch on less, or on a CPU, the tiny preset learns more in the time.
_IMAGES_FOR_SMALL, _SIDE_FOR_SMALL = 10_000, 160
_LAST_MAP = 4
_BICUBIC = dict(backend="pillow", interpolation="bicubic")


def _is_full_size(request: Request) -> bool:
    if isinstance(request.backbone, ViK):
        return request.backbone.arch.strides()[-1] >= 32
    is_enough = len(request.images) >= _IMAGES_FOR_SMALL and request.images.short >= _SIDE_FOR_SMALL
    return is_enough and check_device().type != "cpu"


def plan_classes(request: Request) -> Plan:
    images = request.images
    if request.has_host:
        return Plan(HOST_RECIPE)
    if _is_full_size(request):
        return Plan("vik-contrast-small_folder-224px")
    plan, are_icons = Plan("vik-contrast-tiny_folder-32px"), images.short < _ICON_SIDE
    own_size = clamped(images.short // 4 * 4, 16, _ICON_SIDE) if are_icons else _PHOTO_SIZE
    size = own_size if request.size is None else check_int("--size", request.size, minimum=8)

    training: list[Any]
    if are_icons:
        fit = dict(type="ResizeEdge", scale=size, edge="short", **_BICUBIC)
        training = [fit, dict(type="RandomCrop", crop_size=size, padding=round(size / 16))]
    else:
        fit = dict(type="ResizeEdge", scale=round(size * 9 / 8), edge="short", **_BICUBIC)
        training = [dict(type="RandomResizedCrop", scale=size, crop_ratio_range=(0.35, 1.0), **_BICUBIC)]
    load, centre, pack = (
        dict(type="LoadImage"),
        dict(type="CenterCrop", crop_size=size),
        dict(type="PackInputs"),
    )
    plan.set_pipelines([load, *training, pack], [load, fit, centre, pack])
    plan.lines.append(f"Input: {size}×{size}, {'shifted' if are_icons else 'cropped and scaled'} at random")

    # Stages are added until the last map is about 4 wide.
    tiny, stride = PRESETS["contrast_tiny"], 2 if size < 2 * _PHOTO_SIZE else 4
    more = max(0, (size // (stride * _LAST_MAP)).bit_length() - len(tiny.dims))
    dims, depths = (*tiny.dims, *[tiny.dims[-1]] * more), (*tiny.depths, *[1] * more)
    arch = dict(preset="contrast_tiny", dims=dims, depths=depths, **stem_for(stride))
    plan.settings |= {"model.backbone.arch": arch, "model.backbone.img_size": size}
    if request.backbone is None:
        plan.lines.append(f"Model: ViK with {len(dims)} stages, from a stride of {stride}")
    batch = 32 if len(images) < 2_000 else 64
    plan.set_length(request.epochs, passes(len(images), 10_000, 11, least=10, most=60), len(images), batch)
    return plan
