"""Reading a KAN as a formula."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from scipy.optimize import least_squares
from torch import Tensor, nn

from ..bases.base import check_positive
from ..errors import KanmixError, check_int, unknown
from ..kan import KAN, KANLinear, kan_layers, record_inputs
from ..kan.fitting import as_samples
from ..kan.samples import Inputs
from .curves import strongest_curves
from .edge_fit import LIBRARY, EdgeFit, Function, Library, chosen_library, fit_edge, fit_library, simplest_fit

#: (layer, input, output)
Edge = tuple[int, int, int]

MAX_EDGES = 256
MIN_SAMPLES = 8
#: An edge is constant if it varies by under this share of the strongest edge into its node.
NEGLIGIBLE = 1e-3


class Units:
    """For each column of samples, the value that counts as 0, and the step that counts as 1."""

    def __init__(self, zero: Tensor, step: Tensor) -> None:
        self.zero, self.step = zero, torch.where(step > 0, step, 1)

    def standardised(self, samples: Tensor) -> Tensor:
        return (samples - self.zero) / self.step


class SymbolicKAN:
    """A KAN with each edge fitted to a·f(bx + c) + d, over the values that `inputs` bring to it.

    `edges` maps (layer, input, output) to the fit. The network itself is not changed.

    Args:
        library: the functions to choose from, simplest first: names in `LIBRARY`, or a dict from
            name to a function of a SymPy expression.
        fixed: the function of chosen edges, as for `fix`.

    Examples:
        >>> x = torch.linspace(-1, 1, 40)[:, None]
        >>> symbolic = kanmix.analysis.SymbolicKAN(kanmix.KAN([1, 1]), x, fixed={(0, 0, 0): "x"})
        >>> error = symbolic.polish(x, 2 * x + 1)
        >>> symbolic.formula(["x"])
        2*x + 1
    """

    def __init__(
        self,
        net: KAN | KANLinear,
        inputs: Inputs,
        library: Library | None = None,
        fixed: Mapping[Edge, str | Function] | None = None,
    ) -> None:
        if not isinstance(net, KAN | KANLinear):
            raise KanmixError(
                f"A formula needs a KAN or a KANLinear, not a {type(net).__name__}. Use fit_edges."
            )
        self.library = chosen_library(library)
        layers = list(net) if isinstance(net, KAN) else [net]
        recorded = list(record_inputs(net, inputs, max_rows=512).values())
        if len(recorded[0]) < MIN_SAMPLES:
            raise KanmixError(f"Fitting edges needs {MIN_SAMPLES} samples or more, not {len(recorded[0])}.")
        if (count := sum(int(layer.mask.count_nonzero()) for layer in layers)) > MAX_EDGES:
            raise KanmixError(
                f"A formula holds up to {MAX_EDGES} edges, not {count}. Prune the network first."
            )
        self.widths = [layers[0].in_features, *(layer.out_features for layer in layers)]
        self._inputs = _array(recorded[0])
        self._biases = [np.zeros(k.out_features) if k.bias is None else _array(k.bias) for k in layers]
        self._samples: dict[Edge, tuple[np.ndarray, np.ndarray]] = {}
        negligible = set()
        for index, (layer, rows) in enumerate(zip(layers, recorded, strict=True)):
            x, curves = _array(rows), _array(layer.edge_values(rows))
            spread = curves.std(0)
            for target, source in layer.mask.nonzero().tolist():
                self._samples[index, source, target] = x[:, source], curves[:, source, target]
                if spread[source, target] <= NEGLIGIBLE * spread[:, target].max():
                    negligible.add((index, source, target))
        self.edges: dict[Edge, EdgeFit] = {}
        for edge, function in (dict.fromkeys(negligible, "0") | dict(fixed or {})).items():
            self.fix(edge, function)
        self.edges = {
            edge: self.edges.get(edge) or simplest_fit(*self._samples[edge], self.library)
            for edge in sorted(self._samples)
        }

    def _curve(self, edge: Edge) -> tuple[np.ndarray, np.ndarray]:
        if edge not in self._samples:
            raise KanmixError(
                f"There is no edge {edge!r}. An edge is (layer, input, output), within the widths "
                f"{self.widths}, and not pruned."
            )
        return self._samples[edge]

    def candidates(self, edge: Edge) -> list[EdgeFit]:
        """Every function of the library fitted to `edge`, best first."""
        return sorted(fit_library(*self._curve(edge), self.library), key=lambda fit: fit.error)

    def fit(self, edge: Edge, function: str | Function, parameters: Sequence[float] | None = None) -> EdgeFit:
        """What `fix` would give the edge, without changing it."""
        known = {**LIBRARY, **self.library}
        if not callable(function) and function not in known:
            raise unknown("function", function, known)
        name, f = (
            (getattr(function, "__name__", "f"), function)
            if callable(function)
            else (function, known[function])
        )
        x, y = self._curve(edge)
        if parameters is None:
            fit = fit_edge(x, y, name, f)
        elif len(parameters) == 4:
            a, b, c, d = map(float, parameters)
            fit = EdgeFit(name, f, a, b, c, d, 0.0)
            fit = fit._replace(error=float(np.sqrt(((fit(x) - y) ** 2).mean()) / (y.std() or 1.0)))
        else:
            raise KanmixError(f"parameters must be (a, b, c, d), not {parameters!r}.")
        if not np.isfinite(fit(x)).all():
            raise KanmixError(f"{name} is not defined at all the inputs of the edge {edge}.")
        return fit

    def fix(self, edge: Edge, function: str | Function, parameters: Sequence[float] | None = None) -> EdgeFit:
        """Give `edge` this function: a name, or a function of a SymPy expression.

        Its (a, b, c, d) are fitted, unless `parameters` gives them.
        """
        self.edges[edge] = self.fit(edge, function, parameters)
        return self.edges[edge]

    def change_units(self, inputs: Units, outputs: Units) -> None:
        """Turn a formula of standardised samples into the formula of the samples themselves."""
        x_zero, x_step, y_zero, y_step = map(_array, (inputs.zero, inputs.step, outputs.zero, outputs.step))
        self._inputs = self._inputs * x_step + x_zero
        self._biases[-1] = self._biases[-1] * y_step + y_zero
        for edge, fit in self.edges.items():
            (layer, source, target), (x, y) = edge, self._samples[edge]
            if layer == 0:
                slope = float(fit.b / x_step[source])
                fit = fit._replace(b=slope, c=float(fit.c - slope * x_zero[source]))
                x = x * x_step[source] + x_zero[source]
            if layer == len(self._biases) - 1:
                fit = fit._replace(a=float(fit.a * y_step[target]), d=float(fit.d * y_step[target]))
                y = y * y_step[target]
            self.edges[edge], self._samples[edge] = fit, (x, y)

    def _forward(
        self, nodes: Sequence[Any], edges: Mapping[Edge, EdgeFit], symbolic: bool = False
    ) -> list[Any]:
        for index, biases in enumerate(self._biases):
            sums = [sympy.Float(b) if symbolic else np.full(np.shape(nodes[0]), b) for b in biases]
            for (layer, source, target), fit in edges.items():
                if layer == index:
                    sums[target] += fit.expression(nodes[source]) if symbolic else fit(nodes[source])
            nodes = sums
        return list(nodes)

    def __call__(self, x: Tensor) -> Tensor:
        """The formula's values, in float64 on the CPU."""
        columns = np.moveaxis(_array(x), -1, 0)
        if len(columns) != self.widths[0]:
            raise KanmixError(f"The formula takes (..., {self.widths[0]}) input, not {tuple(x.shape)}.")
        return torch.from_numpy(np.stack(self._forward(list(columns), self.edges), -1))

    def polish(self, x: Tensor, y: Tensor) -> float:
        """Tune every a, b, c and d together on samples of the true function. Returns the RMSE on them."""
        x, y = as_samples(x, y, torch.zeros(0, dtype=torch.float64, device="cpu"))
        if self(x).shape != y.shape:
            raise KanmixError(f"The formula gives {self.widths[-1]} outputs, but y is {tuple(y.shape)}.")

        spread = y.std(correction=0).item() or 1.0  # SciPy's limits are absolute

        def tuned(numbers: np.ndarray) -> dict[Edge, EdgeFit]:
            rows = zip(self.edges.items(), numbers.reshape(-1, 4).tolist(), strict=True)
            return {edge: fit._replace(a=a, b=b, c=c, d=d) for (edge, fit), (a, b, c, d) in rows}

        def residual(numbers: np.ndarray) -> np.ndarray:
            with np.errstate(all="ignore"):
                errors = np.stack(self._forward(list(x.numpy().T), tuned(numbers)), -1) - y.numpy()
            return np.nan_to_num(errors.ravel() / spread, nan=1e6).clip(-1e6, 1e6)

        numbers = np.array([fit[2:6] for fit in self.edges.values()]).ravel()
        if len(numbers):
            numbers = least_squares(residual, numbers, x_scale="jac", max_nfev=100, gtol=1e-14).x
        self.edges = tuned(numbers)
        return spread * float(np.sqrt((residual(numbers) ** 2).mean()))

    def formula(
        self, names: Sequence[str] | None = None, output: int = 0, tolerance: float = 1e-5
    ) -> sympy.Expr:
        """One output as a SymPy expression in the symbols `names`, which default to x0, x1, ….

        Its numbers get the fewest digits that move its values by under `tolerance` times their spread.
        """
        names = [f"x{index}" for index in range(self.widths[0])] if names is None else list(names)
        if len(names) != self.widths[0] or len(set(names)) != len(names):
            raise KanmixError(f"names must give {self.widths[0]} different names, not {names!r}.")
        if output not in range(self.widths[-1]):
            raise KanmixError(f"output must be from 0 to {self.widths[-1] - 1}, not {output!r}.")
        symbols, columns = [sympy.Symbol(name) for name in names], list(self._inputs.T)
        exact = self._forward(symbols, self.edges, symbolic=True)[output]
        values = self._forward(columns, self.edges)[output]
        allowed = check_positive("tolerance", tolerance, zero=True) * (values.std() or 1.0)
        numbers = sorted(exact.atoms(sympy.Float), key=abs)
        slots = [sympy.Dummy() for _ in numbers]
        template = exact.xreplace(dict(zip(numbers, slots, strict=True)))
        compute = sympy.lambdify([*symbols, *slots], template, ["numpy", "scipy"], dummify=True)

        def is_close(trial: np.ndarray) -> bool:
            with np.errstate(all="ignore"):
                return bool(np.abs(compute(*columns, *trial) - values).max() <= allowed)

        short = _shortened(np.array(numbers, float), is_close)
        return exact.xreplace({old: _number(new) for old, new in zip(numbers, short.tolist(), strict=True)})


