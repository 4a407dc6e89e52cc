"""The plan for boxes."""

import math
from typing import Any

import numpy as np

from ...errors import check_int
from ...models.u_decoder import stem_for
from ...models.windows import ALIGNMENT
from .base import Plan, Request, clamped, passes

#: The side, in pixels, at which an object is found well. Under two thirds of it, the maps must be finer.
_SMALL_OBJECT = 20
_SMALLEST_SIZE, _LARGEST_SIZE = 256, 1344
#: The anchors of a level reach this many times the size of its smallest.
_LEVEL_REACH = 2 ** (2 / 3)


def plan_boxes(request: Request) -> Plan:
    images = request.images
    plan = Plan("retinanet_convnext-atto_boxes" if request.has_host else "retinanet_vik-contrast_boxes")
    if not (sides := images.object_sides().values()):
        return plan  # its dataset says what is wrong
    small, large = (
        min(np.quantile(each, 0.25) for each in sides),
        max(np.quantile(each, 0.9) for each in sides),
    )
    plan.lines.append(f"Objects: mostly {small * images.long:.0f} to {large * images.long:.0f} px")

    wanted = clamped(min(_SMALL_OBJECT / small, images.long), _SMALLEST_SIZE, _LARGEST_SIZE)
    long = math.ceil(wanted / ALIGNMENT) * ALIGNMENT
    if request.size is not None:
        long = check_int("--size", request.size, minimum=ALIGNMENT)
    short = max(1, round(long * images.short / images.long))
    load = dict(type="LoadImageFromFile", backend_args=dict(backend="kanmix"))
    boxes, resize = dict(type="LoadAnnotations"), dict(type="Resize", scale=(long, long), keep_ratio=True)
    facts = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
    plan.set_pipelines(
        [load, boxes, resize, dict(type="PackDetInputs")],
        [load, resize, boxes, dict(type="PackDetInputs", meta_keys=facts)],
    )
    plan.lines.append(f"Input: whole images, resized to {long}×{short}")

    # A host's maps may be resampled to any stride, and a given ViK's are as they are.
    is_free = request.has_host or request.backbone is None
    stride = 4 if is_free and small * long < _SMALL_OBJECT * 2 / 3 else 8
    smallest = min(float(small) * long * 0.8, 4 * stride)
    levels = clamped(math.ceil(math.log2(large * long / (smallest * _LEVEL_REACH))) + 1, 4, 6)
    if request.weights and request.weights.has_part("bbox_head.retina_cls"):  # its neck may be kept
        levels = (request.weights.model_setting("neck") or {}).get("num_outs", levels)
        if host := request.weights.recorded.host:
            stride = host.strides[0]
    strides = [stride << level for level in range(levels)]
    maps: dict[str, Any] = {"model.backbone.strides": strides[:3]}
    if not request.has_host:
        maps = {f"model.backbone.arch.{key}": value for key, value in stem_for(stride // 2).items()}
        maps["model.backbone.img_size"] = (short, long)
    plan.settings |= {
        **maps,
        "model.neck.num_outs": levels,
        "model.bbox_head.anchor_generator.strides": strides,
        "model.bbox_head.anchor_generator.octave_base_scale": round(smallest / stride, 2),
    }
    largest = smallest * 2 ** (levels - 1) * _LEVEL_REACH
    plan.lines.append(
        f"Model: RetinaNet with anchors of {smallest:.0f} to {largest:.0f} px, from a stride of {stride}"
    )
    epochs = passes(len(images), 200, 12 if request.has_host else 24, least=6, most=60)
    plan.set_length(request.epochs, epochs, len(images), 2 if len(images) < 1_000 else 4)
    return plan
