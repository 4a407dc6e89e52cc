"""Making a config take images at their own depth, with all their bands."""

import itertools
import os
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config, ConfigDict
from mmengine.registry import DATASETS

from ..checkpoints.settings import nested_dicts
from ..data.bands import Bands, measure_bands
from ..data.description import Description
from ..data.folders import is_image_name
from ..data.images import form_of
from ..data.splits import own_split
from ..openmmlab.building import in_scope
from ..openmmlab.compat.build_errors import explain_build_errors
from ..openmmlab.config import LOADERS
from .backbones import backbone_of
from .parts import preprocessor_of, source_dataset

_LOADING = "LoadImageBands"
_GLANCED_AT = 32
#: Augmentations that are defined for 8-bit colours only.
_COLOUR_STEPS = {
    *("AutoAugment", "RandAugment", "RandomErasing", "CutOut", "Cutout", "RandomCutOut"),
    *("ColorJitter", "Lighting", "RandomGrayscale", "PhotoMetricDistortion", "YOLOXHSVRandomAug"),
    *("AutoContrast", "Brightness", "Color", "ColorTransform", "Contrast", "Equalize", "Invert", "Posterize"),
    *("Sharpness", "Solarize", "SolarizeAdd", "AdjustGamma", "CLAHE"),
}


def bands_in(settings: Any) -> Bands | None:
    """Those that a config reads, or a checkpoint's recorded settings. None if it reads 8-bit pictures."""
    steps = nested_dicts([settings.get(loader) for loader in LOADERS[::-1]])
    step = next((step for step in steps if step.get("type") == _LOADING), None)
    return Bands(step["dtype"], list(step["mean"]), list(step["std"])) if step else None


def bands_of_data(cfg: Config, description: Description, prefer_pictures: bool = False) -> Bands | None:
    """Measured on the images that the config trains on."""
    dataset, path = source_dataset(cfg.train_dataloader), description.tree.path
    training = own_split(description, dataset.get("split", "train"), dataset.get("split_seed", 0)).files
    everything = [path(file) for part in description.parts.values() for file in part.files]
    return measure_bands([path(file) for file in training], everything, prefer_pictures)


def bands_of_named_files(cfg: Config) -> Bands | None:
    """The same for a dataset that names its own files, as CocoFile and CustomDataset do, if kanmix decodes them."""
    datasets = [part for part in nested_dicts(cfg.train_dataloader) if "data_root" in part]
    if len(datasets) != 1 or not any(map(_is_our_loading, datasets[0].get("pipeline", ()))):
        return None
    prefix = datasets[0].get("data_prefix") or ""
    if isinstance(prefix, Mapping):
        prefix = prefix.get("img") or prefix.get("img_path") or ""
    # Building a large dataset takes minutes, so a few of its files tell whether that is needed.
    walk = os.walk(os.path.join(datasets[0]["data_root"] or "", prefix))
    files = (
        os.path.join(folder, name)
        for folder, _, names in walk
        for name in names
        if is_image_name(name) and not name.startswith(".")
    )
    if all(
        form.is_photo and not form.has_alpha for form in map(form_of, itertools.islice(files, _GLANCED_AT))
    ):
        return None
    with in_scope(cfg), explain_build_errors():
        dataset = DATASETS.build(datasets[0])
    return measure_bands([dataset.get_data_info(index)["img_path"] for index in range(len(dataset))])


def _is_our_loading(step: Mapping[str, Any]) -> bool:
    return _kind(step) == "LoadImage" or (step.get("backend_args") or {}).get("backend") == "kanmix"


def use_bands(cfg: Config, bands: Bands) -> list[str]:
    """Set the loading steps, the normalisation and the stem. Returns the kinds of step that it had to take out."""
    dropped = set()
    for steps in _pipelines(cfg):
        dropped |= set(map(_kind, steps)) & _COLOUR_STEPS
        steps[:] = [_for_bands(step, bands) for step in steps if _kind(step) not in _COLOUR_STEPS]
    for preprocessor in (preprocessor_of(cfg), cfg.get("data_preprocessor") or {}):
        for key in ("mean", "std", "to_rgb", "bgr_to_rgb", "rgb_to_bgr"):
            preprocessor.pop(key, None)
    if "backbone" in cfg.model:
        cfg.model.backbone = backbone_of(cfg.model.backbone).with_channels(len(bands)).settings
    return sorted(dropped)


def _pipelines(cfg: Config) -> Iterator[list[Any]]:
    for part in list(nested_dicts([cfg.get(loader) for loader in LOADERS])):
        if "pipeline" in part:
            part["pipeline"] = list(part["pipeline"])
            yield part["pipeline"]
    if cfg.get("tta_pipeline"):
        yield cfg.tta_pipeline


def _kind(step: Mapping[str, Any]) -> str:
    return str(step["type"]).rpartition(".")[2]


def _for_bands(step: Any, bands: Bands) -> Any:
    if _kind(step).startswith("LoadImage"):
        return ConfigDict(type=_LOADING, dtype=bands.dtype, mean=list(bands.mean), std=list(bands.std))
    for part in nested_dicts(step):  # a grey to pad with, such as 114, would now be that many stds
        for key in part.keys() & {"pad_val", "border_val", "img_border_value"}:
            part[key] = {**part[key], "img": 0} if isinstance(part[key], Mapping) else 0
    return step
