"""Distilling a backbone's new mixers before a run trains."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import HOOKS, MODELS
from torch import Tensor, nn
from torch.utils.data import BatchSampler, RandomSampler

from ...distillation.start import start_as_average
from ...distillation.training import check_schedule, distill, progress
from ...errors import KanmixError, check_int
from ...swap.adapters import Replacement
from ..loading import with_batches
from .start import takes_a_checkpoint


@HOOKS.register_module()
class DistillHook(Hook):
    """Before the first step, teaches a pretrained backbone's new mixers what the old ones did.

    The teacher is the backbone of the config without its new mixers. The images are the run's own, and need no
    labels. A run that resumes, or loads the whole model, has nothing to distil.

    Args:
        steps: as for `kanmix.distill`, like `lr_scale`. With 0 nothing is trained, and `watch` is called once.
        batch_size: the images in a step.
        teacher: arguments in which the teacher differs from the backbone, such as dict(mixer='Pooling').
    """

    priority = "LOW"  # after the run has said what it reads

    def __init__(
        self,
        steps: int = 400,
        batch_size: int = 16,
        lr_scale: float = 1.0,
        teacher: Mapping[str, Any] | None = None,
    ) -> None:
        check_schedule(check_int("steps", steps, minimum=0) or 1, lr_scale)
        self.steps, self.batch_size, self.lr_scale = steps, check_int("batch_size", batch_size), lr_scale
        self.teacher = teacher or {}
        #: Called with the student and the teacher, before and after distilling.
        self.watch: Callable[[nn.Module, nn.Module], None] = lambda student, teacher: None
        self.losses: list[float] = []

    def before_train(self, runner: Any) -> None:
        if takes_a_checkpoint(runner):
            return
        model = runner.model.module if runner.distributed else runner.model
        student, teacher = model.backbone, self.build_teacher(runner.cfg.model.backbone)
        teacher.to(next(student.parameters()).device)
        if any(isinstance(module, Replacement) and module.is_new for module in student.modules()):
            start_as_average(student)
        images = self._images(runner, model.data_preprocessor)
        self.watch(student, teacher)
        if not self.steps:
            return
        runner.logger.info(f"Distilling the new mixers for {self.steps} steps.")
        on_step = progress(self.steps, runner.logger.info)
        self.losses = distill(student, teacher, images, self.steps, self.lr_scale, on_step)
        for value in student.state_dict().values():  # each process has had other images
            broadcast(value)
        self.watch(student, teacher)

    def build_teacher(self, backbone: Mapping[str, Any]) -> nn.Module:
        plain = backbone["backbone"] if backbone["type"] == "SwapMixers" else backbone
        cfg = copy.deepcopy({**plain, **self.teacher})
        start: Any = cfg.get("init_cfg") if isinstance(cfg.get("init_cfg"), dict) else {}
        if start.get("type") != "Pretrained" and not cfg.get("pretrained"):
            raise KanmixError(
                "DistillHook has no teacher: the backbone needs an init_cfg of type 'Pretrained'."
            )
        start.pop("new_mixers", None)
        teacher = revert_sync_batchnorm(MODELS.build(cfg))
        teacher.init_weights()
        return teacher

    def _images(self, runner: Any, preprocess: nn.Module) -> Iterator[Tensor]:
        # Batches of its own: drawing on the run's sampler would give a resumed run others.
        loader, order = runner.train_dataloader, torch.Generator().manual_seed(runner.seed + runner.rank)
        count = self.steps * self.batch_size
        drawn = RandomSampler(loader.dataset, num_samples=count, generator=order)
        for batch in with_batches(loader, BatchSampler(drawn, self.batch_size, drop_last=False)):
            yield preprocess(batch, True)["inputs"]
