"""Running an exported file on image files, by its metadata alone."""

import json
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..data.images import read_image
from ..devices import check_device
from ..errors import KanmixError
from ..exporting import METADATA_VERSION
from ..exporting.formats import format_of
from ..openmmlab.export.photos import for_photo
from ..openmmlab.export.preprocessing import Preprocessing
from .batches import Predictor


class ExportedFile(Predictor):
    def __init__(self, path: Path, device: str | None = None) -> None:
        if not path.is_file():
            raise KanmixError(f"There is no file {path}.")
        file, is_onnx = format_of(path, writing=False), path.suffix.lower() == ".onnx"
        self.device = check_device(device or ("cpu" if is_onnx else None))
        if is_onnx and self.device.type != "cpu":
            raise KanmixError(
                "kanmix runs an ONNX file on the CPU. For another --device, export a .pt2 file."
            )
        try:
            self.run, metadata = file.read(path, self.device)
            self.facts = json.loads(metadata)
        except Exception as error:  # each runtime has errors of its own
            raise KanmixError(f"Cannot open {path} as an exported model: {error}") from error
        self._check_facts(path)
        self.task, self.takes_photos = self.facts["task"], self.facts["holds_preprocessing"]
        self.preprocessing = Preprocessing(
            **{key.name: self.facts[key.name] for key in fields(Preprocessing)}
        )
        self.preprocessing.check_known(f"So {path} cannot be run on photos here: name its run instead.")

    def _check_facts(self, path: Path) -> None:
        if not {"version", "steps"} <= self.facts.keys():
            raise KanmixError(
                f"{path} does not say how to resize and crop a photo, as no file of kanmix 0.2.0 or of export_model "
                "does. Export it again with `kanmix export RUN --out FILE`, or name the run in its place."
            )
        if self.facts["version"] != METADATA_VERSION:
            raise KanmixError(f"{path} has metadata of version {self.facts['version']}. Upgrade kanmix.")
        if self.facts["task"] == "features":
            raise KanmixError(
                f"{path} gives a backbone's features, and no predictions. Export the whole model."
            )

    def prepare(self, path: str) -> dict[str, Any]:
        photo = np.array(read_image(path))
        inputs = torch.from_numpy(photo) if self.takes_photos else self.preprocessing.with_libraries(photo)
        return dict(inputs=inputs, photo=photo.shape[:2])

    def __call__(self, items: Sequence[Any]) -> Sequence[Any]:
        images = torch.stack([item["inputs"] for item in items])
        outputs: Any = self.run(images)
        outputs = outputs if self.task == "detection" else outputs[0]
        if not self.takes_photos:  # only a classifier, which needs no size, gets several at once
            outputs = for_photo(outputs, self.facts, images.shape[2:], items[0]["photo"])
        if self.task == "detection":
            return [[field.cpu() for field in outputs]]
        return (outputs.argmax(1) if self.task == "segmentation" else outputs).cpu()
