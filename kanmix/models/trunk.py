"""The stem and stages of ViK, which its backbone and its timm model share."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from ..checkpoints.upgrade.norms import follow_saved_norm
from ..errors import KanmixError, check_int
from ..mixers import MultiPatchRBFKANPlus
from ..mixers.norms import norm_factory
from ..registry import PartConfig, as_config, build_mixer
from .arch import Arch, MixerConfig
from .block import Block, Stage
from .dilation import DilatedStage
from .downsampling import Downsampling


def _with_plus_norm(cfg: Any, norm: Mapping[str, Any]) -> Any:
    """A mixer's config, in which each Plus that names no norm of its own has this one."""
    if isinstance(cfg, list | tuple):
        return type(cfg)(_with_plus_norm(each, norm) for each in cfg)
    kind = cfg.get("type") if isinstance(cfg, Mapping) else cfg
    if kind in (MultiPatchRBFKANPlus, MultiPatchRBFKANPlus.__name__):
        return {"norm": norm, **as_config(cfg)}
    return (
        {key: _with_plus_norm(each, norm) for key, each in cfg.items()} if isinstance(cfg, Mapping) else cfg
    )


def _build_mixer(
    cfg: PartConfig,
    dim: int,
    grid_size: tuple[int, int],
    block_index: int,
    norm_cfg: Mapping[str, Any] | None,
) -> nn.Module:
    if norm_cfg is None:
        return build_mixer(cfg, dim, grid_size, block_index)
    norm = norm_factory(norm_cfg)(dim)
    if isinstance(
        norm, nn.BatchNorm2d | nn.SyncBatchNorm
    ):  # no checkpoint tells with which eps it was trained
        norm_cfg = {key: value for key, value in norm_cfg.items() if key != "eps"}
    mixer = build_mixer(normed := _with_plus_norm(cfg, norm_cfg), dim, grid_size, block_index)
    for part in mixer.modules():
        if isinstance(part, MultiPatchRBFKANPlus) and normed != cfg:
            follow_saved_norm(part)
    return nn.SyncBatchNorm.convert_sync_batchnorm(mixer) if isinstance(norm, nn.SyncBatchNorm) else mixer


def build_block(
    arch: Arch,
    dim: int,
    grid_size: tuple[int, int],
    mixer: PartConfig,
    index: int,
    norm_cfg: Mapping[str, Any] | None,
    drop_path_rate: float = 0.0,
) -> Block:
    built = _build_mixer(mixer, dim, grid_size, index, norm_cfg)
    make_norm = norm_factory(norm_cfg or arch.norm_cfg)
    return Block(dim, built, make_norm, arch.mlp_ratio, arch.layer_scale, drop_path_rate)


def build_trunk(
    arch: Arch,
    img_size: int | Sequence[int],
    in_channels: int,
    mixer: MixerConfig | None,
    drop_path_rate: float,
    norm_cfg: Mapping[str, Any] | None,
    output_stride: int | None = None,
) -> tuple[nn.Conv2d, nn.Sequential]:
    """The stem, and the stages. Those that would pass `output_stride` are dilated."""
    if not 0 <= drop_path_rate < 1:
        raise KanmixError(f"drop_path_rate must be at least 0 and under 1, not {drop_path_rate}.")
    stem = Downsampling(
        check_int("in_channels", in_channels),
        arch.dims[0],
        arch.stem_kernel,
        arch.stem_stride,
        arch.stem_padding,
    )
    rates = torch.linspace(0, drop_path_rate, sum(arch.depths), device="cpu").tolist()
    stages = nn.Sequential()
    plan = zip(arch.dims, arch.grid_sizes(img_size), arch.block_mixers(mixer), strict=True)
    for index, (dim, grid_size, configs) in enumerate(plan):
        downsample: Any = Downsampling(arch.dims[index - 1], dim, 3, 2, 1) if index else nn.Identity()
        dilation = arch.strides()[index] // arch.strides(output_stride)[index]
        blocks = [
            build_block(arch, dim, grid_size, cfg, block_index, norm_cfg, rates[block_index])
            for block_index, cfg in enumerate(configs, sum(arch.depths[:index]))
        ]
        stages.append(
            Stage(downsample, blocks) if dilation == 1 else DilatedStage(downsample, blocks, dilation)
        )
    return stem, stages
