"""A digest of all that decides a run's result, so that a finished run is reused only while it still holds."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.registry import DATASETS
from PIL import Image

from ...checkpoints.settings import by_dotted_key
from ...openmmlab.building import in_scope
from ...openmmlab.compat.build_errors import explain_build_errors
from ...openmmlab.config import SETTINGS, custom_imports, plugins_of
from ...openmmlab.datasets import FolderSplit, source_datasets
from ...version import __version__


def run_fingerprint(cfg: Config, data: str) -> str:
    """`data` is the config's `data_fingerprint`."""
    settings = {key: value for key, value in cfg.to_dict().items() if key in SETTINGS}
    values = by_dotted_key(settings)
    files = [_stamp(file) for value in values.values() if isinstance(value, str) for file in _files(value)]
    decisive = [__version__, values, data, files, plugins_of(cfg).digest, list(_installed_code(cfg))]
    return hashlib.sha256(json.dumps(decisive, sort_keys=True, default=repr).encode()).hexdigest()[:12]


def _files(value: str) -> list[str]:
    """Those that a setting names. A run's folder has been replaced by its checkpoint already."""
    if value.startswith("local-dir:"):
        return sorted(map(str, Path(value.removeprefix("local-dir:")).glob("*.*")))
    path = os.path.expanduser(value)
    return [path] if os.path.isfile(path) else []


def _stamp(path: str) -> tuple[str, int, int]:
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns


def _installed_code(cfg: Config) -> Iterator[str]:
    """Digests of the user's packages that the config imports, which may be installed for editing."""
    roots = {name.partition(".")[0] for name in custom_imports(cfg) if name not in plugins_of(cfg).sources}
    for name, module in sorted(sys.modules.items()):
        if name.partition(".")[0] in roots - {"kanmix"} and (file := getattr(module, "__file__", None)):
            yield hashlib.sha256(Path(file).read_bytes()).hexdigest()


def _content(value: Any) -> Iterator[bytes]:
    """Of an item of any dataset. A file counts by what it holds, and not by where it is."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.items() if isinstance(value, Mapping) else value:
            yield from _content(part)
    elif isinstance(value, np.ndarray | torch.Tensor | Image.Image):
        yield np.asarray(value).tobytes()
    elif isinstance(value, str | Path) and os.path.isfile(value):
        yield Path(value).read_bytes()
    else:
        yield repr(value).encode(errors="replace")


def data_fingerprint(cfg: Config) -> str:
    """Of the images and labels that the config trains and validates on, wherever they are."""
    digest = hashlib.sha256()
    for loader in filter(None, map(cfg.get, ("train_dataloader", "val_dataloader"))):
        with in_scope(cfg), explain_build_errors():
            built = DATASETS.build(loader.dataset)
        for dataset in source_datasets(built):
            if isinstance(dataset, FolderSplit):
                digest.update(dataset.digest.encode())
                continue
            for item in map(getattr(dataset, "get_data_info", dataset.__getitem__), range(len(dataset))):
                for content in _content(item):
                    digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()
