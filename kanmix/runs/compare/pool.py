"""Filling the machine's cores or GPUs with runs."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import torch

from ...devices import check_device
from ...errors import KanmixError
from ...process import keep_freed_memory
from .trial import PlannedTrial, Trial


def default_jobs() -> int:
    """A small model gains little from threads, so each core gets a run of its own."""
    return {"cuda": torch.cuda.device_count(), "cpu": torch.get_num_threads()}.get(check_device().type, 1)


def run_trials(planned: Sequence[PlannedTrial], jobs: int) -> list[Trial]:
    """Train those that are not finished, up to `jobs` at a time."""
    left = list({trial.record: trial for trial in planned if not trial.record.is_file()}.values())
    jobs = min(jobs, len(left))
    print(
        f"{len(planned) - len(left)} runs are finished, and {len(left)} are to train, {jobs} at a time.",
        flush=True,
    )
    if jobs > 1:
        _train_side_by_side(left, jobs)
    else:
        for trial in left:
            print(f"\n{trial.title}: training in {trial.record.parent}", flush=True)
            trial.train()
    return [trial.result() for trial in planned]


def _train_side_by_side(trials: Sequence[PlannedTrial], jobs: int) -> None:
    context = multiprocessing.get_context("spawn")  # neither CUDA nor OpenMP survives a fork
    places: Any = context.SimpleQueue()
    for place in range(jobs):
        places.put(place)
    setup = places, jobs, max(1, torch.get_num_threads() // jobs)
    pool = ProcessPoolExecutor(jobs, context, _start_worker, setup)
    try:
        futures = {pool.submit(trial.train): trial for trial in trials}
        for done, future in enumerate(as_completed(futures), 1):
            future.result()
            score = futures[future].result().score
            outcome = "diverged" if score is None else f"{score:.1f}"
            print(f"[{done}/{len(trials)}] {futures[future].title}: {outcome}", flush=True)
    except BrokenProcessPool:
        raise KanmixError(
            "A run was killed, most likely for want of memory. Try again with fewer --jobs."
        ) from None
    finally:
        for worker in multiprocessing.active_children():  # each has its last checkpoint to go on from
            worker.terminate()
        pool.shutdown(cancel_futures=True)


def _start_worker(places: Any, jobs: int, threads: int) -> None:
    importlib.import_module("kanmix.api")
    multiprocessing.set_start_method(None, force=True)  # mmengine warns if it finds one chosen
    keep_freed_memory()
    torch.set_num_threads(threads)
    os.environ["LOCAL_WORLD_SIZE"] = str(jobs)  # so that each takes only its part of the cores for loading
    if torch.cuda.is_available():
        torch.cuda.set_device(places.get() % torch.cuda.device_count())
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # each run has a log in its folder
