"""Keeping a detector from learning crowds and difficult objects as background, which mmdet's configs do."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ..datasets import FolderSplit, source_datasets

_MOSTLY = 0.5


def _sparing_crowds(assign: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """An anchor that lies mostly on a crowd is ignored, unless it has an object to learn.

    mmdet's own `ignore_iof_thr` would drop those objects too, and does nothing in an image that has only crowds.
    """
    result, given = assign(*args, **kwargs), inspect.signature(assign).bind(*args, **kwargs).arguments
    ignored, anchors = given.get("gt_instances_ignore"), given["pred_instances"].get("priors")
    if ignored is None or not len(ignored) or anchors is None or anchors.shape[-1] != 4:
        return result
    anchors, crowds = (getattr(boxes, "tensor", boxes).float() for boxes in (anchors, ignored.bboxes))
    sides = torch.minimum(anchors[:, None, 2:], crowds[:, 2:]) - torch.maximum(
        anchors[:, None, :2], crowds[:, :2]
    )
    covered = sides.clamp(min=0).prod(-1).amax(1)
    is_on_crowd = covered > _MOSTLY * (anchors[:, 2:] - anchors[:, :2]).prod(-1)
    result.gt_inds[is_on_crowd & (result.gt_inds == 0)] = -1
    return result


def spare_crowds(model: torch.nn.Module) -> None:
    """In every head that assigns objects to anchors or to proposals."""
    for module in model.modules():
        own = vars(module).get("assigner") or vars(module).get("bbox_assigner") or []
        for assigner in own if isinstance(own, list) else [own]:
            assigner.assign = partial(_sparing_crowds, assigner.assign)


class CrowdHook(Hook):
    """Calls `spare_crowds` in a run on a user's boxes that has any."""

    def before_train(self, runner: Runner) -> None:
        parts = [
            each.part
            for each in source_datasets(runner.train_dataloader.dataset)
            if isinstance(each, FolderSplit)
        ]
        if any(
            found["iscrowd"] for part in parts for sample in part.samples for found in sample.objects or ()
        ):
            spare_crowds(runner.model)
