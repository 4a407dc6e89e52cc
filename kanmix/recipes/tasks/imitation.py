"""The task of `kanmix swap`: a host keeps its own classifier, and its new mixers learn from its old ones alone."""

from collections.abc import Sequence

from mmengine.config import Config
from timm.utils import natural_key

from ...checkpoints.hosts import class_names
from ...data.description import Description
from ..backbones import Backbone, Host
from ..parts import source_dataset
from .base import Metainfo
from .classes import Classes


def match_classes(host: Host, found: Sequence[str]) -> tuple[list[str], str | None]:
    """The names of the host's classes in order, and how a folder's were found among them. None if they were not."""
    known = class_names(host.settings)
    lists = dict(known)
    if len(found) == host.settings.get("num_classes") and "the model's label names" not in known:
        lists["their sorted order, as timm numbers them"] = sorted(found, key=natural_key)
    for how, names in lists.items():
        if found and set(found) <= set(names):
            return names, how
    return next(iter(known.values()), []), None


class Imitation(Classes):
    name = "images"  # it needs no labels

    def __init__(self, host: Host) -> None:
        self.host = host

    def training_labels(self, cfg: Config, description: Description) -> Metainfo:
        return dict(classes=match_classes(self.host, description.classes)[0])

    def _complete_loader(self, cfg: Config, loader: str, description: Description, labels: Metainfo) -> None:
        super()._complete_loader(cfg, loader, description, labels)
        if loader != "test_dataloader":
            source_dataset(cfg[loader]).needs_labels = False

    def set_class_count(self, cfg: Config, count: int) -> None:
        """The host's own, whatever the folder holds."""
        super().set_class_count(cfg, self.host.settings.get("num_classes", 0))

    def take_backbone(self, cfg: Config, new: Backbone, old: Backbone) -> Backbone:
        return new

    def fit_heads(self, cfg: Config, new: Backbone, old: Backbone) -> None:
        """Its head stays inside the host. With no new one to learn, nothing is fine-tuned."""
        count = self.host.settings.get("num_classes", 0)
        cfg.model.head = dict(type="LogitsHead", num_classes=count) if count else None
        cfg.train_cfg.max_epochs, cfg.param_scheduler = 0, None
