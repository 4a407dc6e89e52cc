"""Every registered basis, and the variants that take other code paths."""

import pytest

import kanmix

BUILT_IN = [name for name, cls in kanmix.BASES.module_dict.items() if cls.__module__.startswith("kanmix.")]
CONFIGS = [
    *(dict(type=name) for name in sorted(BUILT_IN)),
    *(dict(type="BSpline", degree=degree) for degree in (0, 1, 2, 5)),
    dict(type="BSpline", learn_knots=True),
    dict(type="BSpline", outer_interval=0.5),
    dict(type="Wavelet", wavelet="morlet"),
    dict(type="Wavelet", wavelet="dog"),
]


def label(config):
    return "-".join(f"{key}={value}" for key, value in config.items()).removeprefix("type=")


every_basis = pytest.mark.parametrize("config", CONFIGS, ids=label)
#: Without those that only repeat a loop more or less often, for tests in which each case takes a second.
every_formula = pytest.mark.parametrize(
    "config", [c for c in CONFIGS if not c.get("degree") and "outer_interval" not in c], ids=label
)
