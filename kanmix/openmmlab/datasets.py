"""Classification datasets, and what the datasets of a user's folder share in every task."""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info
from mmengine.registry import DATASETS
from mmpretrain.datasets import BaseDataset

from ..data.description import Description
from ..data.folds import parse_split
from ..data.reader import describe
from ..data.record import content_digest
from ..data.splits import check_can_learn, is_training, take_split
from ..errors import KanmixError, unknown

#: The registered datasets that are a `FolderSplit`.
FOLDER_TYPES = ("ImageFolder", "BoxFolder", "CocoFile", "MaskFolder")


class FolderSplit:
    """The part of a dataset that takes its images from a `Description`."""

    metainfo: dict[str, Any]
    #: What decides the labels, besides the files.
    meaning: Any
    needs_labels = True

    def take(
        self,
        description: Description,
        split: str,
        split_seed: int = 0,
        verify: bool = True,
        trained_on: Container[int] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """Take a split as `take_split` does, and give back the arguments that are the base class's.

        Args:
            verify: decode every image first, so that a bad one stops the run before it starts.
        """
        rank, world_size = get_dist_info()
        self.description, self.split, self.trained_on = description, split, trained_on
        share = slice(rank, None, world_size) if verify else None
        self.part = take_split(description, split, split_seed, trained_on, share)
        if is_training(split) and self.needs_labels:
            check_can_learn(description, self.part)
        elif not self.part.samples:
            raise KanmixError(
                f"Every image of {self.part.origin} was trained on, so none is left to score. To score them "
                "all the same, add --cfg-options 'test_dataloader.dataset.trained_on=[]'."
            )
        return {"test_mode": not is_training(split), **kwargs}

    @cached_property
    def digest(self) -> str:
        return content_digest(self.description, self.part, self.meaning)


def source_datasets(dataset: Any) -> Iterator[Any]:
    """The built datasets inside any wrappers."""
    inner = getattr(dataset, "datasets", None) or [getattr(dataset, "dataset", None)]
    if inner[0] is None:
        yield dataset
    for each in filter(lambda each: each is not None, inner):
        yield from source_datasets(each)


def reserved_validation(runner: Any) -> str | None:
    """What a run validates on, if its score there is a result, so that nothing may be chosen on it."""
    for each in source_datasets(getattr(getattr(runner.val_loop, "dataloader", None), "dataset", None)):
        if isinstance(each, FolderSplit):
            if each.part.source == "test":
                return "the test split"
            if fold := parse_split(each.split)[1]:
                return str(fold)
    return None


@DATASETS.register_module()
class ImageFolder(FolderSplit, BaseDataset):
    """A split of a user's folder of labelled images. For the other arguments, see `FolderSplit.take`.

    Args:
        classes: the names in the order of their labels. By default, those of the training split.
        data_format: as for `--data-format`.
        needs_labels: if false, any folder of images will do, and the items have no `gt_label`.
    """

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        classes: Sequence[str] | None = None,
        split_seed: int = 0,
        verify: bool = True,
        data_format: str | None = None,
        needs_labels: bool = True,
        **kwargs: Any,
    ) -> None:
        self.needs_labels = needs_labels
        task = "classes" if needs_labels else "images"
        description = describe(data_root, task, data_format, classes or (), settled=data_format)
        kwargs = self.take(description, split, split_seed, verify, **kwargs)
        self.meaning = list(classes or (description.classes if needs_labels else ()))
        # For a checkpoint that has no record of its data, this tells the folder that it was trained on.
        metainfo = dict(folders=[str(description.tree.root)], **kwargs.pop("metainfo", {}))
        BaseDataset.__init__(self, ann_file="", metainfo=metainfo, classes=self.meaning or None, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        path = self.description.tree.path
        if not self.needs_labels:
            return [dict(img_path=path(file)) for file in self.part.files]
        labels = self.description.label_numbers(self.part, self.CLASSES)
        samples = sorted(self.part.samples, key=lambda sample: labels[str(sample.label)])
        return [dict(img_path=path(sample.file), gt_label=labels[str(sample.label)]) for sample in samples]


@DATASETS.register_module()
class Digits(BaseDataset):
    """scikit-learn's 1,797 handwritten digits of 8×8 pixels, white on black. Every fifth is held out."""

    METAINFO = dict(classes=tuple("0123456789"))  # noqa: RUF012

    def __init__(self, split: str = "train", **kwargs: Any) -> None:
        if split not in ("train", "val"):
            raise unknown("split", split, ("train", "val"))
        self.split = split
        super().__init__(ann_file="", test_mode=split == "val", **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = np.rint(digits.images * (255 / 16)).astype(np.uint8)
        return [
            dict(img=image, gt_label=int(label))
            for index, (image, label) in enumerate(zip(images, digits.target, strict=True))
            if (index % 5 == 0) == (self.split == "val")
        ]
