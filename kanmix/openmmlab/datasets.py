"""Classification datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info
from mmengine.logging import print_log
from mmengine.registry import DATASETS
from mmpretrain.datasets import BaseDataset

from ..data.folders import SPLITS, LabelledFolder
from ..data.images import check_images
from ..errors import unknown


@DATASETS.register_module()
class ImageFolder(BaseDataset):
    """A split of a user's folder of labelled images; see `LabelledFolder`.

    Args:
        classes: the names in the order of their labels. By default, those of the training split.
        verify: decode every image first, so that a bad one stops the run before it starts.
    """

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        classes: Sequence[str] | None = None,
        split_seed: int = 0,
        verify: bool = True,
        **kwargs: Any,
    ) -> None:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        self.folder, self.split, self.verify = LabelledFolder(data_root, split_seed), split, verify
        classes = list(classes or self.folder.classes())
        # A checkpoint records this, so that a later test on the same folder leaves out what it trained on.
        metainfo = dict(folders=[str(self.folder.root.resolve())], **kwargs.pop("metainfo", {}))
        kwargs.setdefault("test_mode", split not in ("train", "fit"))
        super().__init__(ann_file="", metainfo=metainfo, classes=classes, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        found = self.folder.split(self.split, self.CLASSES)
        samples = [
            dict(img_path=path, gt_label=label)
            for label, name in enumerate(self.CLASSES)
            for path in found.images.get(name, [])
        ]
        present = sum(map(bool, found.images.values()))
        summary = f"{len(samples):,} images of {present} of the {len(self.CLASSES)} classes"
        print_log(f"Data ({self.split}): {summary}, from {found.origin}", "current")
        if self.verify:
            rank, world_size = get_dist_info()
            check_images([str(sample["img_path"]) for sample in samples[rank::world_size]])
        return samples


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
