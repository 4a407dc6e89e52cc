"""ViK as a timm model."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import ClassifierHead
from timm.models import build_model_with_cfg, generate_default_cfgs, register_model, resolve_pretrained_cfg
from timm.models._features import feature_take_indices
from torch import Tensor, nn

from ..checkpoints.foreign_keys import poolformer_library
from ..checkpoints.weights import fit_while_loading, load_weights
from ..errors import KanmixError, unknown
from ..mixers.norms import norm_factory
from ..registry import check_arguments
from .arch import PRESETS, MixerConfig, resolve_arch
from .trunk import build_trunk


def _take_stages(count: int, indices: int | Sequence[int] | None) -> tuple[list[int], int]:
    """The stages that timm's `indices` names, in the order in which their maps come, and the last of them."""
    try:
        taken, last = feature_take_indices(count, indices)  # type: ignore[arg-type]
    except (AssertionError, TypeError, ValueError) as error:
        raise KanmixError(
            f"The indices {indices!r} are out of range. Give stages from {-count} to {count - 1}, or a "
            f"number from 1 to {count} for that many last stages."
        ) from error
    return sorted(set(taken)), last


class ViKClassifier(nn.Module):
    """ViK with its head. `arch`, `img_size`, `mixer` and `norm_cfg` are those of `kanmix.ViK`.

    With `output_stride`, the stages past that stride are dilated, and so keep the size of the map.

    Examples:
        >>> timm.create_model("vik_plus_tiny", num_classes=10)(torch.randn(2, 3, 32, 32)).shape
        torch.Size([2, 10])
    """

    def __init__(
        self,
        arch: str | Mapping[str, Any] = "small",
        img_size: int | Sequence[int] = 224,
        in_chans: int = 3,
        num_classes: int = 1000,
        global_pool: str = "avg",
        mixer: MixerConfig | None = None,
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
        norm_cfg: Mapping[str, Any] | None = None,
        output_stride: int | None = None,
    ) -> None:
        super().__init__()
        spec = resolve_arch(arch)
        self.in_chans, self.num_classes = in_chans, num_classes
        self.num_features = self.head_hidden_size = spec.dims[-1]
        strides = spec.strides(output_stride)
        self.stem, self.stages = build_trunk(
            spec, img_size, in_chans, mixer, drop_path_rate, norm_cfg, output_stride
        )
        self.norm = norm_factory(norm_cfg or spec.norm_cfg)(self.num_features)
        self.head = ClassifierHead(self.num_features, num_classes, global_pool, drop_rate)
        if num_classes > 0:
            nn.init.trunc_normal_(self.head.fc.weight, std=0.02)
            nn.init.zeros_(self.head.fc.bias)
        self.feature_info = [
            dict(num_chs=dim, reduction=strides[index], module=f"stages.{index}")
            for index, dim in enumerate(spec.dims)
        ]

    @torch.jit.ignore
    def no_weight_decay(self) -> set[str]:
        """Basis parameters, norms, biases and layer scales."""
        return {name for name, value in self.named_parameters() if value.ndim <= 1 or ".basis." in name}

    @torch.jit.ignore
    def group_matcher(self, coarse: bool = False) -> dict[str, Any]:
        stages = [(r"^stages\.(\d+)", None)]
        blocks = [(r"^stages\.(\d+)\.downsample", (0,)), (r"^stages\.(\d+)\.blocks\.(\d+)", None)]
        return dict(stem=r"^stem", blocks=[*(stages if coarse else blocks), (r"^norm", (99999,))])

    @torch.jit.ignore
    def set_grad_checkpointing(self, enable: bool = True) -> None:
        for stage in self.stages:
            stage.grad_checkpointing = enable  # type: ignore[assignment]

    @torch.jit.ignore
    def get_classifier(self) -> nn.Module:
        return self.head.fc

    def reset_classifier(self, num_classes: int, global_pool: str | None = None) -> None:
        self.num_classes = num_classes
        self.head.reset(num_classes, global_pool)
        self.head.to(self.stem.weight).train(self.training)

    def forward_intermediates(
        self,
        x: Tensor,
        indices: int | list[int] | None = None,
        norm: bool = False,
        stop_early: bool = False,
        output_fmt: str = "NCHW",
        intermediates_only: bool = False,
    ) -> list[Tensor] | tuple[Tensor, list[Tensor]]:
        """The maps of the stages in `indices` (a number means the last n). `norm` norms the last stage's."""
        if output_fmt != "NCHW":
            raise unknown("output_fmt", output_fmt, ["NCHW"])
        taken, last_taken = _take_stages(len(self.stages), indices)
        stages = self.stages[: last_taken + 1] if stop_early else self.stages
        x = self.stem(x)
        intermediates = []
        for index, stage in enumerate(stages):
            x = stage(x)
            if index in taken:
                intermediates.append(self.norm(x) if norm and index == len(self.feature_info) - 1 else x)
        if intermediates_only:
            return intermediates
        return self.norm(x) if len(stages) == len(self.feature_info) else x, intermediates

    def prune_intermediate_layers(
        self, indices: int | list[int] = 1, prune_norm: bool = False, prune_head: bool = True
    ) -> list[int]:
        """Drop what `forward_intermediates` does not need for `indices`."""
        taken, last_taken = _take_stages(len(self.stages), indices)
        self.stages = self.stages[: last_taken + 1]
        if prune_norm or len(self.stages) < len(self.feature_info):
            self.norm = nn.Identity()
        if prune_head:
            self.reset_classifier(0, "")
        return taken

    def forward_features(self, x: Tensor) -> Tensor:
        return self.norm(self.stages(self.stem(x)))

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        return self.head(x, pre_logits=pre_logits)

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(x))


