"""What finding boxes and finding masks share: a neck on the backbone's maps, and images of any size."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from torch import Tensor

from ...checkpoints.settings import nested_dicts
from ...data.description import Description
from ...errors import KanmixError, check_int
from ...extras import require
from ...models.windows import ALIGNMENT
from ...openmmlab.config import add_import
from ..backbones import Backbone, Host
from ..images import scale_images, tested_scale
from ..parts import preprocessor_of, source_dataset
from .base import Metainfo, Task


class DenseTask(Task):
    is_dense = True
    #: What installs its library.
    extra: str
    #: The registered dataset for a user's folder, and the module that defines it.
    dataset: str
    dataset_module: str

    def import_library(self) -> None:
        require(self.extra, f"Learning {self.name}")
        importlib.import_module(self.dataset_module)

    def _complete_loader(self, cfg: Config, loader: str, description: Description, labels: Metainfo) -> None:
        add_import(cfg, self.dataset_module)
        dataset = source_dataset(cfg[loader])
        dataset.update(type=self.dataset, metainfo=dict(labels))
        self._decode_our_way(dataset.get("pipeline", []))

    def _decode_our_way(self, steps: list[Any]) -> None:
        for step in steps:
            if str(step["type"]).endswith("LoadImageFromFile"):
                step["backend_args"] = dict(backend="kanmix")

    def set_class_count(self, cfg: Config, count: int) -> None:
        heads = [part for name, part in cfg.model.items() if name not in ("backbone", "rpn_head")]
        for part in nested_dicts(heads):
            if "num_classes" in part:
                part["num_classes"] = count

    def fit_heads(self, cfg: Config, new: Backbone, old: Backbone) -> None:
        if "in_channels" not in (cfg.model.get("neck") or {}):
            raise KanmixError(f"Another backbone needs a neck with in_channels, and {cfg.filename} has none.")
        cfg.model.neck.in_channels = new.widths

    def fit_images(self, cfg: Config, host: Host) -> None:
        preprocessor_of(cfg)["bgr_to_rgb"] = True
        self._pad_to_divisor(preprocessor_of(cfg))

    def resize(self, cfg: Config, backbone: Backbone, size: Any) -> Backbone:
        """`size` is the images' longer side. The backbone takes any."""
        scale_images(cfg, check_int("--size", size, minimum=ALIGNMENT) / max(tested_scale(cfg)))
        return backbone

    def _pad_to_divisor(self, preprocessor: Any) -> None:
        raise NotImplementedError

    def average_over_flips(self, cfg: Config) -> None:
        if not ("tta_model" in cfg and "tta_pipeline" in cfg):
            raise KanmixError(
                "--tta needs tta_model and tta_pipeline in a detector's or a segmenter's config."
            )
        source_dataset(cfg.test_dataloader).pipeline = cfg.tta_pipeline
        cfg.model = dict(**cfg.tta_model, module=cfg.model)

    def facts(self, cfg: Config, metainfo: Metainfo) -> dict[str, Any]:
        if not metainfo.get("classes"):
            raise KanmixError(
                "Neither the checkpoint nor the config names the classes. Use the run's config.py."
            )
        return dict(classes=[str(name) for name in metainfo["classes"]])

    def predict(self, model: Any, items: Sequence[Any]) -> list[Any]:
        return [self._result(sample.cpu()) for sample in model.test_step(pseudo_collate(items))]

    def _result(self, sample: Any) -> Any:
        raise NotImplementedError

    def measured_part(self, model: Any) -> Callable[[Tensor], Any]:
        return model.extract_feat
