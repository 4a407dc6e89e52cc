"""ViK as an OpenMMLab backbone."""

import copy
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor

from .. import models
from ..checkpoints.weights import load_weights
from ..errors import KanmixError, unknown
from ..models.arch import MixerConfig


# The root registry, so that a bare type='ViK' resolves under mmpretrain, mmdet and mmseg alike.
@MODELS.register_module()
class ViK(models.ViK, BaseModule):
    """`kanmix.models.ViK` with OpenMMLab's way to start from weights. It is `kanmix.ViK` where OpenMMLab is installed.

    After `init_weights`, it refuses to train with frozen stages that were never loaded.

    Args:
        init_cfg: type 'Pretrained' goes through `load_weights`, so a checkpoint must fill the model.
            It takes `checkpoint`, `prefix` and `new_mixers`. `frozen_stages` leaves new mixers to train.
    """

    init_cfg: Any

    def __init__(
        self,
        arch: str | Mapping[str, Any] = "small",
        img_size: int | Sequence[int] = 224,
        in_channels: int = 3,
        mixer: MixerConfig | None = None,
        out_indices: int | Sequence[int] = -1,
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        norm_cfg: Mapping[str, Any] | None = None,
        init_cfg: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__(
            arch, img_size, in_channels, mixer, out_indices, drop_path_rate, -1, with_cp, norm_cfg
        )
        self.init_cfg = copy.deepcopy(init_cfg)
        self.has_loaded_weights = False
        self._set_frozen_stages(frozen_stages)  # only now, as init_cfg says whether the mixers are new

    def _init_configs(self) -> list[Mapping[str, Any]]:
        return [self.init_cfg] if isinstance(self.init_cfg, Mapping) else list(self.init_cfg or [])

    def _has_new_mixers(self) -> bool:
        return any(cfg.get("new_mixers") for cfg in self._init_configs())

    def init_weights(self) -> None:
        """Apply `init_cfg`. Without one, the weights stay as they were built."""
        configs = self._init_configs()
        pretrained = [cfg for cfg in configs if cfg["type"] == "Pretrained" and not self.is_init]
        # mmengine's own loader only logs what a checkpoint leaves unfilled.
        given, self.init_cfg = self.init_cfg, [cfg for cfg in configs if cfg["type"] != "Pretrained"]
        try:
            super().init_weights()
        finally:
            self.init_cfg = given
        for cfg in pretrained:
            allowed = {"type", "checkpoint", "prefix", "new_mixers", "map_location"}
            if others := cfg.keys() - allowed:
                raise unknown("init_cfg argument", min(others), allowed)
            if "checkpoint" not in cfg:
                raise KanmixError("init_cfg of type 'Pretrained' needs the argument 'checkpoint'.")
            load_weights(
                self, cfg["checkpoint"], prefix=cfg.get("prefix"), new_mixers=cfg.get("new_mixers", False)
            )

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        self.has_loaded_weights |= f"{prefix}stem.weight" in state_dict
        super()._load_from_state_dict(state_dict, prefix, *args)

    def get_layer_depth(self, param_name: str, prefix: str = "") -> tuple[int, int]:
        """A parameter's layer, and the number of layers, for mmpretrain's layer-wise decay of the rate.

        The stem is layer 0, each block is one, and the last is all that follows. Downsampling goes with the next block.
        """
        firsts = list(accumulate((len(stage.blocks) for stage in self.stages), initial=1))  # type: ignore[arg-type]
        if place := re.match(re.escape(prefix) + r"stages\.(\d+)\.(?:blocks\.(\d+))?", param_name):
            return firsts[int(place[1])] + int(place[2] or 0), firsts[-1] + 1
        return 0 if param_name.startswith(f"{prefix}stem.") else firsts[-1], firsts[-1] + 1

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        # Only now is it sure: a runner loads weights after `init_weights`.
        if self.frozen_stages > 0 and self.training and self.is_init and not self.has_loaded_weights:
            raise KanmixError(
                f"frozen_stages={self.frozen_stages} would keep random weights for good, since none were loaded. "
                "Give some with init_cfg, load_from or --init, or set frozen_stages=-1."
            )
        return super().forward(x)
