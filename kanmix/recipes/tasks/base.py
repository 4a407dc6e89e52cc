"""What every task answers."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mmengine.config import Config
from torch import Tensor

from ...data.description import Description
from ...data.folders import Listed
from ...errors import unknown
from ...exporting.graphs import Graph
from ..backbones import Backbone, Host
from ..parts import source_dataset
from ..plans.base import Plan, Request

Metainfo = Mapping[str, Any]


class Task(ABC):
    #: Its name in a description of data, and in an exported file.
    name: str
    exported_name: str
    #: The OpenMMLab library that its configs are written for.
    scope: str
    #: The names that --metric takes. The first is the usual one.
    metrics: Sequence[str]
    #: Whether its backbone gives maps to a neck, and not features to a head.
    is_dense: bool

    def import_library(self) -> None:  # noqa: B027
        """Raise if the task's library is not installed."""

    @abstractmethod
    def plan(self, request: Request) -> Plan:
        """The recipe for this data and backbone."""

    def training_labels(self, cfg: Config, description: Description) -> Metainfo:
        """What the labels mean in a run on this data."""
        return dict(classes=tuple(description.classes))

    def tested_labels(self, cfg: Config, classes: Sequence[str], saved: Metainfo) -> Metainfo:
        """What they mean in a test of a model of these classes, whose checkpoint has `saved`."""
        return dict(classes=tuple(classes))

    def read(
        self, cfg: Config, description: Description, splits: Mapping[str, str], labels: Metainfo
    ) -> None:
        """Give each loader in `splits` that split of the data. It keeps its pipeline and its wrappers."""
        for loader, split in splits.items():
            cfg[loader] = copy.deepcopy(cfg[loader])  # configs often use one dict for validation and testing
            cfg[loader].pop("drop_last", None)  # it would leave nothing of a set smaller than a batch
            dataset = source_dataset(cfg[loader])
            for key in dataset.keys() - {"pipeline", "filter_cfg", "split_seed", "verify"}:
                del dataset[key]
            dataset.update(data_root=Listed.of(description.tree), data_format=description.format, split=split)
            self._complete_loader(cfg, loader, description, labels)
        self._decode_our_way(cfg.get("tta_pipeline") or [])
        self.set_class_count(cfg, len(labels["classes"]))

    @abstractmethod
    def _complete_loader(self, cfg: Config, loader: str, description: Description, labels: Metainfo) -> None:
        """Set the dataset's type and labels, and how its images are decoded."""

    @abstractmethod
    def _decode_our_way(self, steps: list[Any]) -> None: ...

    def score_from_dataset(self, cfg: Config, loader: str) -> None:  # noqa: B027
        """Make the loader's evaluator take the truth from its dataset, if it would read a file of its own."""

    def default_metric(self, cfg: Config) -> str | None:
        """The headline of a new run, where the usual one would mislead."""
        return None

    def set_metric(self, cfg: Config, name: str) -> None:
        """Make it the config's headline, and have the evaluators measure it."""
        if name not in self.metrics:
            raise unknown(f"metric for {self.name}:", name, self.metrics)
        cfg.headline_metric = name
        for key in filter(cfg.get, ("val_evaluator", "test_evaluator")):
            own = copy.deepcopy(cfg[key] if isinstance(cfg[key], list) else [cfg[key]])
            metrics = self._measuring(cfg, name, own)
            cfg[key] = metrics if metrics[1:] else metrics[0]

    @abstractmethod
    def _measuring(self, cfg: Config, name: str, metrics: list[Any]) -> list[Any]:
        """An evaluator's metrics, with what it takes to measure this one."""

    @abstractmethod
    def set_class_count(self, cfg: Config, count: int) -> None: ...

    def take_backbone(self, cfg: Config, new: Backbone, old: Backbone) -> Backbone:
        """`new`, made to give what this task's heads need."""
        return new.in_place_of(old, self.is_dense)

    @abstractmethod
    def fit_heads(self, cfg: Config, new: Backbone, old: Backbone) -> None:
        """Fit what follows the backbone to a new one."""

    @abstractmethod
    def fit_images(self, cfg: Config, host: Host) -> None:
        """Resize, crop or pad the images as a host needs."""

    @abstractmethod
    def resize(self, cfg: Config, backbone: Backbone, size: Any) -> Backbone:
        """What --size does."""

    @abstractmethod
    def average_over_flips(self, cfg: Config) -> None:
        """What `kanmix test --tta` does."""

    @abstractmethod
    def facts(self, cfg: Config, metainfo: Metainfo) -> dict[str, Any]:
        """What a trained model's labels mean, ready for JSON. It has `classes`."""

    @abstractmethod
    def predict(self, model: Any, items: Sequence[Any]) -> Sequence[Any]:
        """For each item of the test pipeline, what an exported file's outputs come to, on the CPU."""

    @abstractmethod
    def graph(self, model: Any) -> Graph:
        """The model as a file holds it."""

    @abstractmethod
    def measured_part(self, model: Any) -> Callable[[Tensor], Any]:
        """What a comparison times and counts."""
