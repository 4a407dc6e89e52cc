"""List the shipped configs, the timm models, the mixers and the bases."""

import argparse
import inspect
from collections.abc import Callable

import timm
from mmengine.registry import Registry

from ..openmmlab.config import CONFIG_ROOT, shipped_configs
from ..registry import BASES, MIXERS


def _summaries(registry: Registry) -> dict[str, str]:
    parts = sorted(registry.module_dict.items())
    return {name: (inspect.getdoc(part) or "").partition("\n")[0] for name, part in parts}


SECTIONS: dict[str, Callable[[], dict[str, str]]] = {
    "configs": lambda: {
        name: str(path.parent.relative_to(CONFIG_ROOT)) for name, path in shipped_configs().items()
    },
    "models": lambda: {name: f"timm.create_model({name!r})" for name in timm.list_models("vik_*")},
    "mixers": lambda: _summaries(MIXERS),
    "bases": lambda: _summaries(BASES),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("section", nargs="?", choices=SECTIONS, help="list only these")


def run(args: argparse.Namespace) -> None:
    for section in [args.section] if args.section else SECTIONS:
        rows = SECTIONS[section]()
        print(f"{section} (in {CONFIG_ROOT}):" if section == "configs" else f"{section}:")
        for name, note in rows.items():
            print(f"  {name:<{max(map(len, rows))}}  {note}")
