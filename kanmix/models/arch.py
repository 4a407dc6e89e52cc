"""The presets of ViK, and reading an architecture and its mixers from a config."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import KanmixError, check_int, check_size, unknown
from ..registry import PartConfig, check_arguments

#: One config; or one entry for each stage, where an entry may be a list that is cycled over its blocks.
MixerConfig = PartConfig | Sequence[PartConfig | Sequence[PartConfig]]


@dataclasses.dataclass(frozen=True)
class Arch:
    """The stages of a ViK. `mixer` and `norm_cfg` serve where the model is given none."""

    dims: Sequence[int]
    depths: Sequence[int]
    mlp_ratio: float = 4
    stem_kernel: int = 7
    stem_stride: int = 4
    stem_padding: int = 2
    layer_scale: float = 1e-5
    mixer: MixerConfig = "MultiPatchRBFKAN"
    norm_cfg: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        for name in ("dims", "depths"):
            values = getattr(self, name)
            if not isinstance(values, list | tuple) or not values:
                raise KanmixError(f"{name} must list one number for each stage, not {values!r}.")
            for value in values:
                check_int(f"Each of {name}", value)
        if len(self.dims) != len(self.depths):
            raise KanmixError(f"dims {self.dims} and depths {self.depths} must have the same length.")
        check_int("mlp_ratio × the smallest of dims", int(self.mlp_ratio * min(self.dims)))
        check_int("stem_kernel", self.stem_kernel)
        check_int("stem_stride", self.stem_stride)
        check_int("stem_padding", self.stem_padding, minimum=0)

    def strides(self, at_most: int | None = None) -> list[int]:
        """How many pixels of the image one position of each stage's map stands for, along a side."""
        own = [self.stem_stride * 2**stage for stage in range(len(self.dims))]
        if at_most is None or at_most in own or check_int("output_stride", at_most) > own[-1]:
            return [min(stride, at_most or stride) for stride in own]
        raise unknown("output_stride", at_most, own)

    def grid_sizes(self, img_size: int | Sequence[int]) -> list[tuple[int, int]]:
        """The size of each stage's map."""
        smallest = max(1, self.stem_kernel - 2 * self.stem_padding)
        height, width = (
            (side + 2 * self.stem_padding - self.stem_kernel) // self.stem_stride + 1
            for side in check_size("img_size", img_size, minimum=smallest)
        )
        return [(-(-height // 2**stage), -(-width // 2**stage)) for stage in range(len(self.dims))]

    def block_mixers(self, mixer: MixerConfig | None) -> list[list[PartConfig]]:
        """The mixer config of each block of each stage."""
        mixer = self.mixer if mixer is None else mixer
        entries = mixer if isinstance(mixer, list | tuple) else [mixer] * len(self.depths)
        if len(entries) != len(self.depths):
            raise KanmixError(
                f"mixer must be one config, or one for each of the {len(self.depths)} stages, not {len(entries)}."
            )
        stages = []
        for stage, (entry, depth) in enumerate(zip(entries, self.depths, strict=True)):
            cycle: Sequence[Any] = entry if isinstance(entry, list | tuple) else [entry]
            if not cycle:
                raise KanmixError(f"The list of mixers for stage {stage} is empty.")
            stages.append([cycle[block % len(cycle)] for block in range(depth)])
        return stages


PRESETS = {
    "tiny": Arch(
        dims=(32, 64, 128),
        depths=(2, 2, 2),
        stem_kernel=3,
        stem_stride=2,
        stem_padding=1,
        layer_scale=0.1,  # a shallow model on a short schedule cannot wait for 1e-5 to grow
        mixer=dict(type="MultiPatchRBFKAN", patch=dict(patch_size=4), global_map=dict(rank=16)),
    ),
    "small": Arch(dims=(64, 128, 320, 512), depths=(2, 2, 6, 2)),
    "base": Arch(dims=(64, 128, 320, 512), depths=(4, 4, 12, 4)),
}
# These mixers are so light that PoolFormer's widths and depths give nearly PoolFormer's cost.
PRESETS |= {
    f"{family}_{name}": dataclasses.replace(arch, mixer=mixer)
    for family, mixer in dict(plus="MultiPatchRBFKANPlus", contrast="ContrastKAN").items()
    for name, arch in PRESETS.items()
}
# For short runs on little data: BatchNorm, and branches that count in full from the first step.
PRESETS["contrast_tiny"] = dataclasses.replace(
    PRESETS["contrast_tiny"],
    dims=(48, 96, 128),
    depths=(1, 1, 1),
    mlp_ratio=2,
    layer_scale=1.0,
    norm_cfg=dict(type="BN"),
)


def resolve_arch(arch: str | Mapping[str, Any]) -> Arch:
    """A preset by name, or a dict of `Arch`'s fields. With `preset`, the dict gives only what differs."""
    fields = dict(arch) if isinstance(arch, Mapping) else {"preset": arch}
    if "preset" in fields:
        name = fields.pop("preset")
        if not isinstance(name, str) or name not in PRESETS:
            raise unknown("arch", name, PRESETS)
        fields = {**vars(PRESETS[name]), **fields}
    check_arguments(Arch, fields)
    return Arch(**fields)
