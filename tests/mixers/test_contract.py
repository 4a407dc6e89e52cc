"""check_mixer: our mixers pass it, and one broken on purpose fails just that line."""

import os
import random
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from reference_cases import relative_error
from torch import nn

import kanmix
from kanmix.catalogue import describe
from kanmix.check import contract
from kanmix.cli import main
from kanmix.exporting import program_file

pytestmark = pytest.mark.slow

HYBRID = dict(
    type="Projected",
    mixer=dict(
        type="Split",
        parts=[
            dict(type="Chain", parts=["Attention", "DepthwiseConv", "Norm"]),
            dict(type="Gate", value=dict(type="Sum", parts=["Pooling", "GlobalMean"]), gate="Activation"),
        ],
    ),
)
VARIANTS = [dict(type="WindowAttention", block_index=1), dict(type="Attention", position_bias=True), HYBRID]


@pytest.fixture
def exported(monkeypatch):
    """The model that a check exports, and the function of its file. Tracing and reading them again takes seconds."""
    kept, export_model, read = SimpleNamespace(), contract.export_model, program_file.read

    def export_and_keep(model, *arguments, **options):
        kept.model = model
        return export_model(model, *arguments, **options)

    def read_and_keep(*arguments):
        kept.file, metadata = read(*arguments)
        return kept.file, metadata

    monkeypatch.setattr(contract, "export_model", export_and_keep)
    monkeypatch.setattr(program_file, "read", read_and_keep)
    return kept


@pytest.mark.parametrize("cfg", [*kanmix.mixers.__all__, *VARIANTS], ids=lambda cfg: str(cfg)[:40])
def test_our_mixers_keep_the_contract(cfg, exported):
    report = kanmix.check_mixer(cfg, dim=16)
    assert all(line.ok for line in report.lines.values()), report
    assert "any batch, height and width" in report.lines["export"].detail
    assert None not in (report.parameters, report.operations, report.reach)
    for size in ((1, 1), (1, 4), (3, 3), (7, 7), (30, 17)):
        x = torch.randn(2, 3, *size)
        assert relative_error(exported.file(x)[0], exported.model(x)) < 1e-5


class Sound(nn.Module):
    def __init__(self, dim, grid_size):
        super().__init__()
        self.conv = nn.Conv2d(dim, dim, (3, 5), padding=(1, 2))

    def forward(self, x):
        return self.conv(x)


class OneSize(Sound):
    def __init__(self, dim, grid_size):
        super().__init__(dim, grid_size)
        self.position = nn.Parameter(torch.zeros(grid_size))

    def forward(self, x):
        return self.conv(x) + self.position


class Square(Sound):
    def forward(self, x):
        return self.conv(x).transpose(2, 3)


class MakesParameter(Sound):
    def forward(self, x):
        if not hasattr(self, "late"):
            self.late = nn.Parameter(torch.ones(1))
        return self.conv(x) * self.late


class Lazy(Sound):
    def __init__(self, dim, grid_size):
        super().__init__(dim, grid_size)
        self.conv = nn.LazyConv2d(dim, 1)


class ChangesParameter(Sound):
    def forward(self, x):
        self.conv.weight.data.mul_(0.9)
        return self.conv(x)


class Unused(Sound):
    def __init__(self, dim, grid_size):
        super().__init__(dim, grid_size)
        self.spare = nn.Linear(1, 1)


class Detaches(Sound):
    def forward(self, x):
        return self.conv(x.detach())


class Overwrites(Sound):
    def forward(self, x):
        return self.conv(x.relu_())


class MixesImages(Sound):
    def __init__(self, dim, grid_size):
        super().__init__(dim, grid_size)
        nn.init.zeros_(self.conv.weight)

    def forward(self, x):
        return self.conv(x - x.mean(0))


class Views(Sound):
    any_layout = True

    def forward(self, x):
        return self.conv(x.view(-1).view(x.shape))


class NeedsFloat(Sound):
    def forward(self, x):
        return self.conv(x).lerp(x, 0.5)


class BreaksTheGraph(Sound):
    def forward(self, x):
        print(end="")
        return self.conv(x)


