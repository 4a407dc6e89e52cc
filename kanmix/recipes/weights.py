"""The weights that a run starts from, and the backbone that they were made for."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..checkpoints import load_weights
from ..checkpoints.file import checkpoint_classes, read_checkpoint, select_weights
from ..checkpoints.foreign_keys import poolformer_library
from ..checkpoints.run_folder import checkpoint_file, is_run
from ..checkpoints.settings import recorded_backbone, recorded_settings
from ..errors import KanmixError
from ..models import ViK
from ..models.arch import PRESETS
from ..openmmlab.config import load_config, plugins_of
from ..plugins import Plugins
from .backbones import Backbone, backbone_of
from .bands import bands_in


class StartingWeights:
    """A run, or a checkpoint."""

    def __init__(self, source: str | os.PathLike[str]) -> None:
        imported = plugins_of(load_config(source)).modules if is_run(source) else {}
        #: The code that the run kept.
        self.plugins = Plugins({name: sources for name, sources in imported.items() if sources})
        self.file = checkpoint_file(source)
        self.checkpoint = read_checkpoint(self.file)
        self.recorded = backbone_of(recorded_backbone(self.checkpoint))
        if bands_in(recorded_settings(self.checkpoint)):  # those of the new data count
            self.recorded = self.recorded.with_channels(3)
        self.state: Mapping[Any, Any] = select_weights(self.checkpoint, ema=True)
        self.is_poolformer = bool(
            poolformer_library({str(key).removeprefix("backbone."): x for key, x in self.state.items()})
        )

    def backbone(self) -> Backbone:
        """The one that the checkpoint records. For weights alone, the preset of ViK that takes all of them."""
        if self.recorded.host or self.recorded.settings.get("type") == "ViK":
            return self.recorded
        for preset in reversed(PRESETS) if self.is_poolformer else PRESETS:
            with suppress(KanmixError):
                load_weights(ViK(preset), self.checkpoint, new_mixers=self.is_poolformer)
                return backbone_of(dict(type="ViK", arch=preset))
        raise KanmixError(
            f"{self.file} is none of ViK's presets ({', '.join(PRESETS)}). Name its config too, or its --host."
        )

    def has_part(self, name: str) -> bool:
        return any(str(key).startswith(f"{name}.") for key in self.state)

    def model_setting(self, key: str) -> Any:
        return (recorded_settings(self.checkpoint).get("model") or {}).get(key)

    def has_heads_for(self, scope: str, classes: Any) -> bool:
        """Whether it is a detector or a segmenter of this library, with as many classes."""
        if not self.has_part("neck"):
            return False
        if recorded_settings(self.checkpoint).get("default_scope", scope) != scope:
            return False
        own = checkpoint_classes(self.checkpoint)
        return not (own and classes) or len(own) == len(classes)
