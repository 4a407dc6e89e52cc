"""mmdet's datasets and metric for a user's boxes. This module imports mmdet."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from mmdet.datasets import CocoDataset
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric
from mmengine.registry import DATASETS, METRICS

from ...data.boxes import as_coco, check_has_objects, checked_boxes
from ...data.description import Description, Part
from ...data.folders import Tree
from ...data.formats import coco
from ...data.reader import describe
from ...errors import KanmixError
from ..datasets import FolderSplit


def _index(content: dict[str, Any]) -> COCO:
    index = COCO()
    index.dataset = content
    index.createIndex()
    index.img_ann_map, index.cat_img_map = index.imgToAnns, index.catToImgs  # mmdet sets these in __init__
    return index


class _Boxes(FolderSplit, CocoDataset):
    METAINFO: ClassVar = {**CocoDataset.METAINFO, "palette": "random"}  # COCO's own ends at 80 classes

    def _read(self, description: Description, split: str, metainfo: Mapping[str, Any], **kwargs: Any) -> None:
        kwargs = self.take(description, split, **kwargs)
        check_has_objects(self.part)
        self.meaning = tuple(metainfo.get("classes") or description.classes)
        metainfo = {**metainfo, "classes": self.meaning}
        CocoDataset.__init__(self, metainfo=metainfo, data_prefix=dict(img=""), **kwargs)

    def COCOAPI(self, path: str) -> COCO:
        content = as_coco(self.description, self.part, self.meaning)
        if self.test_mode:  # for the metric; as text, since mmengine copies the metainfo at every look
            self._metainfo.update(coco_json=json.dumps(content), coco_origin=self.part.origin)
        return _index(content)


@DATASETS.register_module()
class BoxFolder(_Boxes):
    """A split of a user's folder of boxes, in any format. For the other arguments, see `FolderSplit.take`.

    Labels follow the order of `metainfo['classes']`, by default that of the training split.
    """

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        data_format: str | None = None,
        metainfo: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        description = describe(data_root, "boxes", data_format, settled=data_format)
        self._read(description, split, metainfo or {}, **kwargs)


@DATASETS.register_module()
class CocoFile(_Boxes):
    """One COCO file, with labels in the order of `metainfo['classes']`, whatever the file's is."""

    def __init__(
        self,
        ann_file: str,
        data_root: str | None = None,
        data_prefix: Mapping[str, str] | None = None,
        metainfo: Mapping[str, Any] | None = None,
        split: str = "all",
        **kwargs: Any,
    ) -> None:
        path = os.path.abspath(os.path.join(data_root or "", ann_file))
        if not os.path.isfile(path):
            raise KanmixError(f"There is no file {path}. Name your data with --data.")
        tree = Tree(Path(data_root or "", (data_prefix or {}).get("img", "")).absolute())
        samples, names = coco.parse(coco.load(path), path)
        classes = list((metainfo or {}).get("classes") or dict.fromkeys(names.values()))
        # As in mmdet, a config may take only some of the classes.
        samples = [s._replace(objects=[o for o in s.objects or () if o["name"] in classes]) for s in samples]
        parts = {"train": checked_boxes(tree, Part(samples, path, "train"))}
        description = Description(
            tree, parts, classes, False, legend=names, format="coco", task="boxes", holds_out=False
        )
        self._read(description, split, metainfo or {}, **{"test_mode": False, **kwargs})


@METRICS.register_module()
class CocoFileMetric(CocoMetric):
    """The `CocoMetric` for `BoxFolder` and `CocoFile`, which takes the true boxes from the dataset.

    Args:
        ann_file: if given, it must be the dataset's.
    """

    _coco_api: COCO | None

    def __init__(self, ann_file: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ann_file = ann_file

    def process(self, data_batch: dict[str, Any], data_samples: Sequence[dict[str, Any]]) -> None:
        if self._coco_api is None:  # the dataset is not known in __init__
            origin = self.dataset_meta.get("coco_origin")
            if origin is None:
                raise KanmixError("CocoFileMetric scores a BoxFolder or a CocoFile that has test_mode=True.")
            if self.ann_file and os.path.abspath(self.ann_file) not in origin:
                raise KanmixError(
                    f"The evaluator's ann_file is {self.ann_file}, and the dataset reads {origin}."
                )
            self._coco_api = _index(json.loads(self.dataset_meta["coco_json"]))
        super().process(data_batch, data_samples)