class OneBatchSize(Sound):
    def forward(self, x):
        return torch.cat([self.conv(x[index : index + 1]) for index in range(len(x))])


class Crashes(Sound):
    def forward(self, x):
        return x @ torch.ones(1, 1)


class CannotStart(Sound):
    def __init__(self, dim, grid_size):
        raise ZeroDivisionError("no width")


@pytest.mark.parametrize(
    "mixer, line, detail",
    [
        (OneSize, "shapes", r"on one image at 1×1: it turns (1, 4, 1, 1) into (1, 4, 6, 6)"),
        (Square, "shapes", "at 1×6"),
        (MakesParameter, "parameters", "forward makes late"),
        (Lazy, "parameters", "forward makes conv.bias, conv.weight"),
        (ChangesParameter, "parameters", "forward changes conv.weight"),
        (Unused, "gradients", "no gradient reaches spare.bias, spare.weight"),
        (Detaches, "gradients", "no gradient reaches the input"),
        (Overwrites, "input", "writes to its input"),
        (MixesImages, "batch", "depends on the other images"),
        (Views, "channels last", "RuntimeError: view size is not compatible"),
        (NeedsFloat, "autocast", "(test_contract.py, line "),
        (BreaksTheGraph, "compile", "Unsupported"),
        (OneBatchSize, "export", "Error"),
        (Crashes, "runs", "RuntimeError: mat1 and mat2 shapes"),
        (CannotStart, "runs", "ZeroDivisionError: no width (test_contract.py, line "),
    ],
)
def test_a_broken_mixer_fails_just_its_line(mixer, line, detail):
    report = kanmix.check_mixer(dict(type=mixer), 4, 6)
    assert not report.ok and report.failed == [line], report
    assert detail in report.lines[line].detail and f"FAILED  {line}" in str(report)


def test_it_reports_cost_and_reach_and_leaves_no_trace():
    class Draws(Sound):
        def __init__(self, dim, grid_size):
            super().__init__(dim, grid_size)
            random.random(), np.random.rand()

    def state():
        return (
            torch.get_rng_state().tolist(),
            random.getstate(),
            np.random.get_state()[1:3][1],
            kanmix.list_mixers(),
        )

    before = state()
    with torch.inference_mode():
        report = kanmix.check_mixer(dict(type=Draws), 4, 6)
    assert state() == before
    assert report.ok and report.lines["channels last"].ok is None
    assert str(report).endswith(f"Parameters: 244\nMultiply-adds: {240 * 36:,}\nReach: 3×5")


def test_reach_is_measured_from_the_position_itself():
    assert kanmix.check_mixer(dict(type="SpatialShift", step=2), dim=1).reach == (1, 3)


def test_the_command_needs_no_compiler():
    env = {**os.environ, "PATH": "", "CXX": "missing", "CC": "missing"}
    command = [
        sys.executable,
        "-m",
        "kanmix",
        "check",
        "dict(type=Sum, parts=[Pooling, GlobalMean])",
        "--dim",
        "4",
    ]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and "ok      compile" in done.stdout and "Reach: global" in done.stdout, done


def test_the_commands_on_a_users_mixers(monkeypatch, capsys):
    class Described(Sound):
        """It sums neighbours."""

        family, paper = "mine", "Me, 2031"

    for mixer in (Unused, CannotStart, Described):
        monkeypatch.setitem(kanmix.MIXERS.module_dict, mixer.__name__, mixer)
    assert main(["check", "Unused", "--dim", "2", "--grid-size", "4", "5"]) == 1
    assert main(["check", "Unsued"]) == 1
    out, err = capsys.readouterr()
    assert "FAILED  gradients" in out and "contract: gradients" in err and "Did you mean 'Unused'" in err
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in describe("mixers").splitlines()}
    assert rows.keys() > set(kanmix.list_mixers())
    assert rows["Described"] == f"mine Me, 2031 61,504 {15 * 64 * 64 * 196:,} It sums neighbours."
    assert rows["CannotStart"] == "- - - -"
    assert rows["Pooling"].startswith("fixed PoolFormer, arXiv 2111.11418 0 0+ ")
