"""What is measured beside what. Each group's first subject is the one that the others are compared with."""

import importlib.util
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import timm
import torch
from torch import Tensor, nn

from ..errors import check_int, unknown
from ..kan import KANLinear
from ..mixers.layers import Fusable
from ..mixers.norms import norm_factory
from ..models.arch import PRESETS
from ..models.block import Block
from ..ops.group_norm import in_format_of
from ..ops.norm import add_normed, normalize
from ..registry import BASES, PartConfig, build_basis, build_mixer
from .measure import Subject

Group = tuple[str, list[Subject]]
PEER_MODELS = (
    "poolformer_s12",
    "vik_plus_small",
    "vik_contrast_small",
    "vik_small",
    "convformer_s18",
    "pvt_v2_b1",
    "deit_small_patch16_224",
)
PEER_MIXERS = ("MultiPatchRBFKAN", "MultiPatchRBFKANPlus", "Pooling", "DepthwiseConv", "SepConv", "Attention")
#: What `kanmix.refine` makes of the default B-spline, at twice the intervals.
REFINED_SPLINE = dict(type="BSpline", num_bases=13, outer_interval=0.2)


class Backbone(NamedTuple):
    """What builds a model for a side, with the channels of its images and their side, if it has one of its own."""

    build: Callable[[int], nn.Module]
    channels: int = 3
    side: int | None = None


@dataclass(frozen=True)
class Plan:
    """`names` replaces a suite's bases, ops, mixers or models. `batch` counts rows for the op."""

    names: tuple[PartConfig, ...]
    batch: int | None
    size: int | None
    width: int | None
    compiled: bool | None
    device_type: str
    #: For those of `names` that are runs.
    backbones: Mapping[str, Backbone] = field(default_factory=dict)

    def parts(
        self, default: Sequence[PartConfig], build: Callable[[PartConfig], object]
    ) -> Sequence[PartConfig]:
        for cfg in self.names:
            build(cfg)  # a mistake is reported before anything is timed
        return self.names or default

    def images(self, on_cpu: int = 8, on_cuda: int = 128) -> int:
        default = on_cuda if self.device_type == "cuda" else on_cpu
        return check_int("--batch", default if self.batch is None else self.batch)

    def side(self, default: int = 224) -> int:
        return default if self.size is None else check_int("--size", self.size, minimum=32)

    def compilations(self) -> list[bool]:
        """Whether mixers and models are compiled: by default, on CUDA both ways."""
        if self.compiled is not None:
            return [self.compiled]
        return [False, True] if self.device_type == "cuda" else [False]


def _label(cfg: PartConfig) -> str:
    if isinstance(cfg, str):
        return cfg
    return (
        f"{cfg.get('type', '')}({', '.join(f'{key}={value}' for key, value in cfg.items() if key != 'type')})"
    )


def _beside_plain(
    build: Callable[..., nn.Module], paths: Sequence[str], shape: tuple[int, ...], plan: Plan
) -> list[Subject]:
    subjects = [
        Subject("kanmix" if path == "auto" else path, partial(build, path=path), shape) for path in paths
    ]
    if plan.compiled is not False:
        subjects.append(Subject("plain, compiled", partial(build, path="plain"), shape, compiled=True))
    return subjects


_KAN_PATHS = ("auto", "tiled", "plain")


def _pykan_layer(width: int) -> nn.Module:
    from kan.KANLayer import KANLayer

    return KANLayer(in_dim=width, out_dim=width, num=5, k=3, grid_range=[-2, 2])


def op(plan: Plan) -> Iterator[Group]:
    """The KAN layer on rows."""
    rows, width = plan.images(32_768, 32_768), check_int("--width", 49 if plan.width is None else plan.width)
    for basis in plan.parts([*BASES.module_dict, REFINED_SPLINE], partial(build_basis, in_features=width)):
        build = partial(KANLinear, width, width, basis, scale_spline=False)
        subjects = _beside_plain(build, _KAN_PATHS, (rows, width), plan)
        if basis == "BSpline" and importlib.util.find_spec("kan"):
            subjects.append(Subject("pykan", partial(_pykan_layer, width), (rows, width)))
        yield f"{_label(basis)} layer, {rows:,} rows of {width}", subjects


def _stage_shapes(plan: Plan) -> list[tuple[int, int, int, int]]:
    small = PRESETS["small"]
    return [
        (plan.images(), dim, *grid)
        for dim, grid in zip(small.dims, small.grid_sizes(plan.side()), strict=True)
    ]


def _mixer(cfg: PartConfig, shape: tuple[int, int, int, int]) -> nn.Module:
    return build_mixer(cfg, shape[1], shape[2:])


def _patch_kan(shape: tuple[int, int, int, int], **arguments: Any) -> nn.Module:
    return _mixer(dict(type="PatchKAN", **arguments), shape)


