"""Whether a run trains in mixed precision."""

from functools import partial
from typing import Any

import torch
from mmengine.config import Config, ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS

from ..devices import check_device, has_bfloat16_instructions, has_fast_bfloat16
from ..openmmlab.building import build_model, in_scope
from ..openmmlab.compat.build_errors import explain_build_errors
from ..timing import time_in_turns

_TIMED_STEPS = 2
#: A shorter run would hardly win back the timing.
_FEWEST_STEPS = 500
#: Of float32's time. A near tie goes to float32, so that chance seldom decides.
_WORTHWHILE_SHARE = 0.85


def _is_open(wrapper: ConfigDict) -> bool:
    return "optimizer" in wrapper and wrapper.get("type", "OptimWrapper") == "OptimWrapper"


def set_precision(wrapper: ConfigDict, amp: bool | None, is_new: bool) -> None:
    """Without a flag, a new run on a GPU takes bfloat16 where that is fast, unless the config has chosen."""
    if amp or (amp is None and is_new and _is_open(wrapper) and has_fast_bfloat16(check_device())):
        wrapper.type = "AmpOptimWrapper"
        if wrapper.get("dtype") == "float32":
            del wrapper["dtype"]
    elif amp is False:
        wrapper.update(type="AmpOptimWrapper", dtype="float32")


def try_bfloat16(cfg: Config) -> None:
    """On a CPU, whether bfloat16 pays depends on the model's layers. So time some steps of a spare model."""
    device = check_device()
    if not (_is_open(cfg.optim_wrapper) and has_bfloat16_instructions(device)):
        return
    batch_size = cfg.train_dataloader.get("batch_size", 1)
    with in_scope(cfg), explain_build_errors():
        dataset = DATASETS.build(cfg.train_dataloader.dataset)
        steps = (
            cfg.train_cfg.get("max_iters") or cfg.train_cfg.get("max_epochs", 0) * len(dataset) / batch_size
        )
        if steps < _FEWEST_STEPS:
            return
        model: Any = build_model(cfg).train()
        items = [dataset[index % len(dataset)] for index in range(batch_size)]
        batch = model.data_preprocessor(pseudo_collate(items), True)

        def step(is_mixed: bool) -> None:
            with torch.autocast(device.type, enabled=is_mixed):
                loss, _ = model.parse_losses(model._run_forward(batch, mode="loss"))
            loss.backward()

        try:
            full, mixed = map(
                min, time_in_turns([partial(step, False), partial(step, True)], device, _TIMED_STEPS)
            )
        except RuntimeError:  # a layer has no bfloat16; any other fault comes up again in the run
            return
    print(f"A step takes {1000 * mixed:.0f} ms in bfloat16 here, and {1000 * full:.0f} ms in float32.")
    if mixed < _WORTHWHILE_SHARE * full:
        set_precision(cfg.optim_wrapper, True, is_new=True)
