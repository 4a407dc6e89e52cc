"""What a run shows: a quiet start, and at the end its result, its checkpoint and its curves."""

import logging
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...checkpoints.run_folder import CONFIG, CURVES, best_checkpoint, latest_checkpoint
from ...devices import check_device, device_name
from ...files import replacing
from ...kan import KANLinear
from ...mixers import PatchKAN
from ..datasets import reserved_validation
from ..loading import MemoryLoader
from ..scores import headline

_SETUP_MESSAGES = (
    "Config:",
    "Hooks will be executed",
    "paramwise_options",
    "System environment:",
    "Distributed training is not used",
    "will be deprecated in future",
    "is the alias of",
    "Advance dataloader",
    "Resumed iteration number is not divisible",  # KanmixOptimWrapper saves those gradients
)


def is_worth_showing(record: logging.LogRecord) -> bool:
    """A filter for the console. The log file keeps mmengine's hundreds of lines of set-up."""
    start = record.getMessage()[:200]
    return not any(message in start for message in _SETUP_MESSAGES)


def announce(runner: Runner, what: str, dtype: torch.dtype, *more: str) -> None:
    """Log the device, the precision, and how the KAN layers are computed."""
    probe = torch.empty(0, device=check_device())
    modules = list(runner.model.modules())
    patch_sizes = {mixer.kan: mixer.patch_size for mixer in modules if isinstance(mixer, PatchKAN)}
    layers = [layer for layer in modules if isinstance(layer, KANLinear)]
    # Asking builds the kernel, so this asks for the one that the first step needs anyway.
    with torch.autocast(probe.device.type, dtype, enabled=dtype != torch.float32):
        paths = sorted({layer.path_for(probe, patch_sizes.get(layer, 0)) for layer in layers})
    facts = [f"{what} on {device_name(probe.device)}, in {str(dtype).removeprefix('torch.')}"]
    if paths:
        facts.append(f"KAN layers take the {' and '.join(map(repr, paths))} path")
    runner.logger.info("; ".join([*facts, *more]))


class ReportHook(Hook):
    """Records the loss and the validation results, in a history that checkpoints carry."""

    def before_train(self, runner: Runner) -> None:
        self.history = runner.message_hub.get_info("kanmix_history", {"loss": [], "val": []})
        runner.message_hub.update_info("kanmix_history", self.history)
        self.losses: list[float] = []
        if not runner.max_iters:
            return
        loader = runner.train_dataloader
        workers = f"images are read by {loader.num_workers or 'no'} workers"
        source = "images are held in memory" if isinstance(loader, MemoryLoader) else workers
        announce(runner, "Training", getattr(runner.optim_wrapper, "dtype", torch.float32), source)

    def before_train_epoch(self, runner: Runner) -> None:
        """A checkpoint is saved before its validation, so a resumed run may have that left to do."""
        loop, validated = runner.train_loop, [step for step, _ in self.history["val"][-1:]]
        done = runner.epoch or runner.iter  # a loop of iterations is one long epoch
        is_due = runner.iter == runner.max_iters or (
            done >= max(1, loop.val_begin) and done % loop.val_interval == 0
        )
        if is_due and runner.val_loop is not None and validated != [runner.iter]:
            runner.val_loop.run()

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if outputs and "loss" in outputs and outputs["loss"].isfinite():
            self.losses.append(outputs["loss"].item())
        if self.losses and (runner.iter + 1) % max(1, runner.max_iters // 200) == 0:
            self.history["loss"].append((runner.iter + 1, sum(self.losses) / len(self.losses)))
            self.losses.clear()

    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, Any] | None = None) -> None:
        if hasattr(self, "history"):
            numbers = {
                name: float(value) for name, value in (metrics or {}).items() if isinstance(value, Real)
            }
            self.history["val"].append((runner.iter, numbers))

    def after_train(self, runner: Runner) -> None:
        if not runner.max_iters:
            return
        self.before_train_epoch(runner)
        if not is_main_process():
            return
        folder, lines = Path(runner.work_dir), ["", "Training finished."]
        final = self.history["val"][-1][1] if self.history["val"] else {}
        score, epoch_steps = headline(runner.cfg, final), runner.max_iters / runner.max_epochs
        metric = score.key if score else next(iter(final), None)
        title = f"validation {score.with_unit if score else metric}"
        if metric:
            lines.append(f"  {title}: {final[metric]:.4g} at the end")
        if metric and (reserved := reserved_validation(runner)):
            lines[-1] += f", on {reserved}, so no best checkpoint is chosen"
        elif score:
            best, step = max((values.get(metric, 0), step) for step, values in self.history["val"])
            lines[-1] += f"; the best was {best:.4g}, at " + (
                f"epoch {step / epoch_steps:g}" if runner.epoch else f"step {step}"
            )
        self._plot(folder / CURVES, metric, title, epoch_steps)
        files: dict[str, object] = dict(
            last=latest_checkpoint(folder) or "none was saved", config=folder / CONFIG, curves=folder / CURVES
        )
        if best_checkpoint(folder) != latest_checkpoint(folder):
            files = dict(best=best_checkpoint(folder), **files)
        print("\n".join([*lines, *(f"  {name + ':':8}{file}" for name, file in files.items())]), flush=True)

    def _plot(self, path: Path, metric: str | None, metric_title: str, epoch_steps: float) -> None:
        from matplotlib.figure import Figure

        panels = {"training loss": self.history["loss"]}
        if metric:
            scores = [(step, values[metric]) for step, values in self.history["val"] if metric in values]
            panels[metric_title] = scores
        figure = Figure(figsize=(4.5 * len(panels), 3.2))
        # Fixed margins, since a layout engine draws the figure twice.
        figure.subplots_adjust(0.15 / len(panels), 0.15, 0.97, 0.9, wspace=0.22)
        for index, (title, points) in enumerate(panels.items()):
            axes = figure.add_subplot(1, len(panels), index + 1, title=title, xlabel="epoch")
            axes.plot(
                [step / epoch_steps for step, _ in points], [v for _, v in points], ".-" if index else "-"
            )
            axes.grid(alpha=0.3)
        with replacing(path) as partial:
            figure.savefig(partial, format="png", dpi=110)