def _side_for(preset: str) -> int:
    return 32 if preset.endswith("tiny") else 224


def _pretrained_cfg(preset: str) -> dict[str, Any]:
    side = _side_for(preset)
    return dict(
        input_size=(3, side, side),
        pool_size=PRESETS[preset].grid_sizes(side)[-1],
        num_classes=1000,
        crop_pct=0.9,
        interpolation="bicubic",
        mean=IMAGENET_DEFAULT_MEAN,
        std=IMAGENET_DEFAULT_STD,
        first_conv="stem",
        classifier="head.fc",
        license="apache-2.0",
    )


default_cfgs = generate_default_cfgs({f"vik_{name}.untrained": _pretrained_cfg(name) for name in PRESETS})

_TIMM_ARGUMENTS = {"features_only", "out_indices", "feature_cls", "cache_dir", "device", "dtype"}


def _load_pretrained(state: Mapping[str, Any], model: ViKClassifier) -> dict[str, Any]:
    """Loads the weights here. With other classes than 1,000, timm would drop a head that fits, and check nothing."""
    head = state.get("head.fc.weight", state.get("head.weight"))
    fits = head is not None and head.shape == (
        model.num_classes,
        model.head.in_features * model.head.global_pool.feat_mult(),
    )
    load_weights(model, state, new_head=not fits or poolformer_library(state) == "timm")
    return model.state_dict()


def _create_vik(variant: str, pretrained: bool, **kwargs: Any) -> nn.Module:
    own = [name for name in kwargs if name not in _TIMM_ARGUMENTS and not name.startswith("pretrained_")]
    check_arguments(ViKClassifier, own)
    for name in ("out_indices", "feature_cls"):
        if name in kwargs and not kwargs.get("features_only"):
            raise KanmixError(f"{name} has no effect without features_only=True.")
    cfg = resolve_pretrained_cfg(variant, kwargs.get("pretrained_cfg"), kwargs.get("pretrained_cfg_overlay"))
    if pretrained and not (cfg.has_weights or cfg.state_dict):
        raise KanmixError(
            f"No weights are published for {variant}. Use pretrained=False, and train it or load your own "
            "with kanmix.load_weights(model, path)."
        )
    placement = {name: kwargs.pop(name) for name in ("device", "dtype") if name in kwargs}
    stage_count = len(resolve_arch(kwargs["arch"]).dims)
    indices, _ = _take_stages(stage_count, kwargs.pop("out_indices", None))
    feature_cfg = dict(flatten_sequential=True, out_indices=tuple(indices))
    model = build_model_with_cfg(
        ViKClassifier,
        variant,
        pretrained,
        feature_cfg=feature_cfg,
        pretrained_filter_fn=_load_pretrained,
        **kwargs,
    )
    model.register_load_state_dict_pre_hook(
        fit_while_loading
    )  # for checkpoint_path, and timm's load_checkpoint
    return model.to(**placement)


def _register(preset: str) -> None:
    def create(pretrained: bool = False, **kwargs: Any) -> nn.Module:
        return _create_vik(name, pretrained, **{"arch": preset, "img_size": _side_for(preset), **kwargs})

    create.__name__ = create.__qualname__ = name = f"vik_{preset}"
    globals()[name] = register_model(create)


for _preset in PRESETS:
    _register(_preset)
