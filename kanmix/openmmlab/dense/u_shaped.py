"""The U-shaped segmenter, and the crops that it trains on. This module imports mmseg."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmengine.config import ConfigDict
from mmengine.registry import MODELS, TRANSFORMS
from mmseg.datasets.transforms import RandomCrop
from mmseg.models import EncoderDecoder
from torch import Tensor

from ...errors import KanmixError, check_int
from ...models.arch import resolve_arch
from ...models.u_decoder import UDecoder
from ...models.vik import ViK
from ...models.windows import ALIGNMENT, in_windows
from ...modes import evaluating

#: For a model that sees only so far.
_LOCAL_WINDOW, _LOCAL_MARGIN = 1024, 96
_PROBED_SIDE, _PROBED_REACH = 128, 1536


@MODELS.register_module()
class UShapedSegmenter(EncoderDecoder):
    """Any backbone under a `UDecoder`, which has a ViK backbone's own blocks, or else those of `contrast_tiny`.

    Args:
        decode_head: its widths are filled in.
        crop: the side of the crops that it trains on.
        finest_stride: 1, 2 or 4. The decoder ends at least this fine.
    """

    def __init__(
        self, backbone: Any, decode_head: Mapping[str, Any], crop: int, finest_stride: int, **kwargs: Any
    ) -> None:
        self.crop = check_int("crop", crop, minimum=ALIGNMENT)
        if kwargs.keys() & {"neck", "auxiliary_head"} or crop % ALIGNMENT:
            raise KanmixError(
                f"UShapedSegmenter takes no neck or auxiliary_head, and a crop that is a multiple of {ALIGNMENT}."
            )
        self._settings = backbone.get("backbone", backbone), finest_stride
        super().__init__(backbone, decode_head, **{"test_cfg": ConfigDict(mode="whole"), **kwargs})

    def _init_decode_head(self, decode_head: Any) -> None:
        backbone, finest_stride = self._settings
        if isinstance(self.backbone, ViK):
            self.backbone.keeps_channels_last = True
        self.in_channels = backbone.get("in_channels", 3)
        with evaluating(self.backbone), torch.no_grad():
            maps = self.backbone(torch.zeros(1, self.in_channels, _PROBED_SIDE, _PROBED_SIDE))
        own: Any = backbone if backbone["type"] == "ViK" else dict(arch="contrast_tiny")
        self.neck = UDecoder(
            [x.shape[1] for x in maps],
            [round(_PROBED_SIDE / x.shape[2]) for x in maps],
            finest_stride,
            (self.crop, self.crop),
            self.in_channels,
            resolve_arch(own.get("arch", "small")),
            own.get("mixer"),
            own.get("norm_cfg"),
        )
        widths = dict(in_channels=self.neck.out_channels, channels=self.neck.out_channels)
        super()._init_decode_head({"out_channels": decode_head["num_classes"], **decode_head, **widths})

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        return [self.neck(inputs, self.backbone(inputs))]

    @cached_property
    def is_local(self) -> bool:
        """Whether a pixel's result ignores far ones. If so, a NaN at one end of a strip stays at that end."""
        strip = next(self.parameters()).new_zeros(1, self.in_channels, ALIGNMENT, _PROBED_REACH)
        strip[..., :ALIGNMENT] = torch.nan
        with evaluating(self), torch.no_grad():
            spoiled = self.extract_feat(strip)[0].isnan()
        return bool(spoiled[..., 0].any() and not spoiled[..., -1].any())

    @property
    def windows(self) -> dict[str, Any]:
        """A model that looks at all of its input, as attention does, is only right at the size of its crops."""
        if self.is_local:
            return dict(window=max(_LOCAL_WINDOW, self.crop), margin=_LOCAL_MARGIN, local=True)
        return dict(window=self.crop, margin=self.crop // 8, local=False)

    def whole_inference(self, inputs: Tensor, batch_img_metas: Sequence[Any]) -> Tensor:
        def logits(window: Tensor) -> Tensor:
            return self.encode_decode(window, [dict(img_shape=window.shape[2:])])

        return (
            logits(inputs)
            if max(inputs.shape[2:]) <= self.crop
            else in_windows(logits, inputs, **self.windows)
        )


@TRANSFORMS.register_module()
class BalancedCrop(RandomCrop):
    """A random crop. With the chance `centred`, it is around a pixel of a class that is drawn from those in the image.

    So a rare class is seen often, as in nnU-Net.
    """

    def __init__(self, side: int, centred: float = 0.0) -> None:
        super().__init__(side)
        self.centred = centred

    def crop_bbox(self, results: dict[str, Any]) -> tuple[int, int, int, int]:
        mask, size = results["gt_seg_map"], np.array(self.crop_size)
        room = np.maximum(np.array(mask.shape) - size, 0)
        corner = np.random.randint(room + 1)
        if np.random.random() < self.centred:
            present = np.bincount(mask.ravel())[: self.ignore_index].nonzero()[0]
            if len(present):
                place = np.random.choice(np.flatnonzero(mask == np.random.choice(present)))
                corner = (np.unravel_index(place, mask.shape) - np.random.randint(size)).clip(0, room)
        (top, left), (bottom, right) = corner, corner + size
        return top, bottom, left, right
