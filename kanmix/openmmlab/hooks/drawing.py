"""Drawing a classifier's predictions as it is tested."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image

from ...data.bands import preview
from ...errors import check_int
from ...files import check_absent, make_output_folder, replacing


class DrawingHook(Hook):
    """Shows every `interval`-th image with its labels, and saves it under its number and its name."""

    def __init__(self, folder: Path | None, show: bool, interval: int, wait_time: float) -> None:
        self.folder, self.window = folder, dict(show=show, wait_time=wait_time)
        self.interval, self.numbers = check_int("--interval", interval), itertools.count()

    @master_only
    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence[Any] = ()
    ) -> None:
        inputs = data_batch["inputs"]
        is_augmented = isinstance(data_batch["data_samples"][0], Sequence)
        is_bgr = getattr(runner.model, "module", runner.model).data_preprocessor.to_rgb
        for image, sample, number in zip(
            inputs[-1] if is_augmented else inputs, outputs, self.numbers, strict=False
        ):
            if number % self.interval:
                continue
            name = f"{number}_{Path(sample.get('img_path', 'image')).name}.png"
            stored = (image.flip(0) if is_bgr else image).permute(1, 2, 0).cpu()
            is_photo = stored.dtype == torch.uint8
            pixels = stored.expand(-1, -1, 3).numpy() if is_photo else np.array(preview(stored.numpy()))
            side = max(224, min(pixels.shape[:2]))  # room for the text
            drawn = runner.visualizer.visualize_cls(
                pixels.copy(), sample, resize=side, text_cfg=dict(parse_math=False), name=name, **self.window
            )
            if self.folder is not None:
                check_absent([self.folder / name], "Choose another --show-dir.")
                make_output_folder(self.folder)
                with replacing(self.folder / name) as partial:
                    Image.fromarray(drawn).save(partial, format="PNG")
