"""mmdet's RetinaNet as a graph, with the decoding of its boxes and their non-maximum suppression."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import RetinaHead, SingleStageDetector
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor
from torchvision.ops import nms

from ...errors import KanmixError
from ...exporting.graphs import Graph, Outputs, Size
from .padding import padded

#: Of two boxes with nearly one score, either may be the one that is kept.
_AGREEING = 0.95


class RetinaNetGraph(Graph):
    is_batched = False

    def __init__(self, model: Any) -> None:
        head: Any = getattr(model, "bbox_head", None)
        if not (
            isinstance(model, SingleStageDetector)
            and type(head) is RetinaHead
            and type(head.bbox_coder) is DeltaXYWHBBoxCoder
            and head.test_cfg.nms.get("type", "nms") == "nms"
            and head.test_cfg.get("nms_pre", -1) > 0
        ):
            raise KanmixError(
                "Of the detectors, only RetinaNet exports whole, with its usual box coder, nms_pre and plain NMS. "
                f"To export the backbone of this {type(model).__name__}, add --backbone."
            )
        super().__init__(model)
        self.settings = dict(task="detection")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        head = self.model.bbox_head
        options, (height, width) = head.test_cfg, images.shape[2:]
        logits, deltas = self.model(padded(images, self.model.data_preprocessor), mode="tensor")
        anchors = head.prior_generator.grid_priors(
            [level.shape[2:] for level in logits], device=images.device
        )
        levels = [self._best_of(*level) for level in zip(logits, deltas, anchors, strict=True)]
        boxes, scores, labels = map(torch.cat, zip(*levels, strict=True))
        if head.bbox_coder.clip_border:
            limits = torch.stack([boxes.new_full((), side) for side in (width, height, width, height)])
            boxes = boxes.clamp(min=0).minimum(limits)
        is_found = scores > options.get("score_thr", 0)
        if options.get("min_bbox_size", -1) >= 0:
            is_found = is_found & ((boxes[:, 2:] - boxes[:, :2]).amin(1) > options.min_bbox_size)
        # Each class moves to a place of its own, where no other can suppress it.
        apart = boxes if options.nms.get("class_agnostic") else boxes + labels[:, None] * (boxes.max() + 1)
        found = is_found.nonzero()[:, 0]
        kept = found[nms(apart[found], scores[found], options.nms.iou_threshold)][: options.max_per_img]
        return boxes[kept], scores[kept], labels[kept]

    def _best_of(self, logits: Tensor, deltas: Tensor, anchors: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Always `nms_pre` of one level's boxes: a small level is filled up with scores of −1."""
        head, count = self.model.bbox_head, self.model.bbox_head.test_cfg.nms_pre
        logits = logits.permute(0, 2, 3, 1).reshape(-1, head.cls_out_channels)
        scores = logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(1)[:, :-1]
        best, indices = F.pad(scores.flatten(), (0, count), value=-1).topk(count)
        places, labels = (
            (indices // head.num_classes).clamp(max=scores.shape[0] - 1),
            indices % head.num_classes,
        )
        deltas = deltas.permute(0, 2, 3, 1).reshape(-1, 4)
        boxes = head.bbox_coder.decode(get_box_tensor(anchors)[places], deltas[places])
        return get_box_tensor(boxes), best, labels

    def expected(self, images: Tensor, photo: Size | None = None) -> tuple[Tensor, Tensor, Tensor]:
        seen, photo = images.shape[2:], photo or (images.shape[2], images.shape[3])
        facts = dict(img_shape=seen, scale_factor=(seen[1] / photo[1], seen[0] / photo[0]))
        inputs = padded(images, self.model.data_preprocessor)
        found = self.model(inputs, [DetDataSample(metainfo=facts)], mode="predict")[0].pred_instances
        return found.bboxes, found.scores, found.labels

    def gap(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> tuple[float, float]:
        """From each box to its like on the other side, in parts of the picture, of the score and of a label."""
        counts = len(actual[0]), len(expected[0])
        if not all(counts):
            if any(counts):
                raise ValueError("it finds {} boxes, not {}.".format(*counts))
            return 0.0, 1.0
        extent = expected[0].max()
        rows = [torch.column_stack([boxes / extent, *rest]) for boxes, *rest in (actual, expected)]
        distances = torch.cdist(rows[0], rows[1], p=torch.inf)
        nearest = torch.cat([distances.amin(0), distances.amin(1)])
        return nearest.quantile(_AGREEING, interpolation="lower").item(), 1.0

    def outputs(self, example: Outputs, on_photo: bool = False) -> dict[str, str]:
        return {
            "boxes": "(found, 4): left, top, right and bottom, in the pixels of `images`, after NMS",
            "scores": "(found,), the best first",
            "labels": "(found,), int64: each an index into the classes",
        }
