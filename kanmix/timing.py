"""Timing work on any device."""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch

WARM_UP_ROUNDS = 2


def now(device: torch.device) -> float:
    """Seconds on the clock, once the device has finished what it was given."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def time_in_turns(
    calls: Sequence[Callable[[], object]], device: torch.device, rounds: int
) -> list[list[float]]:
    """The seconds that each call took in each round. They take turns, so that drift hits them alike."""
    seconds: list[list[float]] = [[] for _ in calls]
    # A lone thread's own time leaves out the programs that it shares a core with. Windows counts it too coarsely.
    is_alone = device.type == "cpu" and torch.get_num_threads() == 1 and sys.platform != "win32"
    clock = time.process_time if is_alone else partial(now, device)
    for _ in range(WARM_UP_ROUNDS + rounds):
        for call, taken in zip(calls, seconds, strict=True):
            start = clock()
            call()
            taken.append(clock() - start)
    return [taken[WARM_UP_ROUNDS:] for taken in seconds]
