"""Every Python block of the README and the docs, and every example in a docstring, runs."""

import doctest
import importlib
import inspect
import pkgutil
import re
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import timm
import torch

import kanmix
from kanmix.swap import rule

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8")
]
BLOCK = re.compile(r'^```python(?: title="(?P<file>.+?)")?\n(?P<code>.*?)^```', re.MULTILINE | re.DOTALL)
REFERENCE = re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted(ROOT.glob("kanmix/**/*.py"))
    if ">>> " in file.read_text("utf-8")
]

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("as_a_reader")]


@pytest.fixture
def as_a_reader(scratch, monkeypatch):
    """An empty folder, and registries that forget what a page adds."""
    for registry in (kanmix.MIXERS, kanmix.BASES):
        monkeypatch.setattr(registry, "module_dict", dict(registry.module_dict))
    monkeypatch.setattr(rule, "_RULES", list(rule._RULES))
    monkeypatch.setattr(sys, "path", [str(scratch), *sys.path])


def prepare(code, request):
    """Make the files that a page's shell commands would have made."""
    if "my_photos" in code or "photo.jpg" in code:
        run = request.getfixturevalue("colour_run")
        shutil.copytree(run.work, "work_dirs/my_photos")
        shutil.copytree(run.data, "my_photos")
        shutil.copy(run.data / "val/red/0.png", "photo.jpg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, request):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    prepare("".join(block["code"] for block in blocks), request)
    for block in blocks:
        if block["file"]:  # the reader saves it, so later blocks see its names only if they import them
            Path(block["file"]).write_text(block["code"], "utf-8")
            request.addfinalizer(partial(sys.modules.pop, Path(block["file"]).stem, None))
        else:
            lines_before = "\n" * text.count("\n", 0, block.start("code"))
            exec(compile(lines_before + block["code"], str(page), "exec"), names)


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings(name, request):
    module = importlib.import_module(name)
    prepare(inspect.getsource(module), request)
    results = doctest.testmod(module, extraglobs=dict(torch=torch, timm=timm, kanmix=kanmix))
    assert results.attempted and not results.failed


def test_the_reference_has_every_public_name_and_each_function_an_example():
    public = {f"kanmix.{name}" for name in kanmix.__all__} | {
        f"kanmix.analysis.{n}" for n in kanmix.analysis.__all__
    }
    documented = {name: pkgutil.resolve_name(name) for name in public | set(REFERENCE)}
    assert {name for name in public if callable(documented[name])} <= set(REFERENCE)
    assert not [
        name
        for name, value in documented.items()
        if inspect.isfunction(value) and ">>> " not in value.__doc__
    ]
