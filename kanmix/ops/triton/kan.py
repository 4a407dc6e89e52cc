"""Chooses among the Triton kernels of the KAN layer, and launches them."""

import functools
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from ..formula import Formula
from ..patches import as_map
from . import interpreting
from . import kan_kernels as kernels
from .launching import Settings, block_size, cdiv, launch, tuned
from .layer import layer_with
from .terms import write_terms

SMALL_REGISTERS = 128  # that a small layer's sums and weights may take, of a thread's 255
SMALL_ROWS = 128
MOST_COLUMNS_AHEAD = 32  # of the table: to load more ahead takes minutes to compile
WARPS = 4096  # that share the sums for the parameters: enough to fill a large GPU twice


@functools.cache
def _capability(device: torch.device) -> tuple[int, int]:
    return torch.cuda.get_device_capability(device) if device.type == "cuda" else (8, 0)


class _Launcher:
    """One pass of a layer over `tensors`, of which the first is its input."""

    def __init__(
        self, formula: Formula, weight: Tensor, tensors: list[Tensor], patch_size: int, dot_dtype: torch.dtype
    ) -> None:
        (features, terms, outputs), x, is_backward = weight.shape, tensors[0], len(tensors) == 3
        self.x, self.maps = x, [(tensor, as_map(tensor.stride(), patch_size, 0)) for tensor in tensors]
        images, channels, height, width = as_map(x.shape, patch_size, 1)
        patches = cdiv(height, patch_size) * cdiv(width, patch_size) if patch_size else 1
        self.rows = images * channels * patches
        self.extent = self.rows, channels, height, width
        # Triton has no tensor cores before Ampere, and its interpreter no bfloat16.
        is_recent = _capability(x.device) >= (8, 0)
        self.dtype = dot_dtype if is_recent and not interpreting() else torch.float32
        tf32 = (
            is_recent and self.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
        )
        self.has_tensor_cores = tf32 or self.dtype != torch.float32
        reach = max(self.rows, weight.numel(), *(t.untyped_storage().nbytes() // t.itemsize for t in tensors))
        functions = write_terms((*formula.terms, 1.0), formula.trained if is_backward else ())
        self.padded_sides = [
            cdiv(side, block_size(side, 64)) * block_size(side, 64) for side in (features, outputs)
        ]
        self.layer = layer_with(
            **functions._asdict(),
            features=features,
            terms=terms,
            outputs=outputs,
            has_spare_rows=is_backward and self.rows % SMALL_ROWS != 0,
            has_tensor_cores=self.has_tensor_cores,
            kind_count=len(functions.functions),
            table_width=formula.columns,
            patch=patch_size,
            channels_last=x.stride(1) < x.stride(-1),
            index_type=tl.int32 if reach < 2**30 else tl.int64,
            precision="tf32" if tf32 else "ieee",
            padded_features=self.padded_sides[0],
            padded_outputs=self.padded_sides[1],
        )
        self.is_small = outputs < 16 and terms * (2 * outputs + functions.width) <= SMALL_REGISTERS

    def padded(self, weight: Tensor) -> Tensor:
        features, terms, outputs = weight.shape
        blocks = weight.new_zeros(terms + 1, *self.padded_sides, dtype=self.dtype)
        blocks[:-1, :features, :outputs] = weight.transpose(0, 1)
        return blocks

    def shares(self, tile_rows: int, warps_each: int) -> int:
        """Set by the shapes alone, since it sets the order of the sums. Each has several tiles, if it can."""
        return max(1, min(self.rows // (8 * tile_rows), WARPS // warps_each))

    def launch(self, kernel: Any, settings: Settings, grid: Any, *tensors: Tensor, **blocks: int) -> None:
        """`grid` is a function of the rows in a tile."""
        tuner = tuned(kernel, settings, self.layer, self.rows.bit_length() // 2)
        maps = self.maps[: kernel.arg_names.index("extent")]
        launch(tuner, grid, self.x.device, *maps, self.extent, *tensors, L=self.layer, **blocks)

    def new_sums(
        self, shares: int, output_blocks: int, table: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        features, terms, outputs = weight.shape
        table_sums = table.new_zeros(shares * output_blocks * terms, table.shape[1], features)
        return table_sums, weight.new_empty(shares, features, terms + 1, outputs)


def forward(
    formula: Formula, x: Tensor, table: Tensor, weight: Tensor, bias: Tensor, out: Tensor, *options: Any
) -> None:
    run = _Launcher(formula, weight, [x, out], *options)
    outputs, table, bias = block_size(len(bias), 64), table.contiguous(), bias.contiguous()

    def grid(rows: int) -> tuple[int, int]:
        return cdiv(run.rows, rows), cdiv(len(bias), outputs)

    if run.is_small:
        settings: Settings = (512, 4, 1), (1024, 4, 1)
        run.launch(kernels.small_forward, settings, grid, table, weight.contiguous(), bias)
    else:
        settings = ((64, 4, 1), (128, 4, 1)) if run.has_tensor_cores else ((64, 8, 1), (32, 4, 1))
        if run.has_tensor_cores and formula.columns <= MOST_COLUMNS_AHEAD:
            settings = (64, 4, 2), (128, 4, 2)
        blocks = dict(INPUTS=16, OUTPUTS=outputs)
        run.launch(kernels.large_forward, settings, grid, table, run.padded(weight), bias, **blocks)


def backward(
    formula: Formula, x: Tensor, table: Tensor, weight: Tensor, grad: Tensor, dx: Tensor, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Writes `dx`, and returns the gradients of the table, the weight and the bias."""
    run = _Launcher(formula, weight, [x, grad, dx], *options)
    table_sums, weight_sums = (_small_backward if run.is_small else _large_backward)(
        run, table.contiguous(), weight
    )
    return table_sums.sum(0).t().contiguous(), weight_sums[:, :, :-1].sum(0), weight_sums[:, 0, -1].sum(0)


def _small_backward(run: _Launcher, table: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    grid = len(weight), run.shares(SMALL_ROWS, 4 * len(weight))
    sums = run.new_sums(grid[1], 1, table, weight)
    run.launch(
        kernels.small_backward, ((SMALL_ROWS, 4, 1),), lambda _: grid, table, weight.contiguous(), *sums
    )
    return sums


def _large_backward(run: _Launcher, table: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Without tensor cores a product holds its operands in registers, so its blocks are smaller."""
    (features, terms, outputs), padded, cores = weight.shape, run.padded(weight), run.has_tensor_cores

    def input_grid(rows: int) -> tuple[int]:
        return (cdiv(run.rows, rows) * cdiv(features, 16),)

    settings: Settings = ((128, 8, 1), (64, 8, 1)) if cores else ((64, 8, 1), (32, 8, 1))
    if cores and run.dtype == torch.float32:
        settings = settings[:1]  # in TF32 the smaller tile spills
    blocks = dict(INPUTS=16, OUTPUTS=block_size(outputs, 64 if cores else 16))
    run.launch(kernels.large_input_gradient, settings, input_grid, table, padded, **blocks)

    blocks = dict(INPUTS=block_size(features, 64), OUTPUTS=block_size(outputs, 64 if cores else 32))
    warps = blocks["INPUTS"] // (16 if cores else 8)  # more would repeat each other's work
    grid = (terms + 1) * cdiv(features, blocks["INPUTS"]), cdiv(outputs, blocks["OUTPUTS"])
    shares = run.shares(32, grid[0] * grid[1] * warps)
    sums = run.new_sums(shares, grid[1], table, weight)
    settings = ((32, warps, 3), (32, warps, 1)) if cores else ((16, warps, 1),)
    run.launch(
        kernels.large_parameter_gradient, settings, lambda _: (*grid, shares), table, padded, *sums, **blocks
    )
    return sums
