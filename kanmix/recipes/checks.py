"""Refusing a config whose parts would run together, and give a wrong result."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..checkpoints.settings import differences, nested_dicts, recorded_settings
from ..errors import KanmixError, check_int
from ..models.arch import resolve_arch
from ..openmmlab.config import LOADERS
from .bands import bands_in
from .parts import preprocessor_of


def check_fit(cfg: Config) -> None:
    """Raise unless the heads were made for the widths and strides that a ViK gives them."""
    for loader in filter(None, map(cfg.get, LOADERS)):
        check_int("batch_size", loader.get("batch_size", 1))
    backbone, neck = cfg.model.get("backbone") or {}, cfg.model.get("neck") or {}
    if backbone.get("type") != "ViK" or not isinstance(neck, Mapping):
        return
    arch, indices = resolve_arch(backbone.get("arch", "small")), backbone.get("out_indices", -1)
    indices = indices if isinstance(indices, list | tuple) else [indices]
    if not all(isinstance(index, int) for index in indices):
        return  # ViK says what is wrong with them
    stages = [index % len(arch.dims) for index in indices]
    if neck.get("type") == "GlobalAveragePooling":
        given, width = (cfg.model.get("head") or {}).get("in_channels"), arch.dims[stages[-1]]
        if given not in (None, width):
            raise KanmixError(f"model.head.in_channels is {given}, and the backbone gives {width} channels.")
    if str(neck.get("type")).endswith("FPN"):
        strides = [arch.strides()[stage] for stage in stages[neck.get("start_level", 0) :]]
        for part in nested_dicts([part for name, part in cfg.model.items() if name.endswith("head")]):
            for key in part.keys() & {"strides", "featmap_strides"}:
                expected = [stride if isinstance(stride, int) else stride[0] for stride in part[key]]
                if expected[: len(strides)] != strides[: len(expected)]:
                    raise KanmixError(
                        f"The backbone's maps have the strides {strides}, and {part.get('type', 'the head')} places "
                        f"its boxes by {key}={expected}. Make them agree, through the arch's stem_stride or {key}. "
                        "To change the mixer alone, set model.backbone.mixer."
                    )


def _input_sizes(settings: Mapping[str, Any]) -> list[Any]:
    """What the steps of the test pipeline resize or crop to, as (side, side) pairs."""
    steps = nested_dicts(settings.get("test_dataloader") or settings.get("val_dataloader"))
    sizes = [step[key] for step in steps for key in ("scale", "crop_size") if step.get(key)]
    return [sorted(size) if isinstance(size, list | tuple) else [size, size] for size in sizes]


def check_same_input(cfg: Config, checkpoint: Mapping[str, Any], other_size: bool) -> None:
    """Raise if the config would give the model other input than the checkpoint was trained for."""
    recorded, given = recorded_settings(checkpoint), cfg.to_dict()
    trained, asked = _input_sizes(recorded)[-1:], _input_sizes(given)[-1:]
    if trained and asked and trained != asked and not other_size:
        sizes = ["×".join(map(str, size)) for size in (*trained, *asked)]
        raise KanmixError(
            f"The checkpoint was trained for images of {sizes[0]}, and this config makes them {sizes[1]}, which can "
            "cost most of the accuracy. Name the checkpoint's run in place of the config, or add --other-size."
        )
    if recorded.keys() & set(LOADERS) and (saved := bands_in(recorded)) != (named := bands_in(given)):
        raise KanmixError(
            f"The checkpoint was trained on {saved or '8-bit pictures'!r}, and this config reads {named!r}. "
            "Name the checkpoint's run in place of the config."
        )
    first, second = preprocessor_of(recorded), preprocessor_of(given)
    if first and second and (changed := list(differences(first, second, "mean", "std"))):
        key, before, now = changed[0]
        raise KanmixError(
            f"The checkpoint was trained with data_preprocessor.{key} = {before}, and this config has {now}. "
            "Name the checkpoint's run in place of the config."
        )
