"""The runs of release 0.2.0, which named no data format, kept no record of their images, and froze new mixers."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...data.reader import describe
from ...data.record import RECORD_KEY, TrainedImages
from ...data.splits import own_split
from ...errors import KanmixError
from ..run_folder import STAMP
from ..settings import FORMAT_KEY, VERSION_KEY, checkpoint_meta, nested_dicts, recorded_settings
from .folders import FORMAT
from .readings import AS_IN_0_3_0
from .resampling import keep_rule


def release_of(config: Mapping[str, Any], text: str) -> str | None:
    """The release that saved a run's config. None for a config that a person wrote."""
    if "launcher" not in config:
        return None
    return config.get(VERSION_KEY) or ("0.3.0" if STAMP in text else "0.2.0")


def settings(config: dict[str, Any], text: str) -> None:
    """In place: a run's config goes on reading its folder as its release did."""
    release = release_of(config, text)
    if release in ("0.2.0", "0.3.0"):
        keep_rule(config)
    for part in nested_dicts(config):
        if release == "0.2.0" and part.get("type") == "ImageFolder" and part.get("classes"):
            part.setdefault("data_format", FORMAT)
        if release == "0.3.0" and part.get("data_format") in AS_IN_0_3_0:
            part["data_format"] = AS_IN_0_3_0[part["data_format"]]


def settings_for(config: dict[str, Any], checkpoint: Mapping[str, Any]) -> None:
    """In place: a config that is named beside an earlier checkpoint builds the model that was trained."""
    meta = checkpoint_meta(checkpoint)
    if FORMAT_KEY in meta and meta.get(VERSION_KEY, "0.2.0") in ("0.2.0", "0.3.0"):
        keep_rule(config)


def record_reading(checkpoint: dict[str, Any]) -> None:
    """In place: so does a checkpoint of 0.3.0, on whatever folder it is tested."""
    if record := checkpoint["meta"].get(RECORD_KEY):
        record["format"] = AS_IN_0_3_0.get(record["format"], record["format"])


def record_frozen_mixers(checkpoint: dict[str, Any]) -> None:
    """0.2.0 froze new mixers with their stage, so its optimizer has no place for them."""
    model = recorded_settings(checkpoint).get("model")
    if swaps := [part for part in nested_dicts(model) if part.get("type") == "SwapMixers"]:
        for swap in swaps:
            swap["freeze_with_host"] = True
        checkpoint["meta"]["cfg"] += f"\nmodel = {model!r}\n"


def unrecorded_data(checkpoint: Mapping[str, Any], tested: Path) -> tuple[str | None, TrainedImages | None]:
    """For a classifier with no record of its data: its format and its training images, as far as they can be told.

    They are worked out from the folder that it names. If that is gone, `tested` may be the same folder, moved.
    """
    meta, recorded = checkpoint_meta(checkpoint), recorded_settings(checkpoint)
    data_format = FORMAT if FORMAT_KEY in meta and VERSION_KEY not in meta else None
    known = meta.get("dataset_meta") or {}
    if not (known.get("folders") and known.get("classes")):
        return data_format, None
    loader = recorded.get("train_dataloader") or {}
    seed = next((part["split_seed"] for part in nested_dicts(loader) if "split_seed" in part), 0)
    folder = next(filter(os.path.isdir, known["folders"]), None)
    with suppress(KanmixError, KeyError):
        description = describe(folder or tested, "classes", None, known["classes"], data_format)
        files = own_split(description, "train", seed).files
        steps_in_an_epoch = meta["iter"] // max(1, meta["epoch"])
        if folder or len(files) > (steps_in_an_epoch - 1) * loader["batch_size"]:
            return data_format, TrainedImages(description.tree.digests(files))
    return data_format, None
