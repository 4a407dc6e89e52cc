"""Building a saved model again, with its new mixers."""

import copy
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from ..checkpoints import hugging_face
from ..checkpoints.file import read_checkpoint, select_weights
from ..checkpoints.hosts import plain_host
from ..checkpoints.run_folder import MODEL_FILE, best_checkpoint
from ..checkpoints.settings import recorded_backbone, recorded_settings
from ..checkpoints.swapped import RECORD_KEY, Swap, damaged, read_record
from ..errors import KanmixError, listing
from ..extras import require
from ..kan.layer import form_keys
from .adapters import Adapter
from .core import apply_swap
from .sites import find_sites
from .transformers_keys import older_keys
from .transformers_record import prepare_for_saving, towers, without_guards

_CONFIG_FILE, _INDEX_FILE = "config.json", f"{MODEL_FILE}.index.json"


def load_swapped(path: str | os.PathLike[str]) -> nn.Module:
    """The model that `kanmix swap`, transformers or timm saved, on the CPU in evaluation mode.

    It needs no download and runs no code from the files. Import a mixer of your own first.

    Args:
        path: the folder, or the file of its weights.

    Examples:
        >>> import transformers
        >>> config = transformers.ViTConfig(hidden_size=24, num_hidden_layers=1, intermediate_size=24)
        >>> model = transformers.ViTModel(config)
        >>> report = kanmix.swap_mixers(model, "Pooling")
        >>> model.save_pretrained("vit-pooling")
        >>> type(kanmix.load_swapped("vit-pooling").layers[0].attention.mixer).__name__
        'Pooling'
    """
    file = Path(path).expanduser()
    if file.is_dir():
        file = best_checkpoint(file) or file / MODEL_FILE
    config = file.with_name(_CONFIG_FILE)
    if file.name == MODEL_FILE and config.is_file() and RECORD_KEY.encode() in config.read_bytes():
        if hugging_face.holds_their_model(str(file.parent.resolve())):
            return _load_transformers(file.parent).eval()
        return timm.create_model(f"local-dir:{file.parent}", pretrained=True).eval()
    checkpoint = read_checkpoint(file) if file.is_file() else {}
    backbone = recorded_backbone(checkpoint)
    if not backbone or backbone["type"] != "SwapMixers":
        raise KanmixError(f"There is no swapped model at {path}.")
    head = recorded_settings(checkpoint)["model"].get("head", {})
    if head is not None and head.get("type") != "LogitsHead":
        raise KanmixError(f"{path} was fine-tuned under a new head. Open it with kanmix.load_model.")
    try:
        model = build_backbone(backbone)
    except (KeyError, TypeError) as error:
        raise damaged(file) from error
    weights = select_weights(checkpoint, ema=True)
    _fill(model, {key.removeprefix("backbone."): value for key, value in weights.items()}, file)
    return model.eval()


def build_backbone(backbone: Mapping[str, Any]) -> nn.Module:
    """A run's backbone as its own library's model, which gives what it always did."""
    if backbone["type"] != "SwapMixers":
        return plain_host(backbone)
    model = build_backbone(backbone["backbone"])
    apply_swap(model, Swap(**{key: backbone[key] for key in backbone.keys() & Swap.__annotations__}))
    return model


def _fill(module: nn.Module, state: Mapping[str, Tensor], origin: Path) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise KanmixError(f"{origin} does not fit the model as it is now built. {error}") from error


def _load_transformers(folder: Path) -> nn.Module:
    """transformers loads what is the host's, under whichever keys it saved that. The mixers follow."""
    require("transformers", f"The model in {folder}")
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would report the replaced attention as missing
    try:
        model, missing, saved = _read_plain_model(transformers, folder)
    except (AttributeError, KeyError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise KanmixError(f"transformers cannot load {folder}: {error}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    as_loaded = copy.copy(model)
    configs = (part.config for part in model.modules() if isinstance(part, transformers.PreTrainedModel))
    records = {id(config): vars(config).pop(RECORD_KEY) for config in configs if RECORD_KEY in vars(config)}
    for tower in towers(model, [site.name for site in find_sites(model)]):
        if content := records.pop(id(tower.config), None):
            for swap in read_record(content, folder).swaps:
                apply_swap(tower, swap)
    adapters = {name: module for name, module in model.named_modules() if isinstance(module, Adapter)}
    if records or not adapters:
        raise KanmixError(
            f"No swap rule matches the model in {folder}. Register the one that it was made with."
        )
    if missing := missing & model.state_dict().keys():
        raise KanmixError(f"{folder} lacks the weights {listing(missing)}.")
    for name, adapter in adapters.items():
        keys = older_keys(as_loaded, [*adapter.state_dict(prefix=f"{name}."), *form_keys(adapter, name)])
        found = {own: saved.get(own, saved.get(older)) for older, (own,) in keys.items()}
        state = {own.removeprefix(f"{name}."): value for own, value in found.items() if value is not None}
        _fill(adapter, state, folder)
    prepare_for_saving(model)
    return model


def _read_plain_model(transformers: Any, folder: Path) -> tuple[Any, set[str], dict[str, Tensor]]:
    """The host as it was before the swap, the keys that it lacks, and all that is in the files."""
    settings = json.loads(without_guards((folder / _CONFIG_FILE).read_text(encoding="utf-8-sig")))
    kind = getattr(transformers, settings["architectures"][0])
    if not issubclass(kind, transformers.PreTrainedModel):
        raise TypeError(f"{kind.__name__} is not a model")
    # A config could name an attention kernel on the hub, which is code.
    config = kind.config_class.from_dict(settings, attn_implementation=None)
    model, info = kind.from_pretrained(
        folder, config=config, use_safetensors=True, local_files_only=True, output_loading_info=True
    )
    files = {MODEL_FILE}
    if not (folder / MODEL_FILE).is_file():
        files = set(json.loads((folder / _INDEX_FILE).read_bytes())["weight_map"].values())
    saved = {key: value for file in files for key, value in read_checkpoint(folder / file).items()}
    return model, set(info["missing_keys"]), saved
