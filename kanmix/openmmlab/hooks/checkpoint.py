"""Saving checkpoints so that a run always has its latest and its best."""

import operator
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from mmengine.dist import is_main_process
from mmengine.fileio import LocalBackend
from mmengine.hooks import CheckpointHook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ...checkpoints.run_folder import POINTER
from ...files import write_text
from ..datasets import reserved_validation
from ..optim_wrapper import KanmixOptimWrapper
from ..scores import headline


class _DeferredRemoval(LocalBackend):
    def __init__(self) -> None:
        self.doomed: list[Path] = []

    def remove(self, filepath: str | Path) -> None:
        self.doomed.append(Path(filepath))

    rmtree = remove


@HOOKS.register_module()
class SafeCheckpointHook(CheckpointHook):
    """CheckpointHook, but an old checkpoint goes only once the new one and the pointer to it are whole.

    Unless `save_best` is given, it also keeps the checkpoint with the best headline metric; but not where that
    is measured on the test split or a fold, whose score the choice would flatter.
    """

    rule_map: ClassVar = {
        "greater": operator.ge,
        "less": operator.le,
    }  # of two equals, the later has trained more

    def __init__(self, **kwargs: Any) -> None:
        self.follows_headline = "save_best" not in kwargs
        super().__init__(**{"save_best": "auto", **kwargs})
        if self.args:  # CheckpointHook would keep them, and fail at the first save
            raise TypeError(f"got an unexpected keyword argument '{next(iter(self.args))}'")

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        if best := getattr(self, "best_ckpt_path", None):  # the folder may have moved, or be a new branch's
            self.best_ckpt_path = str(Path(self.out_dir, Path(best).name))
            if not Path(self.best_ckpt_path).is_file():
                runner.message_hub.pop_info("best_score")

    def after_train(self, runner: Runner) -> None:
        if not runner.max_iters:  # a run that only distils has no step after which to save
            self._save_checkpoint_with_step(runner, 0, dict(epoch=0, iter=0))
        super().after_train(runner)

    @contextmanager
    def _removing_last(self) -> Iterator[None]:
        backend, deferred = self.file_backend, _DeferredRemoval()  # type: ignore[has-type]
        self.file_backend = deferred
        try:
            yield
        finally:
            self.file_backend = backend
        for path in deferred.doomed:
            # A resumed checkpoint may name the best one of the run that it came from.
            is_current = str(path) == getattr(self, "best_ckpt_path", None)
            if path.resolve().parent == Path(self.out_dir).resolve() and not is_current:
                path.unlink(missing_ok=True)

    def _save_best_checkpoint(self, runner: Runner, metrics: Mapping[str, float]) -> None:
        if not hasattr(self, "file_backend"):  # it validates without training
            return
        if self.follows_headline:
            if not (score := headline(runner.cfg, metrics)):
                return
            # A resumed run that has a best checkpoint goes on keeping it, or its folder would stand for a stale one.
            if reserved_validation(runner) and not getattr(self, "best_ckpt_path", None):
                return
            self._init_rule(["greater"], [score.key])
        with self._removing_last():
            super()._save_best_checkpoint(runner, metrics)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict[str, Any]) -> None:
        folder = Path(self.out_dir)
        if isinstance(runner.optim_wrapper, KanmixOptimWrapper):
            runner.optim_wrapper.pool_pending_gradients()
        with self._removing_last():
            if self.max_keep_ckpts > 0 and step not in self.keep_ckpt_ids:
                if len(self.keep_ckpt_ids) == self.max_keep_ckpts and is_main_process():
                    self.file_backend.remove(folder / self.filename_tmpl.format(self.keep_ckpt_ids[0]))
                self.keep_ckpt_ids.append(step)
                runner.message_hub.update_info("keep_ckpt_ids", list(self.keep_ckpt_ids))
            self.last_ckpt = str(folder / self.filename_tmpl.format(step))
            runner.message_hub.update_info("last_ckpt", self.last_ckpt)
            runner.save_checkpoint(
                str(folder),
                self.filename_tmpl.format(step),
                save_optimizer=self.save_optimizer,
                save_param_scheduler=self.save_param_scheduler and runner.param_schedulers is not None,
                meta=meta,
                by_epoch=self.by_epoch,
            )
            if is_main_process():
                write_text(Path(runner.work_dir, POINTER), self.last_ckpt)
