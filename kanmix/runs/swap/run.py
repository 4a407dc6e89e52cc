"""From a pretrained model and a folder of images to a run with new mixers, distilled and measured."""

import contextlib
import io
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from ...checkpoints import run_folder
from ...devices import check_device
from ...distillation.comparison import resized, time_models
from ...distillation.preview import Preview
from ...errors import KanmixError, check_int, check_size
from ...files import check_absent, write_text
from ...openmmlab.building import running
from ...openmmlab.hooks import DistillHook
from ...recipes.backbones import Host
from ...recipes.options import TrainOptions
from ...recipes.tasks import Imitation
from ...recipes.training import named_host, training_config
from ...registry import PartConfig
from ...swap.loading import load_swapped
from ...swap.sites import Where
from .dry_run import preview_swap
from .result import SwapResult, Validation

REPORT_FILE = "report.json"
#: About as many pixels in each timed batch, so that a large size does not take minutes.
_TIMED_PIXELS = 8 * 224 * 224


def swap_pretrained(
    model: str,
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    mixer: PartConfig = "MultiPatchRBFKANPlus",
    where: Where = None,
    keep_projections: bool | None = None,
    inherit: bool = False,
    dry_run: bool = False,
    size: int | Sequence[int] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    num_classes: int | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    lr_scale: float | None = None,
    max_val: int = 2000,
    speed_sizes: Sequence[int | Sequence[int]] = (),
    device: str | None = None,
    workers: int | None = None,
    seed: int = 0,
    log: Callable[[str], None] = print,
) -> SwapResult | Preview:
    """Swap a pretrained model, distil it on the images in `data`, save it and measure it.

    Args:
        model: a name in timm, or a model of timm or transformers as hf-hub:ORG/NAME or local-dir:FOLDER.
        data: a folder of images, with or without splits and labels.
        out: a folder without an earlier result. None takes a new one under work_dirs/.
        where: as for `swap_mixers`, but None means every other site; '*' means all.
        keep_projections: None keeps them wherever a site has them.
        inherit: as for `swap_mixers`. Then `where` defaults to all sites, and `steps` to none.
        dry_run: return each site's time and error on a few images. Nothing is trained or written.
        size: the side, or (height, width), of the images. None is the model's own.
        checkpoint: your own weights for `model`, in place of the published ones.
        num_classes: the number of classes in `checkpoint`.
        steps: with `batch_size` and `lr_scale`, the arguments of `DistillHook`, which has their defaults.
        max_val: the most validation images to use.
        speed_sizes: input sizes to time, besides the model's own.
        workers: processes that read images.

    Examples:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> Path("photos").mkdir()
        >>> for index in range(5):
        ...     Image.effect_noise((64, 64), 50).save(f"photos/{index}.png")
        >>> torch.save(timm.create_model("test_vit").state_dict(), "mine.pth")
        >>> options = dict(checkpoint="mine.pth", where="blocks.0", steps=2, batch_size=2, log=lambda line: None)
        >>> result = kanmix.swap_pretrained("test_vit", "photos", "vit-kan", **options)
        >>> result.path.name, len(result.losses)
        ('vit-kan', 2)
    """
    if num_classes is not None and checkpoint is None:
        raise KanmixError("num_classes describes a checkpoint of your own. The published weights fix theirs.")
    host, target = named_host(model, checkpoint), check_device(device)
    if num_classes is not None:
        host = host.changed(num_classes=check_int("num_classes", num_classes, minimum=0))
    folder = _free_folder(out, model)
    given = dict(steps=steps, batch_size=batch_size, lr_scale=lr_scale)
    given = {name: value for name, value in given.items() if value is not None}
    if dry_run and (given or out or speed_sizes):
        raise KanmixError(
            "--dry-run trains and writes nothing. Leave out --out, --speed-sizes and the schedule."
        )
    if inherit and given and steps is None:
        raise KanmixError("With --inherit nothing is distilled, unless you ask for --steps.")
    if steps is not None:
        check_int("steps", steps)
    settings: dict[str, Any] = {f"custom_hooks.0.{name}": value for name, value in given.items()}
    if inherit:  # the recipe has no such hook then, and it also measures
        settings = dict(custom_hooks=[{"type": "DistillHook", "steps": 0, **given}])
    settings["randomness.seed"] = check_int("seed", seed, minimum=0)
    if workers is not None:
        settings["train_dataloader.num_workers"] = check_int("workers", workers, minimum=0)
    options = TrainOptions(
        data=Path(data),
        size=size,
        mixer=mixer,
        where=where,
        keep_projections=keep_projections,
        inherit=inherit,
        mirror=True,  # there are no labels that a mirror could spoil
        cfg_options=settings,
    )
    with (
        contextlib.redirect_stdout(sys.stdout if log is print else _Lines(log)),
        torch.random.fork_rng([target] if target.type == "cuda" else []),
    ):
        cfg = training_config(options, imitation=Imitation(host))
        if not cfg.get("val_dataloader"):
            raise KanmixError("No image is left to measure the swapped model on.")
        if dry_run:
            return preview_swap(cfg, target, seed)
        cfg.work_dir = str(folder)
        host = host if size is None else host.with_size(size)
        return _distil(cfg, host, target, check_int("max_val", max_val), speed_sizes, original=model)


