"""`kanmix swap --dry-run`: the swap of a config, tried on a few of its images. Nothing is trained or written."""

import random
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import default_collate
from mmengine.registry import DATASETS

from ...distillation.preview import Preview, preview
from ...openmmlab.building import build_model, in_scope
from ...openmmlab.hooks import DistillHook

_IMAGES = 3


def preview_swap(cfg: Config, device: torch.device, seed: int) -> Preview:
    torch.manual_seed(seed)
    with in_scope(cfg):
        model: Any = build_model(cfg)
        model.backbone.init_weights()
        student, teacher = model.to(device).backbone, DistillHook().build_teacher(cfg.model.backbone)
        dataset = DATASETS.build(cfg.val_dataloader.dataset)
        drawn = random.Random(seed).sample(range(len(dataset)), min(_IMAGES, len(dataset)))
        images = [
            model.data_preprocessor(default_collate([dataset[index]]), False)["inputs"] for index in drawn
        ]
    return preview(student, teacher.to(device), [site.name for site in student.swap_report.sites], images)
