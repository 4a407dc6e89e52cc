"""Steps of a data pipeline."""

from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from ..data.images import read_image
from ..errors import unknown


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Like LoadImageFromFile, but through `read_image`. `channels` is 'bgr', 'rgb' or 'grey'."""

    def __init__(self, channels: str = "bgr") -> None:
        if channels not in ("bgr", "rgb", "grey"):
            raise unknown("channels", channels, ("bgr", "rgb", "grey"))
        self.channels = channels

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_image(results["img_path"])
        pixels = np.asarray(image.convert("L") if self.channels == "grey" else image)
        results["img"] = (pixels[..., ::-1] if self.channels == "bgr" else pixels).copy()
        results["img_shape"] = results["ori_shape"] = pixels.shape[:2]
        return results
