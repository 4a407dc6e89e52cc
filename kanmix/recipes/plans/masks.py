"""The plan for masks."""

import math
import statistics
from typing import Any

from ...data.description import Part
from ...data.mask_values import training_scheme, value_names
from ...errors import check_int
from ...models.u_decoder import stem_for, width_at
from ...models.windows import ALIGNMENT
from ...openmmlab.loading import DEFAULT_GIB
from .base import Plan, Request, clamped, passes, power_of_two

#: A class with more of the pixels than this is the ground on which the others lie.
_GROUND_SHARE = 0.5
#: Images are shrunk only if their regions are thicker than the deepest stage sees, and the thinnest can spare it.
_THICKEST, _THINNEST = 64, 12
#: The positions of the finest map in a batch.
_BATCH_POSITIONS = 2**15
#: So many pixels, learned at full resolution, get so many epochs: from scratch, and from a host.
_USUAL_WORK, _USUAL_PASSES, _HOST_PASSES = 5e6, 20, 11


def plan_masks(request: Request) -> Plan:
    if request.weights and request.weights.has_part("decode_head.scale_heads"):  # its heads may be kept
        return Plan("fpn_convnext-atto_masks" if request.has_host else "fpn_vik-plus-tiny_masks")
    images, plan = request.images, Plan("unet_vik-contrast_masks")
    scheme = training_scheme(images.description, None)
    regions = images.regions(value_names(images.description, Part(list(images.samples), ""), scheme))
    objects = [region for region in regions.values() if region[0] <= _GROUND_SHARE] or [(1, images.short)]
    rarest, thicknesses = min(share for share, _ in objects), [thickness for _, thickness in objects]
    plan.lines.append(
        f"Regions: {min(thicknesses):.1f} to {max(thicknesses):.1f} px thick; the rarest class has "
        f"{rarest:.1%} of the pixels"
    )

    scale = min(1, max(_THICKEST / max(thicknesses), _THINNEST / min(thicknesses)))
    if request.size is not None:
        scale = check_int("--size", request.size, minimum=ALIGNMENT) / images.long
    elif scale > 3 / 4:
        scale = 1
    long, short = round(scale * images.long), max(1, round(scale * images.short))
    is_resized = request.size is not None or scale != 1
    resize = [dict(type="Resize", scale=(long, long), keep_ratio=True)] if is_resized else []

    finest = power_of_two(scale * statistics.median(thicknesses) / 3, 1, 4)
    deepest = power_of_two(scale * max(thicknesses) / 3, 4 * finest, ALIGNMENT)
    if request.weights and (kept := request.weights.model_setting("finest_stride")) in (1, 2, 4):
        finest = kept
    crop = math.ceil(min(max(64, 6 * deepest), short) / ALIGNMENT) * ALIGNMENT
    # With rare objects, a crop from anywhere would mostly show none.
    centred = 1 / 3 if rarest < 0.05 else 0
    load, masks = (
        dict(type="LoadImageFromFile", backend_args=dict(backend="kanmix")),
        dict(type="LoadAnnotations"),
    )
    cropping, pack = (
        dict(type="BalancedCrop", side=crop, centred=round(centred, 2)),
        dict(type="PackSegInputs"),
    )
    plan.set_pipelines(
        [load, masks, *resize, cropping, pack], [load, *resize, masks, pack], "dataset.dataset"
    )
    at_scale = f"of images resized to {long}×{short}" if is_resized else "at the images' own scale"
    around = ", a third of them around a random class" if centred else ""
    plan.lines.append(f"Input: crops of {crop}×{crop} {at_scale}{around}")

    strides = [finest << stage for stage in range((deepest // finest).bit_length())]
    shape: Any = dict(dims=tuple(map(width_at, strides)), depths=(1,) * len(strides), **stem_for(finest))
    repeats = max(1, long * short // crop**2)
    plan.settings |= {
        "model.backbone.arch": dict(preset="contrast_tiny", **shape),
        "model.backbone.img_size": crop,
        "model.backbone.out_indices": tuple(range(len(strides))),
        "model.crop": crop,
        "model.finest_stride": finest,
        "train_dataloader.dataset.times": repeats,  # so that an epoch covers the images about once
    }
    if len(regions) > 2:  # with two classes, the Dice in the loss is balance enough
        plan.settings["model.decode_head.loss_decode.power"] = 0.5
    if 4 * len(images) * long * short < DEFAULT_GIB * 2**30:  # without workers, they stay in memory
        plan.settings["train_dataloader.num_workers"] = 0
    down_to = "" if request.backbone else f", down to a stride of {deepest}"
    plan.lines.append(f"Model: U-shaped, from a stride of {finest}{down_to}")
    work = len(images) * long * short / finest  # a map of twice the stride is twice as wide
    epochs = passes(work, _USUAL_WORK, _HOST_PASSES if request.has_host else _USUAL_PASSES, least=6, most=100)
    batch = clamped(_BATCH_POSITIONS * (finest / crop) ** 2, 2, 8)
    plan.set_length(request.epochs, epochs, len(images) * repeats, batch)
    return plan
