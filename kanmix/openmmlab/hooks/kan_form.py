"""Keeping the optimizer, the EMA and DDP in step with KAN layers that change shape."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.hooks import EMAHook, Hook
from mmengine.model import BaseAveragedModel, is_model_wrapper
from mmengine.optim import OptimWrapper
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ...errors import KanmixError
from ...kan import CurveLayer, kan_layers
from ...kan.form import take_forms


def unwrapped(runner: Runner) -> nn.Module:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def averages(runner: Runner) -> list[BaseAveragedModel]:
    return [hook.ema_model for hook in runner.hooks if isinstance(hook, EMAHook)]


def _forms(model: nn.Module) -> list[tuple[nn.Module, bool]]:
    """An edit gives a layer a new basis object, or its first mask."""
    return [(layer.basis, layer.mask is None) for layer in model.modules() if isinstance(layer, CurveLayer)]


@HOOKS.register_module()
class KANLayoutHook(Hook):
    """Lets a run start or resume from a refined or pruned checkpoint. With any other it does nothing."""

    priority = "HIGH"  # before EMAHook loads its average

    def before_run(self, runner: Runner) -> None:
        model = unwrapped(runner)
        self._forms = _forms(model)
        names = {parameter: name for name, parameter in model.named_parameters()}
        self._built_names = set(names.values())
        # While testing, the runner holds only the optimizer's config.
        is_training = isinstance(runner.optim_wrapper, OptimWrapper) and hasattr(
            runner.optim_wrapper, "optimizer"
        )
        groups = runner.optim_wrapper.optimizer.param_groups if is_training else []
        self._built_groups = [[names.get(p, p) for p in group["params"]] for group in groups]

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if runner._resume and hasattr(self, "_forms"):  # the optimizer's state is loaded next
            take_forms(unwrapped(runner), checkpoint["state_dict"])
            self.follow(runner)

    def before_train(self, runner: Runner) -> None:
        self.follow(runner)

    def follow(self, runner: Runner) -> None:
        model = unwrapped(runner)
        if _forms(model) == self._forms:
            return
        self._forms = _forms(model)
        for average in averages(runner):
            copied = average.module
            take_forms(copied, model.state_dict())
            average.avg_parameters = (
                copied.state_dict() if average.update_buffers else dict(copied.named_parameters())
            )
        if self._built_groups:
            self._regroup(runner, dict(model.named_parameters()))
        if isinstance(runner.model, DistributedDataParallel):  # its buckets have the old shapes
            runner.model._remove_autograd_hooks()
            was_compiled = "train_step" in vars(runner.model)
            runner.model = runner.wrap_model(runner.cfg.get("model_wrapper_cfg"), model)
            if was_compiled:
                runner._maybe_compile("train_step")
        elif is_model_wrapper(runner.model):
            raise KanmixError(f"KAN layers cannot change shape inside {type(runner.model).__name__}.")

    def _regroup(self, runner: Runner, parameters: Mapping[str, nn.Parameter]) -> None:
        """Schedulers count on the groups, so those stay. Their members depend only on the model as it
        is now, so that a resumed run finds each parameter's state."""
        members = [
            [name for name in group if name in parameters or not isinstance(name, str)]
            for group in self._built_groups
        ]
        homes = {name: group for group in members for name in group}
        added = [name for name in parameters if name not in self._built_names]
        settings = _configured_settings(runner, parameters) if added else {}
        for name in added:
            layers = kan_layers(unwrapped(runner)).items()
            weight = next(
                f"{owner}.{layer.WEIGHT}" for owner, layer in layers if name.startswith(f"{owner}.")
            )
            alike = [other for other in (weight, *homes) if settings.get(other) == settings.get(name)]
            if weight in homes:
                homes[alike[0] if alike else weight].append(name)
        optimizer = runner.optim_wrapper.optimizer
        for group, names in zip(optimizer.param_groups, members, strict=True):
            group["params"] = [parameters.get(name, name) for name in names]
        for parameter in optimizer.state.keys() - {p for g in optimizer.param_groups for p in g["params"]}:
            del optimizer.state[parameter]


def _configured_settings(runner: Runner, parameters: Mapping[str, nn.Parameter]) -> dict[str, dict[str, Any]]:
    """The learning rate, weight decay and so on that the config gives each parameter."""
    config = runner.cfg.get("optim_wrapper")
    if not isinstance(config, dict):
        return {}
    names = {parameter: name for name, parameter in parameters.items()}
    optimizer = runner.build_optim_wrapper(copy.deepcopy(config)).optimizer
    return {
        names[parameter]: {key: group[key] for key in optimizer.defaults}
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
