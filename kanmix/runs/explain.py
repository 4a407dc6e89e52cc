"""Explaining a trained run from its config and checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS
from torch import Tensor, nn
from torchvision.transforms.functional import center_crop

from ..analysis.explanation import explain
from ..analysis.page import earlier_files
from ..data.folders import image_files
from ..data.images import check_images
from ..errors import KanmixError, check_int
from ..models.block import Block
from ..openmmlab.building import build_model, in_scope
from ..openmmlab.compat.build_errors import explain_build_errors
from ..recipes.trained import Trained, TrainedOptions

DEFAULT_SAMPLES = 64


@dataclass(kw_only=True)
class ExplainOptions(TrainedOptions):
    out: Path
    image: Sequence[str] = ()
    samples: int | None = None
    device: str | None = None
    overwrite: bool = False


def explain_run(options: ExplainOptions) -> Path:
    """Explain the backbone on some of the given images, or else of the validation set."""
    earlier_files(options.out.expanduser(), options.overwrite)
    count = check_int("--samples", DEFAULT_SAMPLES if options.samples is None else options.samples)
    files, trained = image_files(options.image), Trained(options)
    cfg, pipeline, model = trained.cfg, trained.pipeline(), trained.model(options.device)
    with in_scope(cfg):
        if files:
            paths = [str(files[index]) for index in _draw(len(files), count)]
            check_images(paths)
            items = [pipeline(dict(img_path=path, img_id=0)) for path in paths]
            source = paths[0] if len(files) == 1 else f"{len(items)} of the {len(files):,} given"
        else:
            items = _validation_items(cfg.get("val_dataloader") or cfg.test_dataloader, count)
            source = f"{len(items)} of the validation set"
    inputs = [
        model.get_submodule("data_preprocessor")(pseudo_collate([item]), False)["inputs"] for item in items
    ]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        untrained = build_model(cfg)
    return explain(
        _explained_part(model),
        _stacked(inputs, getattr(model, "crop", None)),
        options.out,
        title=f"What {Path(trained.file).name} learned",
        subtitle=f"Config: {cfg.filename}. Images: {source}.",
        untrained=_explained_part(untrained),
        overwrite=options.overwrite,
    )


def _explained_part(model: Any) -> nn.Module:
    """The backbone; with the neck, where that has blocks too, as a U-shaped network's does."""
    neck = getattr(model, "neck", None)
    if neck is None or not any(isinstance(module, Block) for module in neck.modules()):
        return model.backbone
    both = nn.ModuleDict(dict(backbone=model.backbone, neck=neck))
    both.forward = model.extract_feat  # type: ignore[method-assign]
    return both


def _draw(total: int, count: int) -> list[int]:
    """At random, because datasets are often sorted by class, and the same each time."""
    return torch.randperm(total, generator=torch.Generator().manual_seed(0))[:count].tolist()


def _validation_items(loader: ConfigDict, count: int) -> list[Any]:
    try:
        with explain_build_errors():
            dataset = DATASETS.build(loader.dataset)
        if not len(dataset):
            raise KanmixError("it is empty.")
    except (KanmixError, OSError) as error:
        raise KanmixError(f"Cannot read the validation set, so name images with --image: {error}") from error
    return [dataset[index] for index in _draw(len(dataset), count)]


def _stacked(images: Sequence[Tensor], crop: int | None) -> Tensor:
    """The middle of each, as large as the smallest; and for a model that trains on crops, no larger than those."""
    height, width = (min(image.shape[side] for image in images) for side in (2, 3))
    size = [min(height, crop or height), min(width, crop or width)]
    return torch.cat([center_crop(image, size) for image in images])
