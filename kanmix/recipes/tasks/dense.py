"""What finding boxes and finding masks share: a neck on the backbone's maps, and images of any size."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from torch import Tensor

from ...checkpoints.settings import nested_dicts
from ...data.description import Description
from ...errors import KanmixError, check_int, check_size
from ...extras import require
from ...openmmlab.config import LOADERS, add_import
from ..backbones import Backbone, Host
from ..parts import preprocessor_of, source_dataset
from .base import Metainfo, Task

#: Hosts halve a map by dropping an odd last row, and some take whole patches only.
DIVISOR = 32


class DenseTask(Task):
    is_dense = True
    #: What installs its library.
    extra: str
    #: The registered dataset for a user's folder, and the module that defines it.
    dataset: str
    dataset_module: str
    #: The shipped configs for a ViK and for a host.
    vik_recipe: str
    host_recipe: str

    def import_library(self) -> None:
        require(self.extra, f"Learning {self.name}")
        importlib.import_module(self.dataset_module)

    def recipe(self, description: Description, backbone: Backbone | None) -> str:
        return self.host_recipe if backbone and backbone.host else self.vik_recipe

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

    def fit_images(self, cfg: Config, host: Host, size: Any) -> None:
        """`size` is the images' longer side."""
        preprocessor = preprocessor_of(cfg)
        preprocessor["bgr_to_rgb"] = True
        if size is not None:
            steps = [step for key in LOADERS[::-1] for step in nested_dicts(cfg.get(key)) if step.get("type")]
            if not (scales := [step["scale"] for step in steps if step.get("scale")]):
                raise KanmixError(f"--size needs a step with a scale in the pipelines of {cfg.filename}.")
            factor = check_int("--size", size, minimum=DIVISOR) / max(check_size("scale", scales[0]))
            for part in {id(part): part for part in [*steps, preprocessor]}.values():  # pipelines share steps
                for key in filter(part.get, ("scale", "crop_size", "size")):
                    part[key] = tuple(round(side * factor) for side in check_size(key, part[key]))
        self._pad_to_divisor(preprocessor)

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
