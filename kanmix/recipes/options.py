"""The options of the commands that train and test. Each field is the flag of the same name."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.dist import is_distributed

from ..errors import KanmixError
from ..registry import PartConfig
from ..swap.sites import Where


@dataclass(kw_only=True)
class RunOptions:
    """What `kanmix train` and `kanmix test` share."""

    data: Path | None = None
    data_format: str | None = None
    work_dir: str | os.PathLike[str] | None = None
    amp: bool | None = None
    no_pin_memory: bool = False
    cfg_options: Mapping[str, Any] | None = None
    launcher: str = "none"

    def __post_init__(self) -> None:
        if self.data is not None:
            self.data = Path(self.data)
        elif self.data_format:
            raise KanmixError("--data-format describes the folder of --data. Name one.")
        if self.launcher == "none" and int(os.environ.get("WORLD_SIZE", 1)) > 1 and not is_distributed():
            raise KanmixError("torchrun started several processes: add --launcher pytorch.")


@dataclass(kw_only=True)
class TrainOptions(RunOptions):
    config: str | os.PathLike[str] | None = None
    epochs: int | None = None
    init: str | os.PathLike[str] | None = None
    resume: bool | str | os.PathLike[str] | None = None  # True is the run's latest checkpoint
    host: str | None = None
    size: int | Sequence[int] | None = None
    mixer: PartConfig | None = None
    where: Where = None
    graft: bool = False
    keep_projections: bool | None = None
    inherit: bool = False
    metric: str | None = None
    folds: int | None = None
    mirror: bool = False
    no_validate: bool = False
    auto_scale_lr: bool = False
    no_persistent_workers: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mixer is None and self.places_mixers:
            raise KanmixError(
                "--where, --graft, --inherit and --keep-projections are for a new mixer. Name one with --mixer."
            )
        if self.host and not (self.data or self.config):
            raise KanmixError("--host needs images to fine-tune on: name a folder with --data, or a config.")

    @property
    def places_mixers(self) -> bool:
        return bool(self.where) or self.graft or self.inherit or self.keep_projections is not None
