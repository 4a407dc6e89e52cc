"""mmengine's Runner, made safe, and made to work on current PyTorch and on CPUs."""

import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import is_distributed, is_main_process, master_only
from mmengine.hooks import EMAHook
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.registry import OPTIMIZERS, RUNNERS
from mmengine.runner import Runner
from torch import nn

from ..bases.base import check_positive
from ..checkpoints import load_weights, run_folder, upgrade
from ..checkpoints.file import FORMAT_VERSION, checkpoint_classes, read_checkpoint, select_weights
from ..checkpoints.settings import FORMAT_KEY, VERSION_KEY, differences, recorded_settings, settings_in
from ..devices import check_device
from ..errors import DivergedError, KanmixError, check_known, listing, unknown
from ..files import replacing
from ..ops.replay import replay_training
from ..plugins import Plugins
from ..version import __version__
from .compat.build_errors import registered_names
from .compat.precise_boxes import keep_boxes_precise
from .config import config_text, custom_imports, plugins_of, with_formatting
from .dense.crowds import CrowdHook
from .hooks import KANLayoutHook, SafeCheckpointHook
from .hooks.data_record import DataRecordHook
from .hooks.report import ReportHook, is_worth_showing
from .hooks.start import StartHook
from .hooks.steps import FiniteLossHook, StepSeedHook
from .loading import DEFAULT_GIB, MemoryLoader, build_loader
from .optim_wrapper import KanmixOptimWrapper
from .timm_backbone import has_idle_parameters

#: Resuming restores these from the checkpoint, so other values for them could not take effect.
_RESTORED = (
    "optim_wrapper.optimizer",
    "optim_wrapper.paramwise_cfg",
    "optim_wrapper.constructor",
    "param_scheduler",
    "headline_metric",  # through the best score so far
)
_PARAMWISE_KEYS = {"custom_keys", "bypass_duplicate", "bias_lr_mult", "dcn_offset_lr_mult"} | {
    f"{kind}_decay_mult" for kind in ("bias", "norm", "dwconv", "flat")
}


