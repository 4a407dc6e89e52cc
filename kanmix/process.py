"""Settings for a process that is all ours, made before it loads PyTorch. The environment overrides them."""

import ctypes
import gc
import importlib
import os
import platform
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4  # glibc's numbers for them
_NEVER = -1


def load_library() -> None:
    # With PyTorch already loaded, this is someone's program, which calls the command as a function.
    is_ours = "torch" not in sys.modules
    if is_ours:
        _spin_briefly()
        keep_freed_memory()
        gc.disable()  # imports leave no garbage, and a million objects for each later collection to scan
    importlib.import_module(".api", __package__)
    if is_ours:
        gc.freeze()
        gc.enable()


def _spin_briefly() -> None:
    if "OMP_WAIT_POLICY" not in os.environ:
        # An idle thread spins for milliseconds by default, on a core that the thread it waits for may need.
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
        os.environ.setdefault("KMP_BLOCKTIME", "1")


def keep_freed_memory() -> None:
    """Memory that goes back to the system after each step must be faulted in again, page by page, in the next."""
    is_set_by_user = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if is_set_by_user or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, _NEVER)
    # A block over this threshold is mapped by itself, and goes back as soon as it is freed.
    if not mallopt(_MMAP_THRESHOLD, 2**30):
        mallopt(_MMAP_MAX, 0)  # before 2.35, glibc refuses a threshold over 32 MiB; so map no block at all
