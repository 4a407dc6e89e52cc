"""ViK as a backbone, which gives the maps of its stages."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ..errors import KanmixError, check_int, unknown
from ..mixers.norms import norm_factory
from ..ops.norm import normalize
from .arch import MixerConfig, resolve_arch
from .block import Block
from .trunk import build_trunk


class ViK(nn.Module):
    """The attention-free backbone of Yang et al. (arXiv 2601.21541), around any registered mixer.

    It takes images of any size, and returns a tuple with a normed map for each of `out_indices`.

    Args:
        arch: 'tiny', 'small' or 'base', the same after 'contrast_' or 'plus_' for our mixers, or a dict of the
            fields of `kanmix.models.arch.Arch`.
        img_size: the size, or (height, width), that the global mappings are built for.
        mixer: one config, or one for each stage; a stage's entry may be a list, cycled over its
            blocks. None takes the preset's.
        out_indices: the stages to return. Stages past the last of them are not kept.
        frozen_stages: -1 freezes nothing, 0 the stem, and n the stem and the first n stages.
        with_cp: recompute each block in the backward pass.
        norm_cfg: the norms of the blocks, of the outputs, and of each Plus mixer that names none. SyncBN
            synchronises every mixer's batch norms. None takes the preset's.

    Attributes:
        out_channels: the width of each map that it returns.
        strides: how many pixels of the image one position of each map stands for, along a side.

    Examples:
        >>> backbone = kanmix.ViK("plus_tiny", img_size=32, out_indices=(1, 2))
        >>> backbone.out_channels, backbone.strides
        ([64, 128], [4, 8])
        >>> [tuple(each.shape) for each in backbone(torch.randn(1, 3, 32, 48))]
        [(1, 64, 8, 12), (1, 128, 4, 6)]
    """

    #: Whether its maps stay in the blocks' memory format. A neck or a head that calls view() cannot take that.
    keeps_channels_last = False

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
    ) -> None:
        super().__init__()
        spec = resolve_arch(arch)
        self.last_stage = len(spec.dims) - 1
        self.out_indices = _stage_indices(out_indices, len(spec.dims))
        self.out_channels = [spec.dims[index] for index in self.out_indices]
        self.strides = [spec.strides()[index] for index in self.out_indices]
        make_norm = norm_factory(norm_cfg or spec.norm_cfg)
        self.stem, stages = build_trunk(spec, img_size, in_channels, mixer, drop_path_rate, norm_cfg)
        self.stages = stages[: max(self.out_indices) + 1]
        for stage in self.stages:
            stage.grad_checkpointing = with_cp  # type: ignore[assignment]
        earlier = sorted(set(self.out_indices) - {self.last_stage})
        self.out_norms = nn.ModuleDict({str(index): make_norm(spec.dims[index]) for index in earlier})
        self.norm = make_norm(spec.dims[-1]) if self.last_stage in self.out_indices else nn.Identity()
        self._set_frozen_stages(frozen_stages)

    def _out_norm(self, index: int) -> nn.Module:
        return self.norm if index == self.last_stage else self.out_norms[str(index)]

    def _set_frozen_stages(self, count: int) -> None:
        if check_int("frozen_stages", count, minimum=-1) > len(self.stages):
            raise unknown("frozen_stages", count, range(-1, len(self.stages) + 1))
        self.frozen_stages = count
        self._freeze()

    def _has_new_mixers(self) -> bool:
        """Whether the mixers of frozen stages have yet to learn, and so stay unfrozen."""
        return False

    def _freeze(self) -> None:
        if self.frozen_stages < 0:
            return
        norms = [self._out_norm(index) for index in self.out_indices if index < self.frozen_stages]
        frozen = nn.ModuleList([self.stem, *self.stages[: self.frozen_stages], *norms])
        blocks = [module for module in frozen.modules() if isinstance(module, Block)]
        new = nn.ModuleList(block.mixer for block in blocks if self._has_new_mixers())
        frozen.eval()
        new.train(self.training)
        for parameter in set(frozen.parameters()) - set(new.parameters()):
            parameter.requires_grad_(False)

    def train(self, mode: bool = True) -> "ViK":
        super().train(mode)
        self._freeze()
        return self

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.stem(x)
        outputs = {}
        for index, stage in enumerate(self.stages):
            x = stage(x)
            if index in self.out_indices:
                normed = normalize(self._out_norm(index), x)
                outputs[index] = normed if self.keeps_channels_last else normed.contiguous()
        return tuple(outputs[index] for index in self.out_indices)


def _stage_indices(out_indices: int | Sequence[int], count: int) -> tuple[int, ...]:
    indices = list(out_indices) if isinstance(out_indices, Sequence) else [out_indices]
    if not indices or not all(isinstance(index, int) and -count <= index < count for index in indices):
        raise KanmixError(f"out_indices must name stages from {-count} to {count - 1}, not {out_indices!r}.")
    return tuple(index % count for index in indices)
