"""The MetaFormer block, and a stage of them."""

import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from timm.layers import DropPath
from timm.models import checkpoint_seq, register_notrace_module
from torch import Tensor, nn
from torch.func import functional_call

from ..mixers.combinators import Chain
from ..mixers.layers import Fusable
from ..ops.add_mlp import add_mlp
from ..ops.dispatch import is_same_size_convolution, may_fuse, needs_plain_operations
from ..ops.norm import FUSED_NORMS, add_normed, normalize
from ..registry import takes_channels_last


class Mlp(nn.Module):
    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.fc1 = nn.Conv2d(dim, hidden, 1)
        self.act = nn.GELU()
        self.fc2 = nn.Conv2d(hidden, dim, 1)
        for name, parameter in self.named_parameters():
            if name.endswith("weight"):
                nn.init.trunc_normal_(parameter, std=0.02)
            else:
                nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))


@register_notrace_module
class Block(Fusable):
    """x += γ₁ · mixer(norm(x)), then x += γ₂ · mlp(norm(x))."""

    def __init__(
        self,
        dim: int,
        mixer: nn.Module,
        make_norm: Callable[[int], nn.Module],
        mlp_ratio: float,
        layer_scale: float,
        drop_path_rate: float,
    ) -> None:
        super().__init__()
        self.norm1 = make_norm(dim)
        self.mixer = mixer
        self.layer_scale_1 = nn.Parameter(torch.full((dim,), float(layer_scale)))
        self.norm2 = make_norm(dim)
        self.mlp = Mlp(dim, int(dim * mlp_ratio))
        self.layer_scale_2 = nn.Parameter(torch.full((dim,), float(layer_scale)))
        self.drop_path = DropPath(drop_path_rate)

    def formula(self, x: Tensor) -> Tensor:
        # The reshape changes nothing, but tells ONNX Runtime's quantiser the size of a padded and cropped map.
        x = x.reshape_as(x) + self.drop_path(
            self.layer_scale_1[:, None, None] * self.mixer(self.norm1(x)).reshape_as(x)
        )
        return x + self.drop_path(self.layer_scale_2[:, None, None] * self.mlp(self.norm2(x)))

    def fused_forward(self, x: Tensor) -> Tensor:
        if not may_fuse((self.drop_path, DropPath)):
            return self.formula(x)
        mixer: Any = self.mixer
        # A norm that ends the mixer shares its pass over the map with the residual connection.
        *parts, last = mixer if _ends_in_a_norm(mixer) else (mixer, None)
        branch = normalize(self.norm1, x)
        for part in parts:
            branch = part(branch)
        x = add_normed(x, branch, last, self.layer_scale_1, self._keep(x))
        mlp: Any = self.mlp
        scale = self.layer_scale_2
        if not _is_as_built(mlp, len(scale)):
            return add_normed(x, mlp(self.norm2(x)), None, scale, self._keep(x))
        fc1, fc2 = ((conv.weight, conv.bias) for conv in (mlp.fc1, mlp.fc2))
        return add_mlp(x, self.norm2, fc1, fc2, scale, self._keep(x))

    def _keep(self, x: Tensor) -> Tensor | None:
        """Drop path's factor for each image, unless it drops nothing."""
        drops = self.drop_path.training and self.drop_path.drop_prob
        return self.drop_path(self.layer_scale_1.new_ones(x.shape[0], 1, 1, 1)) if drops else None


def _ends_in_a_norm(mixer: Any) -> bool:
    """Whether it is a chain that may be run part by part."""
    return (
        type(mixer).forward is Chain.forward
        and mixer.any_layout
        and type(next(reversed(mixer._modules.values()), None)) in FUSED_NORMS
        and may_fuse((mixer, type(mixer)))
    )


def _is_as_built(mlp: Mlp, dim: int) -> bool:
    if not may_fuse((mlp, Mlp)):
        return False
    fc1, act, fc2 = mlp.fc1, mlp.act, mlp.fc2
    return (
        may_fuse((fc1, nn.Conv2d), (act, nn.GELU), (fc2, nn.Conv2d))
        and act.approximate == "none"
        and is_same_size_convolution(fc1, (fc1.out_channels, dim, 1, 1))
        and is_same_size_convolution(fc2, (dim, fc1.out_channels, 1, 1))
        and fc1.bias is not None
        and fc2.bias is not None
    )


def _updating_once(block: nn.Module) -> Callable[[Tensor], Tensor]:
    """The block, for checkpointing. Run again, it gets copies of its buffers, so that BatchNorm counts a batch once."""
    before, runs = {name: buffer.clone() for name, buffer in block.named_buffers()}, itertools.count()

    def run(x: Tensor) -> Tensor:
        if next(runs) == 0:
            return block(x)
        return functional_call(block, {name: buffer.clone() for name, buffer in before.items()}, x)

    return run


class Stage(nn.Module):
    __jit_unused_properties__: ClassVar[list[str]] = ["any_layout"]

    def __init__(self, downsample: nn.Module, blocks: list[Block]) -> None:
        super().__init__()
        self.downsample = downsample
        self.blocks = nn.Sequential(*blocks)
        self.grad_checkpointing = False

    @property
    def any_layout(self) -> bool:
        """Whether every mixer, as they are now, takes channels-last maps."""
        return takes_channels_last(*(getattr(block, "mixer", block) for block in self.blocks))

    def forward(self, x: Tensor) -> Tensor:
        x = self.downsample(x)
        if not torch.jit.is_scripting():
            x = self._in_best_format(x)
            if self.grad_checkpointing and not isinstance(x, torch.fx.Proxy):
                # The compiler leaves the updates out of what it recomputes.
                blocks = self.blocks if torch.compiler.is_compiling() else map(_updating_once, self.blocks)
                return checkpoint_seq(blocks, x, use_reentrant=False)
        return self.blocks(x)

    def _in_best_format(self, x: Tensor) -> Tensor:
        if not self.any_layout:  # a user's mixer may call view()
            return x.contiguous()
        return x if needs_plain_operations() else x.contiguous(memory_format=torch.channels_last)
