"""Explaining a trained run from its config and checkpoint."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch
from mmengine.config import Config
from mmengine.dataset import default_collate
from mmengine.registry import DATASETS, DefaultScope
from torch import Tensor

from ..analysis.explanation import explain
from ..analysis.page import earlier_files
from ..errors import KanmixError, check_int
from .build_errors import explain_build_errors
from .inference import Classifier, build_model, image_files

DEFAULT_SAMPLES = 64


def explain_run(
    cfg: Config,
    checkpoint: str | os.PathLike[str],
    out: Path,
    images: Sequence[str] = (),
    samples: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Explain the backbone on `images`, or else on the validation set; `samples` of either, drawn at random."""
    earlier_files(out.expanduser(), overwrite)
    count = check_int("--samples", DEFAULT_SAMPLES if samples is None else samples)
    files = image_files(images)
    run = Classifier(cfg, checkpoint, device)
    if files:
        inputs = [run.preprocess(files[index]) for index in _draw(len(files), count)]
        source = str(files[0]) if len(files) == 1 else f"{len(inputs)} of the {len(files):,} given"
    else:
        inputs = _validation_inputs(cfg, run.model, count)
        source = f"{len(inputs)} of the validation set"
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        untrained = build_model(cfg)
    return explain(
        run.model.get_submodule("backbone"),
        _stacked(inputs),
        out,
        title=f"What {Path(checkpoint).name} learned",
        subtitle=f"Config: {cfg.filename}. Images: {source}.",
        untrained=untrained.get_submodule("backbone"),
        overwrite=overwrite,
    )


def _draw(total: int, count: int) -> list[int]:
    """At random, because datasets are often sorted by class, and the same each time."""
    return torch.randperm(total, generator=torch.Generator().manual_seed(0))[:count].tolist()


def _validation_inputs(cfg: Config, model: torch.nn.Module, count: int) -> list[Tensor]:
    loader = cfg.get("val_dataloader") or cfg.test_dataloader
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope", "mmpretrain")):
        try:
            with explain_build_errors():
                dataset = DATASETS.build(loader.dataset)
        except (KanmixError, OSError) as error:
            raise KanmixError(
                f"Cannot read the validation set, so name images with --image: {error}"
            ) from error
        batches = [default_collate([dataset[index]]) for index in _draw(len(dataset), count)]
    return [model.data_preprocessor(batch, training=False)["inputs"] for batch in batches]  # type: ignore[operator]


def _stacked(images: Sequence[Tensor]) -> Tensor:
    """Images that the pipeline leaves at different sizes are cut to the smallest."""
    height, width = (min(image.shape[side] for image in images) for side in (2, 3))
    return torch.cat([image[:, :, :height, :width] for image in images])
