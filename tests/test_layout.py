"""Imports point one way, and pyproject.toml declares what each part imports."""

import ast
import importlib.util
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from kanmix import extras

tomllib = pytest.importorskip("tomllib" if sys.version_info >= (3, 11) else "tomli")  # pytest brings tomli

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

#: A part imports those of its own line and of the lines above.
CORE = [
    "version errors extras literals files tables modes timing devices cost shipped plugins process registry",
    "ops",
    "bases",
    "kan",
    "mixers",
    "data checkpoints",
    "models",
    "swap",
    "distillation exporting analysis",
    "bench check",
    "catalogue",
]
ON_OPENMMLAB = ["openmmlab", "recipes", "runs", "api __init__", "cli __main__"]
LEVELS = {part: level for level, line in enumerate(CORE + ON_OPENMMLAB) for part in line.split()}

#: What the core imports only where it is there, or when asked for it.
OPTIONAL_IN_CORE = {
    "checkpoints": {"mmengine"},
    "data": {"imagecodecs"},
    "exporting": {"onnx", "onnxruntime", "onnxscript"},
    "swap": {"transformers"},
    "ops": {"triton"},  # comes with PyTorch, on the systems that have it
    "bench": {"kan"},  # pykan, as a peer
}


def imports():
    """(file, its part, a module that it imports), for every import, those inside functions too."""
    for file in sorted(ROOT.glob("kanmix/**/*.py")):
        place = file.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (("/".join(place), place[1], each.name) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), ".".join(place[:-1])
                )
                yield from (("/".join(place), place[1], f"{module}.{each.name}") for each in node.names)


IMPORTS = list(imports())
PACKAGE_OF = dict(
    PIL="pillow", yaml="pyyaml", sklearn="scikit-learn", mmcv="mmcv-lite", mmseg="mmsegmentation"
)


def declared(extra=None):
    names = set()
    for each in map(
        Requirement, PROJECT["optional-dependencies"][extra] if extra else PROJECT["dependencies"]
    ):
        names |= (
            set().union(*map(declared, each.extras))
            if each.name == "kanmix"
            else {canonicalize_name(each.name)}
        )
    return names


def is_among(module, packages):
    return canonicalize_name(PACKAGE_OF.get(module, module)) in packages


def test_every_part_has_a_place():
    assert {part for _, part, _ in IMPORTS} <= LEVELS.keys()


def test_imports_point_one_way():
    downward = {
        (file, module)
        for file, part, module in IMPORTS
        if module.startswith("kanmix.") and LEVELS.get(module.split(".")[1], len(LEVELS)) > LEVELS[part]
    }
    assert not downward


def test_each_part_imports_only_what_its_install_declares():
    core, everything = declared(), declared() | declared("det") | declared("seg") | declared("export")
    undeclared = set()
    for file, part, module in IMPORTS:
        top = module.partition(".")[0]
        if top not in {"kanmix", *sys.stdlib_module_names, *OPTIONAL_IN_CORE.get(part, ())}:
            allowed = core if LEVELS[part] < len(CORE) else everything | declared("transformers")
            if not is_among(top, allowed):
                undeclared.add((file, top))
    assert not undeclared


@pytest.mark.parametrize("extra", extras.MODULES)
def test_an_extra_installs_what_its_error_asks_for(extra):
    assert all(is_among(module, declared(extra)) for module in extras.MODULES[extra])
    assert not any(is_among(module, declared()) for module in extras.MODULES[extra])


def test_det_and_seg_include_train():
    assert declared("train") <= declared("det") & declared("seg")
