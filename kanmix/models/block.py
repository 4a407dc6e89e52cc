"""The MetaFormer block, and a stage of them."""

from collections.abc import Callable
from typing import Any

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def _as_graph_leaf(module: nn.Module, x: Any) -> Tensor:
    """One node for FX, which cannot trace a module's choices by shape and device."""

    def node(x: Any) -> Tensor:
        return x.tracer.create_proxy("call_module", x.tracer.path_of_module(module), (x,), {})

    return x.tracer.call_module(module, node, (x,), {})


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


class Block(nn.Module):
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

    def _mix(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 - TorchScript skips only a test that stands alone
            if isinstance(x, torch.fx.Proxy):
                return _as_graph_leaf(self.mixer, x)
        return self.mixer(x)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.drop_path(self.layer_scale_1[:, None, None] * self._mix(self.norm1(x)))
        return x + self.drop_path(self.layer_scale_2[:, None, None] * self.mlp(self.norm2(x)))


class Stage(nn.Module):
    def __init__(self, downsample: nn.Module, blocks: list[Block]) -> None:
        super().__init__()
        self.downsample = downsample
        self.blocks = nn.Sequential(*blocks)
        self.grad_checkpointing = False

    def forward(self, x: Tensor) -> Tensor:
        x = self.downsample(x)
        if self.grad_checkpointing and not torch.jit.is_scripting():
            for block in self.blocks:
                x = checkpoint(block, x, use_reentrant=False)
            return x
        return self.blocks(x)