@RUNNERS.register_module()
class KanmixRunner(Runner):
    """Set `runner_type = 'KanmixRunner'` to get it from any OpenMMLab script.

    It writes checkpoints atomically and reads them strictly, never replaces another run's, resumes exactly,
    and runs DDP and mixed precision on CPUs too. The config key `init_from` names a checkpoint to
    fine-tune with a new head.
    """

    _resume: bool
    _load_from: Any
    _is_training = False
    _held_gib = 0.0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if isinstance(kwargs.get("cfg"), Config):  # mmengine prints the config at every save
            kwargs["cfg"] = with_formatting(kwargs["cfg"], False)
        # Runs of one process that start in the same second would share their logger and their history.
        name = kwargs.get("experiment_name") or Path(kwargs.get("work_dir") or "run").name
        taken = sum(other.startswith(name) for other in MMLogger._instance_dict)
        super().__init__(*args, **{**kwargs, "experiment_name": f"{name}.{taken}" if taken else name})

    @classmethod
    def from_cfg(cls, cfg: Any) -> Runner:
        if isinstance(cfg, Config):  # another library's script has read it by itself
            upgrade.settings(cfg._cfg_dict, cfg.text or "")
        return super().from_cfg(cfg)

    @property
    def plugins(self) -> Plugins:
        """The config's own, and what it imports from elsewhere on Python's path."""
        own = plugins_of(self.cfg)
        return Plugins.imported(name for name in custom_imports(self.cfg) if name not in own.sources).over(
            own
        )

    @property
    def bare_model(self) -> nn.Module:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(is_worth_showing)
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Any:
        """mmdet's and mmseg's configs name theirs, so a later run of the process would log into the first's folder."""
        if isinstance(visualizer, dict):
            visualizer = {**visualizer, "name": self.experiment_name}
        return super().build_visualizer(visualizer)

    def dump_config(self) -> None:
        """Left to `train`: testing must not write over the config of the run that it tests."""

    def register_default_hooks(self, hooks: Mapping[str, Any] | None = None) -> None:
        hooks = {"checkpoint": dict(type="CheckpointHook", interval=1), **(hooks or {})}
        saver = hooks["checkpoint"]
        is_stock = isinstance(saver, dict) and saver.get("type") == "CheckpointHook"
        if is_stock and "://" not in str(saver.get("out_dir")):  # an object store writes whole files itself
            hooks["checkpoint"] = {**saver, "type": SafeCheckpointHook.__name__}
        super().register_default_hooks(hooks)
        for hook in (StepSeedHook(), FiniteLossHook(), KANLayoutHook(), ReportHook(), DataRecordHook()):
            self.register_hook(hook)
        self.register_hook(CrowdHook())
        self.register_hook(StartHook())

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if self.distributed and get_device() == "cpu" and not is_distributed():  # mmengine asks for a GPU
            if "RANK" not in os.environ or self.launcher != "pytorch":
                raise KanmixError("On CPUs, start several processes with torchrun and --launcher pytorch.")
            torch.distributed.init_process_group("gloo")
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        keep_boxes_precise(model)
        if self.distributed and "find_unused_parameters" not in self.cfg and has_idle_parameters(model):
            self.cfg.find_unused_parameters = True
        if not (self.distributed and get_device() == "cpu" and model_wrapper_cfg is None):
            return super().wrap_model(model_wrapper_cfg, model)
        return MMDistributedDataParallel(
            module=revert_sync_batchnorm(model),  # SyncBatchNorm has no CPU kernel
            broadcast_buffers=False,
            find_unused_parameters=self.cfg.get("find_unused_parameters", False),
        )

    def build_dataloader(self, dataloader: Any, **seeding: Any) -> Any:
        if not isinstance(dataloader, Mapping):
            return dataloader
        memory = check_positive(
            "memory_for_images", self.cfg.get("memory_for_images", DEFAULT_GIB), zero=True
        )
        left, for_training = memory - self._held_gib, dataloader is self._train_dataloader
        device = next(self.model.parameters()).device
        loader = build_loader(dataloader, device, left, for_training, **seeding)
        if isinstance(loader, MemoryLoader):
            self._held_gib += loader.images.nbytes / 2**30
        return loader

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        if isinstance(optim_wrapper, dict):
            optimizer = optim_wrapper.get("optimizer")
            kind = optimizer.get("type") if isinstance(optimizer, dict) else None
            with OPTIMIZERS.switch_scope_and_registry(None) as registry:
                if isinstance(kind, str) and registry.get(kind) is None:  # mmengine would call None
                    raise unknown("optimizer type", kind, registered_names(registry))
            if "constructor" not in optim_wrapper:  # the default one ignores keys that it does not know
                check_known("paramwise_cfg key", optim_wrapper.get("paramwise_cfg") or {}, _PARAMWISE_KEYS)
            stock = {"OptimWrapper": "float32", "AmpOptimWrapper": None}
            if (
                optimizer
                and optim_wrapper.get("type", "OptimWrapper") in stock
                and "use_fsdp" not in optim_wrapper
            ):
                dtype = stock[optim_wrapper.get("type", "OptimWrapper")]
                optim_wrapper = {"dtype": dtype, **optim_wrapper, "type": KanmixOptimWrapper.__name__}
        return super().build_optim_wrapper(optim_wrapper)

    def _maybe_compile(self, target: str) -> None:
        """Compiles the backbone alone: a whole step breaks into dozens of graphs, and fails in the optimizer."""
        options, backbone = self.cfg.get("compile"), getattr(self.bare_model, "backbone", self.bare_model)
        compiles = options is True or isinstance(options, dict)
        if self.cfg.get("cuda_graphs") and target == "train_step":
            if compiles or check_device().type != "cuda":
                raise KanmixError("cuda_graphs needs a CUDA device, and cannot be combined with compile.")
            replay_training(backbone)
        elif compiles:
            backbone.compile(**({} if options is True else options))

    def train(self) -> nn.Module:
        folder = Path(self.work_dir)
        if self._resume and self._load_from is None:
            latest = run_folder.latest_checkpoint(folder)
            self._resume, self._load_from = latest is not None, latest and str(latest)
        if self._resume:
            self._take_over_settings(read_checkpoint(self._load_from))
            self.plugins.check_same_as_kept(Path(self._load_from).parent)
        with ExitStack() as held:
            if is_main_process():
                held.enter_context(run_folder.claim(folder, Path(self._load_from) if self._resume else None))
            self._is_training = True
            held.callback(setattr, self, "_is_training", False)
            return super().train()

    def _take_over_settings(self, checkpoint: Mapping[str, Any]) -> None:
        """Before anything is built: refuse what resuming would silently undo, and take the run's seed."""
        if not {"meta", "message_hub", "state_dict"} <= checkpoint.keys():
            raise KanmixError(
                f"{self._load_from} holds no training state to resume. Start from it with --init."
            )
        recorded, given = recorded_settings(checkpoint), settings_in(self.cfg.pretty_text)
        seed, asked = checkpoint["meta"].get("seed", self.seed), self._randomness_cfg.get("seed")
        changes: list[Any] = [] if asked in (None, seed) else [("randomness.seed", seed, asked)]
        if "optim_wrapper" in recorded.keys() & given.keys():
            changes += differences(recorded, given, *_RESTORED)
            scaled = [
                bool((settings.get("auto_scale_lr") or {}).get("enable")) for settings in (recorded, given)
            ]
            if scaled[0] != scaled[1]:
                changes.append(("auto_scale_lr.enable", *scaled))
        if changes:
            key, before, now = changes[0]
            raise KanmixError(
                f"{self._load_from} was trained with {key} = {before!r}, which resuming restores, so {now!r} "
                "would have no effect. Resume with the run's own config.py, or start a new run from it with "
                "--cfg-options load_from=CHECKPOINT."
            )
        self._randomness_cfg["seed"] = seed  # the samplers take it as they are built
        self.set_randomness(**self._randomness_cfg)

    def load_or_resume(self) -> None:
        if self._is_training and self.cfg.get("init_from") and not (self._resume or self._has_loaded):
            self.load_checkpoint(self.cfg.init_from, new_head=True)
        super().load_or_resume()
        if self._is_training and is_main_process():  # only now is it sure that the run goes ahead
            once = dict(launcher="none", resume=False, **({"load_from": None} if self._resume else {}))
            run_folder.write_config(
                Path(self.work_dir), config_text(self.cfg, **once, **{VERSION_KEY: __version__})
            )
            self.plugins.keep(Path(self.work_dir))

    def load_checkpoint(
        self, filename: str, *args: Any, new_head: bool = False, **kwargs: Any
    ) -> dict[str, Any]:
        """Fills the whole model or fails. mmengine's own only logs what it leaves out."""
        checkpoint = read_checkpoint(filename := run_folder.checkpoint_file(filename))
        if self._resume:
            self._check_resumable(checkpoint, filename)
            checkpoint["meta"].pop("config", None)  # Runner.resume would execute it
            early = list(self.hooks)
        else:
            extras = checkpoint if "state_dict" in checkpoint else {}
            checkpoint = {"meta": {}, **extras, "state_dict": select_weights(checkpoint, ema=True)}
            early = [hook for hook in self.hooks if not isinstance(hook, EMAHook)]
        for hook in early:
            hook.after_load_checkpoint(self, checkpoint=checkpoint)
        load_weights(self.bare_model, checkpoint["state_dict"], new_head=new_head)
        for hook in self.hooks:
            if hook not in early:  # an average starts from the weights as they were fitted to the model
                hook.after_load_checkpoint(self, checkpoint={"state_dict": self.bare_model.state_dict()})
        self._has_loaded = True
        self.logger.info(f"Loaded {filename}")
        return checkpoint

    def _check_resumable(self, checkpoint: Mapping[str, Any], filename: str) -> None:
        steps = checkpoint["message_hub"]["runtime_info"].get("max_iters", self.max_iters)
        if steps != self.max_iters:
            raise KanmixError(
                f"{filename} follows a schedule of {steps:,} steps, and this run has {self.max_iters:,}. Resume "
                "with the same data, --epochs, batch size and number of processes, or start a new run from it "
                "with --cfg-options load_from=CHECKPOINT."
            )
        saved = checkpoint_classes(checkpoint)
        classes = getattr(self.train_dataloader.dataset, "metainfo", {}).get("classes")
        if saved and classes and saved != [str(name) for name in classes]:
            raise KanmixError(
                f"{filename} was trained on other classes, or in another order: {listing(saved)}."
            )

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        if broken := [
            name for name, value in self.bare_model.named_parameters() if not value.isfinite().all()
        ]:
            raise DivergedError(
                f"Weights are no longer finite, so {filename} was not saved: {listing(broken)}."
            )
        kwargs["meta"] = {**(kwargs.get("meta") or {}), FORMAT_KEY: FORMAT_VERSION}
        if "://" in str(out_dir):
            super().save_checkpoint(out_dir, filename, *args, **kwargs)
            return
        with replacing(Path(out_dir, filename)) as partial:
            super().save_checkpoint(out_dir, partial.name, *args, **kwargs)
