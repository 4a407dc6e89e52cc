"""Trying a kernel once, apart from the caller's own work, and saying once if it fails."""

import functools
import threading
import warnings
from collections.abc import Callable

import torch


def failure_of(kernel: str, trial: Callable[[], object]) -> str | None:
    """Run `trial`. If it raises: warn, and return the reason. `kernel` names what is tried."""
    errors: list[Exception] = []

    def run() -> None:
        try:
            # Autograd's thread for a GPU may be the very one that waits for this trial.
            with torch.autograd.set_multithreading_enabled(False):
                trial()
        except Exception as error:
            errors.append(error)

    # A new thread is outside the caller's autocast, tracing, checkpointing and modes.
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    if not errors:
        return None
    last_line = str(errors[0]).strip().rpartition("\n")[2]
    reason = f"{kernel} failed with {type(errors[0]).__name__}: {last_line}"
    _warn_once(reason)
    return reason


@functools.cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"kanmix uses PyTorch's slower operations in place of a kernel: {reason}", stacklevel=3)
