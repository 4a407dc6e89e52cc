"""What `kanmix list` shows."""

from collections.abc import Callable

import timm
import torch

from .check.run import DIM, GRID_SIZE
from .cost import count_operations, count_parameters
from .registry import BASES, MIXERS, build_mixer, shipped_family
from .shipped import CONFIG_ROOT, shipped_configs

Rows = list[list[str]]


def _summary(part: object) -> str:
    return (part.__doc__ or "").strip().partition("\n")[0]


def _cost(name: str) -> list[str]:
    try:
        mixer = build_mixer(name, DIM, GRID_SIZE).eval()
        operations = count_operations(mixer, torch.zeros(1, DIM, GRID_SIZE, GRID_SIZE))
    except Exception:  # it needs arguments, or it is a user's and broken: `kanmix check` says which
        return ["-", "-"]
    return [
        f"{count_parameters(mixer):,}",
        f"{operations.multiply_adds:,}" + ("+" if operations.uncounted else ""),
    ]


def _mixers() -> Rows:
    rows = []
    for name, mixer in MIXERS.module_dict.items():
        family = getattr(mixer, "family", None) or shipped_family(mixer) or "-"
        paper = getattr(mixer, "__dict__", {}).get("paper") or "-"  # a subclass is not its parent's paper
        rows.append([name, str(family), str(paper), *_cost(name), _summary(mixer)])
    rows.sort(key=lambda row: (row[1], row[0]))
    return [["Name", "Family", "Paper", "Parameters", "Multiply-adds", "What it does"], *rows]


SECTIONS: dict[str, Callable[[], Rows]] = {
    "configs": lambda: [
        [name, str(path.parent.relative_to(CONFIG_ROOT))] for name, path in shipped_configs().items()
    ],
    "models": lambda: [[name, f"timm.create_model({name!r})"] for name in timm.list_models("vik_*")],
    "mixers": _mixers,
    "bases": lambda: [[name, _summary(basis)] for name, basis in sorted(BASES.module_dict.items())],
}
_NOTES = {
    "configs": f" (in {CONFIG_ROOT})",
    "mixers": f" (cost at width {DIM} on a {GRID_SIZE}×{GRID_SIZE} map; + marks work that is not counted)",
}


def describe(section: str) -> str:
    rows = SECTIONS[section]()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([f"{section}{_NOTES.get(section, '')}:", *lines])
