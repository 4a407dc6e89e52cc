"""Users' own mixers, from files and from a package that is really installed."""

import shutil
from pathlib import Path

import pytest
import torch
from new_process import python
from run_cases import run, same_weights

import kanmix
from kanmix.openmmlab.config import load_config

pytestmark = pytest.mark.usefixtures("scratch")

PLUGIN = """
import kanmix, torch
from {helper} import STEP

@kanmix.MIXERS.register_module()
class Rolled(torch.nn.Module):
    def __init__(self, dim, grid_size):
        super().__init__()

    def forward(self, x):
        return x.roll(STEP, 2)
"""
PACKAGE = """
[project]
name = "rolled-mixers"
version = "1"
entry-points."kanmix.plugins" = { rolled = "rolled_mixers" }
"""
BASIS_AND_RULE = """
@kanmix.BASES.register_module()
class Squares(kanmix.bases.GridBasis):
    pass

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 3, 1)

    def forward(self, x):
        return self.conv(x)

kanmix.register_swap_rule(kanmix.SwapRule(Block, "conv", "BCHW"))
"""


@pytest.mark.slow
def test_a_run_keeps_its_plugin_and_works_anywhere(colour_run):
    Path("code").mkdir()
    Path("code/my-mixers.py").write_text(PLUGIN.format(helper="my_helper"))
    Path("code/my_helper.py").write_text("STEP = 1")
    options = ["--plugin", "code/my-mixers.py", "--mixer", "Rolled", "--epochs", 1, "--work-dir", "w"]
    done = python("-m", "kanmix", "train", colour_run.config, *options)
    assert done.returncode == 0, done.stderr
    shutil.rmtree("code")
    shutil.move("w", "elsewhere/run")
    script = """
import kanmix
kanmix.checkpoints.file.read_checkpoint("run/epoch_1.pth")
assert "Rolled" not in kanmix.MIXERS
assert type(kanmix.load_model("run").backbone.stages[0].blocks[0].mixer).__name__ == "Rolled"
"""
    done = python("-c", script, cwd="elsewhere")
    assert done.returncode == 0, done.stderr


LATE = """
import importlib, kanmix, mmengine, torch

@mmengine.HOOKS.register_module()
class MyHook(mmengine.hooks.Hook):
    pass

@kanmix.MIXERS.register_module()
class Scaled(torch.nn.Module):
    def __init__(self, dim, grid_size):
        super().__init__()

    def forward(self, x):
        {}
        return FACTOR * x
"""
LATE_IMPORTS = [
    "from late.factors import FACTOR",
    "import late.factors; FACTOR = late.factors.FACTOR",
    "FACTOR = importlib.import_module('late.factors').FACTOR",
]


def write_scaled(factor, late_import=LATE_IMPORTS[0], folder="."):
    Path(folder, "late").mkdir(parents=True, exist_ok=True)
    Path(folder, "scaled.py").write_text(LATE.format(late_import))
    Path(folder, "late/factors.py").write_text("from .value import FACTOR")
    Path(folder, "late/value.py").write_text(f"FACTOR = {factor}")


def factor_of(model):
    return model.backbone.stages[0].blocks[0].mixer(torch.ones(1)).item()


@pytest.mark.parametrize("late_import", LATE_IMPORTS)
def test_two_plugins_of_one_name_live_in_one_process_with_their_late_helpers(late_import, colour_run):
    for factor in (2, 3):
        write_scaled(factor, late_import)
        kanmix.train(colour_run.config, plugin="scaled.py", mixer="Scaled", epochs=1, work_dir=str(factor))
    shutil.rmtree("late")
    models = [kanmix.load_model(run) for run in ("2", "3", "2")]
    assert [factor_of(model) for model in models] == [2, 3, 2]
    assert Path("2/kanmix_plugins/late/value.py").read_text() == "FACTOR = 2"


