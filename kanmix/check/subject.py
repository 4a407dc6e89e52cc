"""The mixer under check, and how its faults are told."""

import copy
import os
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from .. import cost
from ..registry import PartConfig, build_mixer

_LIBRARIES = tuple(f"{Path(str(file)).parent}{os.sep}" for file in (torch.__file__, cost.__file__))


class Broken(Exception):
    """The mixer ran, and broke the contract."""


def users_line(error: BaseException) -> str | None:
    """The last line outside the libraries that led to the error."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_LIBRARIES)]
    return f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else None


def cause(error: BaseException) -> str:
    if isinstance(error, Broken):
        return str(error)
    while error.__cause__ is not None:
        error = error.__cause__
    text, place = str(error).strip().partition("\n")[0], users_line(error)
    return f"{type(error).__name__}: {text}" + (f" ({place})" if place else "")


class Subject:
    """A mixer that has run once. Each check takes copies, so that one fault fails one line."""

    def __init__(self, cfg: PartConfig, dim: int, grid: tuple[int, int]) -> None:
        self.cfg, self.dim, self.grid = cfg, dim, grid
        self.mixer = self.build(grid).eval()
        with torch.no_grad():
            self.run(self.mixer, self.maps())
            for parameter in self.mixer.parameters():  # a layer that starts at zero would hide all before it
                parameter.add_(0.02 * torch.randn_like(parameter))
        self.copy()

    def build(self, grid: tuple[int, int], block_index: int = 0) -> nn.Module:
        return build_mixer(self.cfg, self.dim, grid, block_index)

    def copy(self, training: bool = False) -> nn.Module:
        return copy.deepcopy(self.mixer).train(training)

    def maps(self, images: int = 3, size: tuple[int, int] | None = None) -> Tensor:
        return torch.randn(images, self.dim, *size or self.grid)

    def run(self, mixer: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        out = mixer(x.clone())
        if not torch.is_tensor(out) or out.shape != x.shape:
            got = tuple(out.shape) if torch.is_tensor(out) else f"a {type(out).__name__}"
            raise Broken(f"it turns {tuple(x.shape)} into {got}")
        if not out.isfinite().all():
            raise Broken(f"its output on {tuple(x.shape)} is not finite")
        return out
