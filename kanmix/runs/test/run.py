"""Testing: the options give a config, the config gives a runner, and the runner scores the checkpoint."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mmengine
import torch
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.evaluator import BaseMetric
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ...checkpoints.file import checkpoint_classes
from ...checkpoints.run_folder import best_checkpoint, is_run, latest_checkpoint
from ...checkpoints.settings import nested_dicts
from ...devices import check_device, mixed_dtype
from ...errors import KanmixError, listing, unknown
from ...files import WORK_DIRS, check_absent, replacing
from ...openmmlab.building import running
from ...openmmlab.hooks.drawing import DrawingHook
from ...openmmlab.hooks.report import announce
from ...openmmlab.scores import headline
from ...recipes.checks import check_fit, check_same_input
from ...recipes.data import evaluate_on
from ...recipes.options import RunOptions
from ...recipes.parts import named_classes
from ...recipes.tasks import task_of
from ...recipes.tasks.classes import NO_CLASSES, class_names
from ...recipes.trained import TrainedOptions
from ...recipes.training import apply_run_options
from .confusion import Confusion, LabelPairs
from .confusion_picture import draw_confusion


@dataclass(kw_only=True)
class EvaluateOptions(RunOptions, TrainedOptions):
    out: Path | None = None
    out_item: str | None = None
    overwrite: bool = False
    show: bool = False
    show_dir: Path | None = None
    interval: int = 1
    wait_time: float = 2
    tta: bool = False


class _Predictions(BaseMetric):
    """Gathers every image's prediction in the main process."""

    default_prefix = "predictions"

    def process(self, data_batch: Any, data_samples: Sequence[Any]) -> None:
        self.results += tree_map_only(Tensor, Tensor.cpu, list(data_samples))

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        self.gathered = list(results)
        return {}


def evaluate(options: EvaluateOptions) -> dict[str, Any]:
    """Test a checkpoint, report on it, and return its metrics."""
    _check_out(options)
    cfg, checkpoint, file = options.open()
    _set_up_test(cfg, checkpoint, file, options)
    device, labels, predictions = check_device(), LabelPairs(), _Predictions()
    with running(cfg) as runner:
        runner.test_evaluator.metrics.append(labels)
        if options.out and options.out_item != "metrics":
            runner.test_evaluator.metrics.append(predictions)
        if options.show or options.show_dir:
            runner.register_hook(
                DrawingHook(options.show_dir, options.show, options.interval, options.wait_time)
            )
        dtype = mixed_dtype(device) if options.amp else torch.float32
        for name, module in runner.model.named_modules():
            if options.amp and name.rpartition(".")[2] == "backbone":
                _compute_in(module, device, dtype)
        with torch.no_grad():
            announce(runner, f"Testing {Path(cfg.load_from).name}", dtype)
        metrics = runner.test()
    if not is_main_process():
        return metrics
    if options.out:
        options.out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(options.out) as partial:
            content = metrics if options.out_item == "metrics" else predictions.gathered
            mmengine.dump(content, partial, file_format=options.out.suffix[1:])
    score, tested = headline(cfg, metrics), _described(Path(cfg.load_from))
    title = f"{score.with_unit}: {metrics[score.key]:.4g}, with {tested}" if score else tested
    lines = [title]
    if labels.pairs:
        known = checkpoint_classes(checkpoint) or runner.test_dataloader.dataset.metainfo.get("classes")
        confusion = Confusion(labels.pairs, class_names(known, labels.class_count))
        lines += _write_confusion(confusion, title, Path(runner.log_dir))
    print("\n  ".join(["\nTesting finished.", *lines]), flush=True)
    return metrics


def _described(file: Path) -> str:
    if file == latest_checkpoint(file.parent):
        return f"the run's last checkpoint, {file.name}"
    if file == best_checkpoint(file.parent):
        return f"the run's best checkpoint in validation, {file.name}"
    return f"{file.name}, which is neither a run's best checkpoint nor its last"


def _write_confusion(confusion: Confusion, title: str, folder: Path) -> list[str]:
    """Returns the lines that tell of it."""
    files = dict(picture="confusion.png", matrix="confusion.csv", classes="classes.csv")
    draw_confusion(confusion, title, folder / files["picture"])
    confusion.write_matrix(folder / files["matrix"])
    confusion.write_classes(folder / files["classes"])
    lines = [f"  {pair}" for pair in confusion.most_confused()]
    if lines:
        lines.insert(0, "most confused:")
    return lines + [f"{kind + ':':9}{folder / name}" for kind, name in files.items()]


def _compute_in(backbone: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    """What follows stays in float32: half precision would round a box to whole pixels, and NumPy has no bfloat16."""
    forward = torch.autocast(device.type, dtype)(backbone.forward)
    backbone.forward = lambda *images: tree_map_only(Tensor, Tensor.float, forward(*images))


def _check_out(options: EvaluateOptions) -> None:
    if options.out is None:
        if options.out_item or options.overwrite:
            raise KanmixError("--out-item and --overwrite need --out, the file to write.")
        return
    suffixes = [".pkl", ".pickle"]
    if options.out_item == "metrics":
        suffixes += [".json", ".yaml", ".yml"]
    if options.out.suffix not in suffixes:
        raise unknown(f"suffix for --out-item {options.out_item or 'pred'}:", options.out.suffix, suffixes)
    if not options.overwrite:
        check_absent([options.out], "Choose another --out, or add --overwrite.")


def _set_up_test(cfg: Config, checkpoint: Mapping[str, Any], file: str, options: EvaluateOptions) -> None:
    task = task_of(cfg)
    if task.is_dense and (options.show or options.show_dir):
        raise KanmixError("To draw a detector's or a segmenter's results, use `kanmix predict`.")
    if cfg.model.get("type") == "ImageClassifier" and not cfg.model.get("head"):
        raise KanmixError(NO_CLASSES)
    evaluate_on(cfg, options.data, checkpoint, options.data_format)
    cfg.work_dir = os.path.expanduser(options.source) if is_run(options.source) else cfg.get("work_dir")
    cfg.memory_for_images = 0  # each is read once
    apply_run_options(cfg, task, options)
    _check_tested_classes(cfg, checkpoint)
    check_same_input(cfg, checkpoint, options.other_size)
    check_fit(cfg)
    cfg.load_from, cfg.resume = file, False
    cfg.work_dir = str(options.work_dir or cfg.work_dir or WORK_DIRS / Path(options.source).stem)
    if options.tta:
        task.average_over_flips(cfg)


def _check_tested_classes(cfg: Config, checkpoint: Mapping[str, Any]) -> None:
    """Raise unless the test data's labels mean what the checkpoint's do."""
    trained = checkpoint_classes(checkpoint)
    for tested in filter(None, map(named_classes, nested_dicts(cfg.test_dataloader))):
        if trained and trained != tested:
            raise KanmixError(
                f"The checkpoint was trained on other classes than the config tests, or in another order: "
                f"{listing(trained)}. Use the config.py of its run, or name the images with --data."
            )