def fit_edges(
    model: nn.Module, inputs: Inputs, count: int = 4, library: Library | None = None
) -> dict[str, dict[tuple[int, int], EdgeFit]]:
    """Fit the `count` most important edges of each KAN layer in any model, by name and (input, output).

    Examples:
        >>> fits = kanmix.analysis.fit_edges(kanmix.KAN([1, 1]), torch.randn(50, 1), library=["x"])
        >>> fits["layers.0"][0, 0].name
        'x'
    """
    layers, functions = kan_layers(model), chosen_library(library)
    return {
        name: {
            (curve.source, curve.target): simplest_fit(_array(curve.x), _array(curve.y), functions)
            for curve in strongest_curves(layers[name], samples, check_int("count", count))
        }
        for name, samples in record_inputs(model, inputs).items()
    }


def _array(tensor: Tensor) -> np.ndarray:
    return torch.as_tensor(tensor).detach().cpu().double().numpy().copy()


def _shortened(numbers: np.ndarray, is_close: Callable[[np.ndarray], bool]) -> np.ndarray:
    """Zero for each number that makes no difference, and the fewest significant digits for the others."""
    for index in range(len(numbers)):
        without = np.where(np.arange(len(numbers)) == index, 0, numbers)
        numbers = without if is_close(without) else numbers
    roundings = (np.array([float(f"{number:.{digits}g}") for number in numbers]) for digits in range(1, 16))
    return next(filter(is_close, roundings), numbers)


def _number(value: float) -> sympy.Expr:
    return sympy.Integer(int(value)) if value.is_integer() and abs(value) < 1e9 else sympy.Float(value)
