"""What each row's model costs. All are measured in turns, once nothing else is training."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS

from ...cost import count_operations, count_parameters, kept_bytes
from ...devices import check_device
from ...openmmlab.building import build_model, in_scope
from ...recipes.tasks import task_of
from ...timing import time_in_turns

_ROUNDS = 9


@dataclass(frozen=True)
class Cost:
    """For one validation image. But for the parameters, a detector's or a segmenter's are its backbone's and neck's."""

    parameters: int
    multiply_adds: int
    uncounted: tuple[str, ...]
    latency_ms: float
    kept_bytes: int


def measure_costs(configs: Sequence[Config]) -> list[Cost]:
    device = check_device()
    with in_scope(configs[0]):  # on equal terms, all of them read the same images
        item = DATASETS.build(configs[0].val_dataloader.dataset)[0]
    batch_size = configs[0].train_dataloader.get("batch_size", 1)
    models: list[Any] = [build_model(cfg).to(device).eval() for cfg in configs]
    images = [model.data_preprocessor(pseudo_collate([item] * batch_size))["inputs"] for model in models]
    passes = [task_of(configs[0]).measured_part(model) for model in models]
    with torch.no_grad():
        seconds = time_in_turns(list(map(functools.partial, passes, images)), device, _ROUNDS)
    costs = []
    for model, run, batch, taken in zip(models, passes, images, seconds, strict=True):
        operations = count_operations(run, batch[:1])  # type: ignore[arg-type]
        kept = kept_bytes(model.train(), functools.partial(run, batch))
        latency = 1000 * statistics.median(taken) / batch_size
        costs.append(Cost(count_parameters(model), *operations, latency, kept // batch_size))
    return costs
