"""The kinds of backbone: ViK, a pretrained host, either of those with new mixers, and any other of a config."""

import copy
import inspect
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.registry import MODELS

from ..checkpoints.hosts import full_name, named_settings
from ..checkpoints.swapped import Swap
from ..distillation.plan import plan_swap
from ..errors import KanmixError, check_size
from ..models.arch import Arch, resolve_arch
from ..modes import evaluating
from ..openmmlab.compat.build_errors import explain_build_errors
from .options import TrainOptions

#: How a timm model that is built for one size is told to take any.
_ANY_SIZE = dict(dynamic_img_size=True, dynamic_img_pad=True, strict_img_size=False)


def backbone_of(settings: Mapping[str, Any] | None) -> "Backbone":
    kinds = dict(ViK=ViK, TimmBackbone=Host, TransformersBackbone=Host, SwapMixers=Swapped)
    return kinds.get(str((settings or {}).get("type")), Backbone)(settings or {})


class Backbone:
    """A backbone's settings. Each method gives a changed copy. This class is for one of another library."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = ConfigDict(copy.deepcopy(dict(settings)))

    def changed(self, **settings: Any) -> Any:
        """Without the settings that are given as None."""
        kept = {**self.settings, **settings}
        return type(self)({k: v for k, v in kept.items() if not (k in settings and v is None)})

    @property
    def host(self) -> "Host | None":
        """The model of timm or transformers that it is, or that it holds."""
        return None

    @property
    def name(self) -> str:
        return self.settings.get("model_name") or self.settings.type

    @property
    def channels(self) -> int:
        return self.settings.get("in_channels", 3)

    @property
    def size(self) -> tuple[int, int]:
        return check_size("img_size", self.settings.get("img_size") or 224)

    @property
    def strides(self) -> list[int]:
        """Of the maps that it gives to a neck."""
        return [4 * 2**index for index in self.settings.get("out_indices", range(4))]

    @property
    def widths(self) -> list[int]:
        """The channels of each of its outputs."""
        with evaluating(self.model), torch.no_grad():
            try:
                return [x.shape[1] for x in self.model(torch.zeros(1, self.channels, *self.size))]
            except (AssertionError, RuntimeError, ValueError) as error:
                raise KanmixError(
                    f"{self.name} does not run at {self.size[0]}×{self.size[1]}: {error}"
                ) from error

    def in_place_of(self, old: "Backbone", gives_maps: bool) -> "Backbone":
        """Made to give what `old` gave to the rest of a model: maps for a neck, or else features for a head."""
        return self

    def with_size(self, size: int | Sequence[int]) -> "Backbone":
        raise KanmixError(
            f"--size is for a ViK or a --host, and the config has a {self.settings.get('type')}."
        )

    def with_channels(self, count: int) -> "Backbone":
        return self.changed(in_channels=count)

    def with_weights(self, source: str, **arguments: Any) -> Any:
        return self.changed(init_cfg=dict(type="Pretrained", checkpoint=source, **arguments))

    def with_mixers(self, options: TrainOptions) -> "Backbone":
        raise KanmixError(
            f"The config has a {self.settings.get('type')} backbone, which takes no mixer. Put it in SwapMixers."
        )

    def _swapped(self, size: Any, options: TrainOptions) -> "Swapped":
        assert options.mixer is not None
        try:
            json.dumps(options.mixer)
        except TypeError as error:
            raise KanmixError(f"{error}, so no run could save it. Give its registered name.") from error
        if options.graft and options.keep_projections is not None:
            raise KanmixError("A graft leaves the old mixer whole, so --keep-projections does not apply.")
        if options.inherit and (options.graft or options.keep_projections is not None):
            raise KanmixError(
                "With --inherit the new mixer starts as the old one: no --graft or --keep-projections."
            )
        if options.inherit:
            swap = Swap(options.mixer, size, options.where, inherit=True)
        elif options.graft:
            swap = Swap(options.mixer, size, options.where, graft=True)
        else:
            swap = plan_swap(self.model, size, options.mixer, options.where, options.keep_projections)
        return Swapped(dict(type="SwapMixers", backbone=self.settings, **vars(swap)))

    @cached_property
    def model(self) -> Any:
        """With random weights, for measuring."""
        with explain_build_errors():
            return MODELS.build(self.settings.to_dict())


class ViK(Backbone):
    @property
    def arch(self) -> Arch:
        return resolve_arch(self.settings.get("arch", "small"))

    @property
    def stages(self) -> list[int]:
        indices = self.settings.get("out_indices", -1)
        indices = indices if isinstance(indices, list | tuple) else [indices]
        return [index % len(self.arch.dims) for index in indices]

    @property
    def strides(self) -> list[int]:
        return [self.arch.strides()[stage] for stage in self.stages]

    @property
    def widths(self) -> list[int]:
        return [self.arch.dims[stage] for stage in self.stages]

    def in_place_of(self, old: Backbone, gives_maps: bool) -> "ViK":
        assert isinstance(old, ViK)
        if gives_maps and max(old.stages) >= len(self.arch.dims):
            raise KanmixError("The ViK of those weights has too few stages. Name a config that suits it.")
        own = {key: self.settings.get(key) for key in ("arch", "mixer", "norm_cfg")}
        return old.changed(**own)

    def with_size(self, size: int | Sequence[int]) -> "ViK":
        return self.changed(img_size=size)

    def with_mixers(self, options: TrainOptions) -> "ViK":
        if options.places_mixers:
            raise KanmixError(
                "--where, --graft, --inherit and --keep-projections are for a --host, and this run has a ViK."
            )
        return self.changed(mixer=options.mixer)


class Host(Backbone):
    """A model of timm or of transformers."""

    @classmethod
    def named(cls, name: str) -> "Host":
        """With its own classifier and its published weights."""
        return cls(named_settings(full_name(name))).with_weights(full_name(name))

    @property
    def host(self) -> "Host":
        return self

    @property
    def strides(self) -> list[int]:
        return list(self.settings.strides)

    def in_place_of(self, old: Backbone, gives_maps: bool) -> "Host":
        host = self.changed(num_classes=None, strides=None, aligned=None)
        return host._for_any_size().changed(strides=old.strides, aligned=True) if gives_maps else host

    def _for_any_size(self) -> "Host":
        if self.settings.type != "TimmBackbone":
            raise KanmixError(
                "A model of transformers can only classify. Under boxes or masks, use one of timm."
            )
        if "img_size" not in self.model.timm_arguments:
            return self
        taken = {name for kind in type(self.model).__mro__ for name in inspect.signature(kind).parameters}
        if not (arguments := {key: value for key, value in _ANY_SIZE.items() if key in taken}):
            raise KanmixError(f"{self.name} takes images of one size only, so it can only classify.")
        return self.changed(**arguments)

    def with_size(self, size: int | Sequence[int]) -> "Host":
        return self.changed(img_size=check_size("--size", size))

    def with_channels(self, count: int) -> "Host":
        if self.settings.type != "TransformersBackbone":
            return self.changed(in_channels=count)
        config = json.loads(self.settings.config)
        config.get("vision_config", config)["num_channels"] = count
        return self.changed(in_channels=count, config=json.dumps(config))

    def with_mixers(self, options: TrainOptions) -> "Swapped":
        return self._swapped(self.size, options)


class Swapped(Backbone):
    """Another backbone, with new mixers in place of its own or beside them."""

    @cached_property
    def inner(self) -> Backbone:
        return backbone_of(self.settings.get("backbone"))

    @property
    def host(self) -> Host | None:
        return self.inner.host

    @property
    def strides(self) -> list[int]:
        return self.inner.strides

    @property
    def widths(self) -> list[int]:
        return self.inner.widths

    def in_place_of(self, old: Backbone, gives_maps: bool) -> "Swapped":
        inner = self.inner.in_place_of(old, gives_maps)
        return self.changed(backbone=inner.settings, freeze_with_host=None)

    def with_size(self, size: int | Sequence[int]) -> "Swapped":
        return self.changed(backbone=self.inner.with_size(size).settings, input_size=size)

    def with_channels(self, count: int) -> "Swapped":
        return self.changed(backbone=self.inner.with_channels(count).settings)

    def with_mixers(self, options: TrainOptions) -> "Swapped":
        if start := self.settings.get("init_cfg"):
            raise KanmixError(
                f"{start.get('checkpoint')} has its new mixers already. For others, start from its host."
            )
        if not options.places_mixers:
            return self.changed(mixer=options.mixer)
        if options.keep_projections is None and not (options.graft or options.inherit):
            options = copy.copy(options)
            options.keep_projections = self.settings.get("keep_projections")
        return self.inner._swapped(self.settings.get("input_size", 224), options)
