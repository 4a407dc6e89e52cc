"""The hook that ties a run to its data."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import BaseLoop, Runner

from ...checkpoints.settings import checkpoint_meta, nested_dicts
from ...data.folders import DESCRIPTION_FILE
from ...data.record import RECORD_KEY, TrainedImages, content_digest, in_full
from ...data.splits import is_training, take_split
from ...errors import KanmixError, listing
from ...files import write_text
from ..datasets import FOLDER_TYPES, FolderSplit, source_datasets


def _folders(loop: BaseLoop | None) -> list[FolderSplit]:
    dataset = getattr(getattr(loop, "dataloader", None), "dataset", None)
    return [each for each in source_datasets(dataset) if isinstance(each, FolderSplit)]


def _stamp(datasets: list[FolderSplit]) -> tuple[int, str]:
    return sum(len(each.part.samples) for each in datasets), "+".join(each.digest for each in datasets)


def _digests(dataset: FolderSplit) -> dict[str, int]:
    return dict(zip(dataset.part.files, dataset.description.tree.digests(dataset.part.files), strict=True))


def _keep_unseen(runner: Runner, loop: BaseLoop | None, key: str, trained: TrainedImages) -> None:
    """A config may name folders that overlap, or test from another script than kanmix's."""
    unchecked = [each for each in _folders(loop) if each.trained_on is None and not is_training(each.split)]
    if loop and any(digest in trained for each in unchecked for digest in _digests(each).values()):
        loader = copy.deepcopy(runner.cfg[key])
        for part in nested_dicts(loader):
            part.update({"trained_on": trained} if part.get("type") in FOLDER_TYPES else {})
        loop.dataloader = runner.build_dataloader(loader, seed=runner.seed)
        loop.evaluator.dataset_meta = loop.dataloader.dataset.metainfo


def _announce(runner: Runner, used: Mapping[str, list[FolderSplit]]) -> list[dict[str, Any]]:
    """Log a summary of each folder, and give its description in full."""
    by_folder: dict[Any, list[tuple[str, FolderSplit]]] = {}
    for role, datasets in used.items():
        for each in datasets:
            by_folder.setdefault(each.description.tree.root, []).append((role, each))
    described = []
    for group in by_folder.values():
        first, parts = group[0][1], {role: each.part for role, each in group}
        classes = [str(name) for name in first.metainfo.get("classes") or ()]
        runner.logger.info(first.description.summary(parts, classes))
        described.append(in_full(first.description, {**first.description.parts, **parts}, classes))
    return described


class DataRecordHook(Hook):
    """Says what a run reads, records it, and holds a resumed or a tested run to that record."""

    priority = "VERY_HIGH"

    def __init__(self) -> None:
        self.record: dict[str, Any] | None = None

    def _record_of(self, runner: Runner) -> dict[str, Any] | None:
        if not (training := _folders(runner.train_loop)):
            return None
        trained = TrainedImages(digest for each in training for digest in _digests(each).values())
        _keep_unseen(runner, runner.val_loop, "val_dataloader", trained)
        splits, description = {"train": _stamp(training)}, training[0].description
        if validation := _folders(runner.val_loop):
            splits["val"] = _stamp(validation)
            if "test" in description.parts and validation[0].part.source == "val":
                test = take_split(description, "test")
                splits["test"] = len(test.samples), content_digest(description, test, validation[0].meaning)
        return dict(format=description.format, splits=splits, trained=trained.pack())

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        saved = self.record = checkpoint_meta(checkpoint).get(RECORD_KEY)
        if not (saved and runner._resume and (now := self._record_of(runner))):
            return
        for split in ("train", "val"):
            before, after = (tuple(record["splits"].get(split, ())) for record in (saved, now))
            if before and after and before != after:
                known, dataset = TrainedImages.unpack(saved["trained"]), _folders(runner.train_loop)[0]
                new = [file for file, digest in _digests(dataset).items() if digest not in known]
                raise KanmixError(
                    f"The data in {dataset.description.tree.root} is not what the run started with: its {split} "
                    f"split had {before[0]:,} images, and now has {after[0]:,}"
                    + (f", among them {listing(new)}." if new else ", with other images or labels.")
                    + " Resume with the same data, wherever it has moved, or start a new run from the "
                    "checkpoint with --cfg-options load_from=CHECKPOINT."
                )
        # The data is the same, so mmengine need not warn that its folder is another.
        checkpoint["meta"]["dataset_meta"] = runner.train_dataloader.dataset.metainfo

    def before_train(self, runner: Runner) -> None:
        self.record = self._record_of(runner)
        described = _announce(runner, dict(train=_folders(runner.train_loop), val=_folders(runner.val_loop)))
        if described and is_main_process():
            write_text(Path(runner.work_dir, DESCRIPTION_FILE), json.dumps(described))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.record:
            checkpoint["meta"][RECORD_KEY] = self.record

    def before_test(self, runner: Runner) -> None:
        if self.record:
            _keep_unseen(
                runner, runner.test_loop, "test_dataloader", TrainedImages.unpack(self.record["trained"])
            )
        tested = _folders(runner.test_loop)
        _announce(runner, {"Scoring": tested})
        if self.record and tested:
            same = [name for name, stamp in self.record["splits"].items() if tuple(stamp) == _stamp(tested)]
            runner.logger.info(
                f"These are the images and labels that the run had as {same[0]!r}."
                if same
                else "These are not the images and labels that the run held out: the data is new, or has changed."
            )