def test_a_program_keeps_its_own_version_and_a_run_gets_the_one_it_trained(colour_run, scratch, monkeypatch):
    Path("own_rolled.py").write_text("STEP = 1\n" + PLUGIN.replace("from {helper} import STEP", ""))
    monkeypatch.syspath_prepend(scratch)
    monkeypatch.setattr(kanmix.MIXERS, "module_dict", dict(kanmix.MIXERS.module_dict))
    import own_rolled

    folder = kanmix.train(colour_run.config, mixer="Rolled", epochs=1, work_dir="w")
    own_rolled.STEP = 5
    x = torch.arange(8.0).view(1, 1, 8, 1)
    assert torch.equal(kanmix.load_model(folder).backbone.stages[0].blocks[0].mixer(x), x.roll(1, 2))
    assert torch.equal(kanmix.build_mixer("Rolled", 1, 8)(x), x.roll(5, 2))


def test_an_option_may_name_the_plugin(colour_run):
    write_scaled(4)
    options = {"custom_imports.imports": ["scaled"], "model.backbone.mixer": "Scaled"}
    assert (
        factor_of(
            kanmix.load_model(kanmix.train(colour_run.config, cfg_options=options, epochs=1, work_dir="w"))
        )
        == 4
    )


def test_resuming_uses_the_code_that_was_trained_and_never_replaces_it(colour_run, capsys):
    write_scaled(2)
    command = ["train", colour_run.config, "--plugin", "scaled.py", "--mixer", "Scaled", "--work-dir", "w"]
    assert run(*command) == 0
    shutil.move("w/epoch_3.pth", "unbroken.pth")
    write_scaled(3)
    assert run(*command, "--resume") == 1 and "value.py has changed" in capsys.readouterr().err
    assert run("train", "w", "--resume") == 0 and same_weights("w/epoch_3.pth", "unbroken.pth")
    assert factor_of(kanmix.load_model("w")) == 2


@pytest.mark.slow
def test_each_row_of_a_comparison_has_the_plugin_beside_its_config(colour_run):
    for factor in (2, 3):
        write_scaled(factor, folder=f"v{factor}")
        extra = "custom_imports = dict(imports=['scaled'])\nmodel['backbone']['mixer'] = 'Scaled'"
        Path(f"v{factor}/row.py").write_text(colour_run.source.read_text() + extra)
    brief = ["--data", colour_run.data, "--seeds", 1, "--epochs", 1, "--work-dir", "out"]
    assert run("compare", "v2/row.py", "v3/row.py", *brief) == 0
    assert [factor_of(kanmix.load_model(run)) for run in sorted(Path("out/runs").glob("v*"))] == [2, 3]


@pytest.mark.slow
def test_an_installed_package_offers_its_parts_and_a_run_names_it(colour_run, scratch):
    Path("source/rolled_mixers").mkdir(parents=True)
    Path("source/pyproject.toml").write_text(PACKAGE)
    Path("source/rolled_mixers/__init__.py").write_text(PLUGIN.format(helper=".sizes") + BASIS_AND_RULE)
    Path("source/rolled_mixers/sizes.py").write_text("STEP = 1")
    done = python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        "site",
        "./source",
    )
    assert done.returncode == 0, done.stderr
    script = f"""
import sys, kanmix, kanmix.cli
assert "Rolled" in kanmix.list_mixers() and "Squares" in kanmix.BASES
kanmix.swap_mixers(sys.modules["rolled_mixers"].Block(), "Rolled", 8)
sys.exit(kanmix.cli.main(["train", {str(colour_run.config)!r}, *"--mixer Rolled --epochs 1 --work-dir w".split()]))
"""
    done = python("-c", script, PYTHONPATH=scratch / "site")
    assert done.returncode == 0, done.stderr
    with pytest.raises(ValueError, match="No module named 'rolled_mixers'"):
        load_config("w")


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("absent.py", None, "There is no plug-in absent.py"),
        ("no_such_module", None, "No module named 'no_such_module'"),
        ("broken_plugin.py", "1 / 0", "ZeroDivisionError"),
        ("json.py", "", "already has another module called 'json'"),
    ],
)
def test_a_plugin_that_does_not_load(name, text, message, capsys):
    if text is not None:
        Path(name).write_text(text)
    assert run("list", "--plugin", name) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize("base", ["proxy_plus", "proxy_plus.py", "proxy/proxy_plus.py"])
def test_a_config_inherits_from_a_shipped_one(base):
    Path("mine.py").write_text(f"_base_ = ['kanmix::{base}']")
    assert load_config("mine.py").to_dict() == load_config("proxy_plus").to_dict()
