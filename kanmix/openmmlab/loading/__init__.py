"""Feeding a run: from memory where the images fit, through workers where not, and alike after a resume."""

import copy
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from mmengine.runner import Runner
from torch.utils.data import DataLoader

from .in_memory import HeldImages, MemoryLoader, hold_images
from .remembering import remember_images
from .seeding import SeededBatches

__all__ = ["DEFAULT_GIB", "HeldImages", "MemoryLoader", "SeededBatches", "build_loader", "with_batches"]

#: A fixed limit, and not a share of this machine's memory, so that a config makes the same run everywhere.
DEFAULT_GIB = 2.0
_MOST_WORKERS = 16


def _cores() -> int:
    """This process's part of the machine."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if processes := _count("LOCAL_WORLD_SIZE"):  # torchrun's processes all have the same cores
        return max(1, usable // processes)
    # Slurm may or may not bind a task to cores of its own, so `usable` is only an upper limit.
    tasks = _count("SLURM_NTASKS_PER_NODE") or _count("SLURM_STEP_TASKS_PER_NODE") or 1
    granted = _count("SLURM_CPUS_PER_TASK") or (_count("SLURM_CPUS_ON_NODE") or usable) // tasks
    return max(1, min(usable, granted))


def _count(variable: str) -> int:
    """0 if the variable is not set. Slurm writes '8(x2),7' for three nodes, of which the first counts here."""
    number = re.match(r"\d+", os.environ.get(variable, ""))
    return int(number[0]) if number else 0


def suitable_workers(device: torch.device) -> int:
    """An accelerator needs one core to drive it. On a CPU the model is the larger part of the work."""
    return min(_MOST_WORKERS, _cores() // 4 if device.type == "cpu" else _cores() - 1)


def build_loader(
    config: Mapping[str, Any], device: torch.device, memory_gib: float, for_training: bool, **seeding: Any
) -> DataLoader:
    """mmengine's loader for the config, or one that gives such batches from images held on the device."""
    workers = config.get("num_workers", suitable_workers(device))
    lasting = bool(workers) and config.get("persistent_workers", True)
    pinned = config.get("pin_memory", device.type == "cuda")
    loader = Runner.build_dataloader(
        {**config, "num_workers": workers, "persistent_workers": lasting, "pin_memory": pinned}, **seeding
    )
    if loader.batch_sampler is None:
        return loader
    batches: Any = SeededBatches(loader.batch_sampler) if for_training else loader.batch_sampler
    stacks = getattr(getattr(loader.collate_fn, "func", None), "__name__", "") == "default_collate"
    if stacks and (
        images := hold_images(loader.dataset, device, memory_gib * 2**30, config.get("num_workers"))
    ):
        return MemoryLoader(loader, batches, images)
    if for_training and not (stacks or workers):
        remember_images(loader.dataset, memory_gib * 2**30)
    return with_batches(loader, batches)


def with_batches(loader: DataLoader, batches: Iterable[Sequence[int]]) -> DataLoader:
    """A loader of these batches of indices. It shares what `loader` has decoded, but not its workers."""
    other = copy.copy(loader)
    vars(other).update(batch_sampler=batches, _iterator=None)  # DataLoader guards the first once it is built
    return other
