"""An mmseg segmenter as a graph."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmseg.models.utils import Upsample
from mmseg.structures import SegDataSample
from torch import Tensor, nn

from ...errors import KanmixError
from ...exporting.graphs import Graph, Outputs, Size
from .padding import padded


class SegmenterGraph(Graph):
    """It takes over `model`, and changes it."""

    def __init__(self, model: Any) -> None:
        if not hasattr(model, "encode_decode") or model.test_cfg.get("mode", "whole") != "whole":
            raise KanmixError(
                "Only an EncoderDecoder that sees the whole image exports: "
                "add --cfg-options model.test_cfg.mode=whole, or --backbone."
            )
        super().__init__(model)
        self.settings = dict(task="segmentation", align_corners=model.align_corners)
        if hasattr(model, "windows"):  # the file takes one window, of any size
            self.settings["windows"] = model.windows
            model.crop = math.inf  # so that it cuts none itself
        for name, layer in list(model.named_modules()):
            if type(layer) is Upsample and not layer.size and layer.scale_factor.is_integer():
                # mmseg's own calls int() on the size, which fixes it in a trace.
                model.set_submodule(
                    name, nn.Upsample(None, layer.scale_factor, layer.mode, layer.align_corners)
                )

    def forward(self, images: Tensor) -> Tensor:
        inputs = padded(images, self.model.data_preprocessor)
        logits = self.model.encode_decode(inputs, [dict(img_shape=inputs.shape[2:])])
        if self.model.out_channels == 1:  # a constant for the background, so that the argmax is the threshold
            threshold = self.model.decode_head.threshold
            logits = torch.cat([torch.full_like(logits, math.log(threshold / (1 - threshold))), logits], 1)
        return logits[:, :, : images.shape[2], : images.shape[3]]

    def expected(self, images: Tensor, photo: Size | None = None) -> Tensor:
        inputs = padded(images, self.model.data_preprocessor)
        padding = (0, inputs.shape[3] - images.shape[3], 0, inputs.shape[2] - images.shape[2])
        facts = dict(img_shape=inputs.shape[2:], ori_shape=photo or images.shape[2:], padding_size=padding)
        samples = self.model(inputs, [SegDataSample(metainfo=facts) for _ in images], mode="predict")
        return torch.stack([sample.seg_logits.data for sample in samples])

    def gap(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> tuple[float, float]:
        return super().gap([actual[0][:, 1:].sigmoid()] if self.model.out_channels == 1 else actual, expected)

    def outputs(self, example: Outputs, on_photo: bool = False) -> dict[str, str]:
        todo = "" if on_photo else "resize them to the photo (bilinear), and then "
        return {"logits": f"(batch, classes, height, width); {todo}a pixel's class is that of its largest"}
