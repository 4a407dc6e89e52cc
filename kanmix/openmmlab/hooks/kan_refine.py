"""Refining on a schedule."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor, nn

from ...bases.base import check_positive
from ...errors import KanmixError, check_int
from ...kan import kan_layers, record_inputs
from ...kan.editing import followed_by
from ...kan.refinement import refit_layers
from ...registry import PartConfig, check_arguments
from .kan_form import KANLayoutHook, averages, unwrapped


@dataclass(frozen=True)
class RefineStep:
    """What to pass to `refine`, after how many epochs or iterations, or after what share of the run."""

    epoch: int | None = None
    iter: int | None = None
    share: float | None = None
    num_bases: int | None = None
    basis: PartConfig | None = None
    update_grid: bool = False

    def start(self, runner: Runner) -> int:
        if [self.epoch, self.iter, self.share].count(None) != 2:
            raise KanmixError("Each step of KANRefineHook needs exactly one of epoch, iter and share.")
        if self.epoch is not None:
            return check_int("epoch", self.epoch, minimum=0) * len(runner.train_dataloader)
        if self.share is not None:
            return int(check_positive("share", self.share, zero=True) * runner.max_iters)
        return check_int("iter", self.iter, minimum=0)

    def apply(self, model: nn.Module, samples: Mapping[str, Tensor], tolerance: float | None) -> float:
        return refit_layers(model, samples, self.num_bases, self.basis, self.update_grid, tolerance)


@HOOKS.register_module()
class KANRefineHook(KANLayoutHook):
    """Refines every KAN layer at set points of a run, on the inputs of the batch at hand.

    Args:
        steps: dicts of `RefineStep`'s fields, such as dict(epoch=5, num_bases=15).
        tolerance: as in `refine`. Above it, the run stops.
    """

    def __init__(self, steps: Sequence[Mapping[str, Any]], tolerance: float | None = 0.01) -> None:
        if not isinstance(steps, list | tuple) or not steps or not all(isinstance(s, Mapping) for s in steps):
            raise KanmixError(f"steps must list dicts such as dict(epoch=5, num_bases=15), not {steps!r}.")
        for step in steps:
            check_arguments(RefineStep, step)
        self.steps = [RefineStep(**step) for step in steps]
        self.tolerance = None if tolerance is None else check_positive("tolerance", tolerance, zero=True)

    def before_train(self, runner: Runner) -> None:
        super().before_train(runner)
        self._schedule = sorted(((step.start(runner), step) for step in self.steps), key=lambda pair: pair[0])
        if self._schedule[-1][0] >= runner.max_iters:
            raise KanmixError(
                f"KANRefineHook's last step comes after {self._schedule[-1][0]:,} iterations, but the run "
                f"ends after {runner.max_iters:,}."
            )
        # A step that cannot be built should fail now, not hours in.
        trial = copy.deepcopy(nn.ModuleList(kan_layers(unwrapped(runner)).values()))
        for start, step in self._schedule:
            if start >= runner.iter:
                ends = {name: layer.input_range().t() for name, layer in kan_layers(trial).items()}
                step.apply(trial, ends, None)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for start, step in self._schedule:
            if start == runner.iter:
                self._refine(runner, step, data_batch)

    def _refine(self, runner: Runner, step: RefineStep, batch: Any) -> None:
        model = unwrapped(runner)
        # Every process runs its batch, in case the model communicates; all then fit to the first one's.
        shared = [{name: rows.cpu() for name, rows in record_inputs(model, [batch]).items()}]
        if not is_main_process():
            shared = [{}]
        broadcast_object_list(shared)
        layers = kan_layers(model).values()
        with followed_by(runner.optim_wrapper.optimizer, layers):
            error = step.apply(model, shared[0], self.tolerance)
        for average in averages(runner):
            step.apply(average.module, shared[0], None)
        self.follow(runner)
        forms = {f"{layer.coefficients().shape[1]} {type(layer.basis).__name__}" for layer in layers}
        runner.logger.info(
            f"Refined {len(layers)} KAN layers to {', '.join(sorted(forms))} bases; "
            f"their curves moved by {error:.1e}."
        )
