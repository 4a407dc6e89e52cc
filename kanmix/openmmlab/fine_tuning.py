"""Two learning rates: one for what is new, and a lower one for what a pretrained backbone knows."""

from typing import Any

from mmengine.optim import DefaultOptimWrapperConstructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS

from ..bases.base import check_positive
from ..errors import check_known
from ..swap.adapters import Adapter
from .runner import _PARAMWISE_KEYS


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class FineTuningConstructor(DefaultOptimWrapperConstructor):
    """The default constructor, with one more key in `paramwise_cfg`.

    `host_lr_mult` multiplies the rate of the backbone's parameters, but for those of its new mixers.
    """

    def add_params(self, params: list[Any], module: Any, prefix: str = "", **kwargs: Any) -> None:  # type: ignore[override]
        super().add_params(params, module, prefix, **kwargs)
        if prefix:  # it calls itself for each child
            return
        check_known("paramwise_cfg key", self.paramwise_cfg, {*_PARAMWISE_KEYS, "host_lr_mult"})
        factor = check_positive("host_lr_mult", self.paramwise_cfg.get("host_lr_mult", 1), zero=True)
        adapters = [each for each in module.modules() if isinstance(each, Adapter) and each.is_new]
        hosts = set(module.backbone.parameters()) - {p for each in adapters for p in each.new_parameters()}
        for group in params:
            if group["params"][0] in hosts:
                group["lr"] = factor * group.get("lr", self.base_lr)
                # Pretrained weights are tuned as they were trained.
                if self.optimizer_cfg["type"] == "MuonAdamW":
                    group["muon"] = False