def _free_folder(out: str | os.PathLike[str] | None, model: str) -> Path:
    name = re.sub(r"[^\w.-]+", "-", f"swap-{Path(model).name}")
    folder = Path(out).expanduser() if out else run_folder.default_folder(name, resume=False)
    run_folder.check_usable(folder, None)
    check_absent([folder / REPORT_FILE], "Choose another folder.")
    return folder


def _distil(
    cfg: Config,
    host: Host,
    device: torch.device,
    max_val: int,
    speed_sizes: Sequence[int | Sequence[int]],
    original: str,
) -> SwapResult:
    sizes = dict.fromkeys(check_size("speed_sizes", size) for size in [host.size, *speed_sizes])
    with running(cfg) as runner:
        student = runner.model.to(device).backbone
        for size in sizes:  # a size that cannot be timed should not wait for the distilling
            resized(student, (host.channels, *size))
        hook = next(hook for hook in runner.hooks if isinstance(hook, DistillHook))
        hook.watch = validation = Validation(runner, host, max_val)
        runner.train()
        folder = Path(cfg.work_dir)
        model = load_swapped(folder).to(device)
    speeds = [
        time_models(
            validation.teacher, student, (host.channels, h, w), min(8, max(1, _TIMED_PIXELS // (h * w)))
        )
        for h, w in sizes
    ]
    before, after = validation.comparisons[0], validation.comparisons[-1]
    labels = validation.labels
    figures = dict(
        swap=student.swap_report,
        val_images=len(validation.indices),
        labels=validation.about_labels,
        classes_unchecked=None if labels is None else validation.class_count - len(set(labels)),
        before=before,
        after=after,
        speeds=speeds,
        losses=hook.losses,
    )
    settings = dict(steps=hook.steps, batch_size=hook.batch_size, lr_scale=hook.lr_scale, seed=runner.seed)
    write_text(
        folder / REPORT_FILE,
        json.dumps(dict(original=original, **settings, **figures), default=vars, indent=1),
    )
    return SwapResult(model, folder, **figures)


class _Lines(io.TextIOBase):
    """Takes the place of standard output, and passes each line to a function."""

    def __init__(self, log: Callable[[str], None]) -> None:
        self.log, self.stdout = log, sys.stdout

    def write(self, text: str) -> int:
        with contextlib.redirect_stdout(self.stdout):  # the function may print
            for line in filter(None, text.splitlines()):
                self.log(line)
        return len(text)