def stages(plan: Plan) -> Iterator[Group]:
    """PatchKAN, with Plus's patches and the paper's, at the shape of each stage of ViK-Small."""
    bases = plan.parts(["RBF"], partial(build_basis, in_features=4))
    for basis, size, shape in itertools.product(bases, (2, 7), _stage_shapes(plan)):
        build = partial(_patch_kan, shape, basis=basis, patch_size=size)
        yield (
            f"{_label(basis)} PatchKAN, patch {size}, on {shape}",
            _beside_plain(build, _KAN_PATHS, shape, plan),
        )


class _Residual(Fusable):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(dim))

    def formula(self, x: Tensor) -> Tensor:
        return x + self.scale[:, None, None] * x

    def fused_forward(self, x: Tensor) -> Tensor:
        return add_normed(x, x, None, self.scale)


class _Norm(Fusable):
    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def formula(self, x: Tensor) -> Tensor:
        return in_format_of(x, self.norm(x))

    def fused_forward(self, x: Tensor) -> Tensor:
        return normalize(self.norm, x)


BLOCK_OPS: dict[str, Callable[[tuple[int, int, int, int]], nn.Module]] = {
    "mlp": lambda shape: Block(shape[1], nn.Identity(), norm_factory(None), 4, 1, 0),  # a block with no mixer
    "norm": lambda shape: _Norm(nn.GroupNorm(1, shape[1])),
    "batchnorm": lambda shape: _Norm(nn.BatchNorm2d(shape[1])),
    "residual": lambda shape: _Residual(shape[1]),
    "contrast": partial(_mixer, "ContrastConv"),
    "depthwise": partial(_mixer, dict(type="DepthwiseConv", kernel_size=5)),
    "axes": partial(_mixer, "AxisMixer"),
    "global": partial(_mixer, "LowRankGlobal"),
}


def _block_op(name: str, shape: tuple[int, int, int, int], path: str) -> nn.Module:
    module = BLOCK_OPS[name](shape)
    for part in module.modules():
        if isinstance(part, Fusable):
            part.fused = path != "plain"
    return module


def block(plan: Plan) -> Iterator[Group]:
    """Each op of a block but the KAN against PyTorch's own, at the shape of each stage of ViK-Small."""
    for name, shape in itertools.product(map(str, plan.names or BLOCK_OPS), _stage_shapes(plan)):
        if name not in BLOCK_OPS:
            raise unknown("block op", name, BLOCK_OPS)
        yield (
            f"{name} on {shape}",
            _beside_plain(partial(_block_op, name, shape), ("auto", "plain"), shape, plan),
        )


def mixer(plan: Plan) -> Iterator[Group]:
    """Mixers at the shape of each stage of ViK-Small."""
    shapes = _stage_shapes(plan)
    configs = plan.parts(PEER_MIXERS, partial(_mixer, shape=shapes[0]))
    for compiled, shape in itertools.product(plan.compilations(), shapes):
        subjects = [Subject(_label(cfg), partial(_mixer, cfg, shape), shape, compiled) for cfg in configs]
        yield f"Mixers on {shape}", subjects


def _models(plan: Plan, default: Sequence[str]) -> tuple[dict[str, Backbone], int]:
    """The models by name, and the side: unless one is given, that of the first run."""
    models = {}
    for name in map(str, plan.names or default):
        if name not in plan.backbones and not timm.is_model(name):
            raise unknown("timm model or run", name, timm.list_models())
        models[name] = plan.backbones.get(name) or Backbone(partial(_timm_model, name))
    return models, plan.side(next((each.side for each in models.values() if each.side), 224))


def _timm_model(name: str, side: int) -> nn.Module:
    # ViK is not rebuilt for the size: it resamples its global mappings, as under a detector.
    return timm.create_model(
        name, img_size=side if timm.get_pretrained_cfg_value(name, "fixed_input_size") else None
    )


def _on_images(name: str, backbone: Backbone, batch: int, side: int, compiled: bool) -> Subject:
    shape = (batch, backbone.channels, side, side)
    return Subject(name, partial(backbone.build, side), shape, compiled, input_gradient=False)


def model(plan: Plan) -> Iterator[Group]:
    """PoolFormer-S12, ViK and their peers; or any timm models, and the backbones of runs."""
    batch, (models, side) = plan.images(), _models(plan, PEER_MODELS)
    for compiled in plan.compilations():
        subjects = [_on_images(name, each, batch, side, compiled) for name, each in models.items()]
        yield f"Models at {side} px, batch {batch}", subjects


def scaling(plan: Plan) -> Iterator[Group]:
    """Models at one, two and four times the side."""
    batch, (models, side) = plan.images(1, 8), _models(plan, ("vik_small", "deit_small_patch16_224"))
    for compiled, (name, backbone) in itertools.product(plan.compilations(), models.items()):
        subjects = [
            _on_images(f"{each} px", backbone, batch, each, compiled) for each in (side, 2 * side, 4 * side)
        ]
        yield f"{name} by input size, batch {batch}", subjects


SUITES = {suite.__name__: suite for suite in (op, stages, block, mixer, model, scaling)}
