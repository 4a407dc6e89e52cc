"""A kernel that is written from a basis proves itself before its first use, against the plain formula.

That finds a basis that was traced wrongly, and a compiler or a device on which the kernel has never run.
"""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .formula import FORMULAS, Formula
from .tracing import trace
from .trials import failure_of
from .triton import interpreting

#: The steps of a formula, past which a kernel takes too long to compile.
LONGEST_FORMULA = {"cpu": 5000, "triton": 1000}
#: Of an error, as a share of the result's norm: in float32, and where products have 8 to 11 bits.
_TOLERANCE, _TOLERANCE_WITH_FEWER_BITS = 1e-3, 3e-2
_RESULTS = ("output", *(f"gradient for the {name}" for name in ("input", "weight", "bias", "basis")))

Expand = Callable[[Tensor], Tensor]


class Build(NamedTuple):
    """What selects a kernel's code, beside its op and its formula."""

    path: str
    device: torch.device
    dtype: torch.dtype
    product_dtype: torch.dtype
    trains: bool


class Example(NamedTuple):
    """A small case of an op, and the two ways to compute it."""

    #: From values of (rows, features) to the op's input, and how many rows that takes.
    make_input: Callable[[Tensor], Tensor]
    rows: int
    weight_shape: tuple[int, ...]
    bias_size: int
    #: Of the input, the table, the weight and the bias.
    kernel: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    #: Of the input, the basis, the weight and the bias.
    plain: Callable[[Tensor, Expand, Tensor, Tensor], Tensor]


class WrongResult(Exception):
    pass


_verdicts: dict[tuple[Any, ...], str | None] = {}


def kernel_obstacle(
    example: Callable[..., Example], key: str, build: Build, sizes: tuple[int, ...], basis: nn.Module | None
) -> str | None:
    """Why an op's kernel for a traced basis must not be used, or None. One that fails its proof warns, once.

    Args:
        example: the op's function of `key`, `build` and the `sizes`.
        basis: None where it holds no values, as under torch.compile. Its formula is then proved alone.
    """
    subject = example, key, build, sizes, type(basis)
    if subject not in _verdicts:
        length, longest = FORMULAS[key].length, LONGEST_FORMULA[build.path]
        if length > longest:
            return f"the basis takes {length} steps for a value, and the kernel at most {longest}"
        if build.path == "triton" and interpreting():  # which builds nothing
            return None
        name = "a basis" if basis is None else type(basis).__name__
        _verdicts[subject] = failure_of(
            f"the {build.path!r} kernel for {name}",
            lambda: _prove(example(key, build, *sizes), key, build, basis),
        )
    return _verdicts[subject]


def if_real(basis: nn.Module, table: Tensor) -> nn.Module | None:
    """The basis, unless the table that was traced from it is a stand-in without values."""
    return basis if not torch.compiler.is_compiling() and type(table) is Tensor else None


def _prove(example: Example, key: str, build: Build, basis: nn.Module | None) -> None:
    formula, generator = FORMULAS[key], torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        """From −1 to 1."""
        return (2 * torch.rand(shape, generator=generator, dtype=torch.float32) - 1).to(build.device)

    with torch.set_grad_enabled(build.trains):
        if basis is None:
            table = 1 + uniform(formula.features, formula.columns) / 2
        else:
            table = _table_of(basis, key, build.device)
        values = _inputs_for(basis, formula, table, uniform(example.rows, formula.features))
        x = example.make_input(_off_round_numbers(values.to(build.dtype)))
        leaves = x, uniform(*example.weight_shape), uniform(example.bias_size), table
        x, weight, bias, table = (leaf.requires_grad_(build.trains) for leaf in leaves)
        out = example.kernel(x, table, weight, bias)
        grad = uniform(*out.shape).to(out.dtype)

        def results(out: Tensor, leaves: Sequence[Tensor]) -> list[Tensor]:
            if not build.trains:
                return [out]
            return [out, *torch.autograd.grad(out, leaves, grad.to(out.dtype), materialize_grads=True)]

        def plain(expand: Expand) -> Tensor:
            """The products are in float64, which no setting of a GPU rounds."""
            return example.plain(x.double(), lambda v: expand(v.float()), weight.double(), bias.double())

        found = results(out, leaves)
        if basis is not None:
            with _keeping_random_state(build.device):
                _compare(found, results(plain(basis), leaves[:3]), build)
        if basis is None or (build.trains and formula.trained):
            # The recorded steps give the gradient for the table, without touching the basis's parameters.
            expected = results(plain(functools.partial(formula.expand, table=table)), leaves)
            if build.trains:
                trained = [entry.index for entry in formula.trained]
                found[-1], expected[-1] = found[-1][:, trained], expected[-1][:, trained]
            _compare(found, expected, build)


def _keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """A basis that draws random numbers then draws the same at each call here, and takes none from its program."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _table_of(basis: nn.Module, key: str, device: torch.device) -> Tensor:
    with _keeping_random_state(device):
        traced = trace(basis, FORMULAS[key].features, device)
    if traced is None or traced[0] != key:
        raise WrongResult("its forward takes other steps from one call to the next")
    return traced[1].detach()


@torch.no_grad()
def _inputs_for(basis: nn.Module | None, formula: Formula, table: Tensor, uniform: Tensor) -> Tensor:
    """Values over and around the range of each input. A basis such as a logarithm gets positive ones."""
    low, high = basis.input_range().unbind(1) if hasattr(basis, "input_range") else (-2, 2)  # type: ignore[union-attr, operator]
    values = ((low + high) / 2 + 0.75 * (high - low) * uniform).float()
    return torch.where(formula.expand(values, table).isfinite().all(-1), values, values.abs())


def _off_round_numbers(values: Tensor) -> Tensor:
    """Sets the last bit. Half precision would put some just on a basis's corner, where either slope is right."""
    return (values.view(torch.int16 if values.itemsize == 2 else torch.int32) | 1).view(values.dtype)


@torch.no_grad()
def _compare(found: Sequence[Tensor], expected: Sequence[Tensor], build: Build) -> None:
    takes_tf32 = build.device.type == "cuda" and torch.backends.cuda.matmul.fp32_precision == "tf32"
    is_float32 = build.dtype == build.product_dtype == torch.float32 and not takes_tf32
    tolerance = _TOLERANCE if is_float32 else _TOLERANCE_WITH_FEWER_BITS
    for name, ours, plain in zip(_RESULTS, found, expected, strict=False):
        counts = plain.to(ours.dtype).isfinite()
        error, size = (part.where(counts, 0).norm() for part in (ours - plain.double(), plain.double()))
        if not error <= tolerance * size + 1e-5:  # also for a NaN
            raise WrongResult(f"its {name} differs from the plain formula's")
