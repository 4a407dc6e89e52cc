"""What releases 0.2.0 and 0.3.0 saved. Never regenerate these files: they stand for what users have on their disks."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from reference_cases import DATA
from run_cases import run, saved_weights

import kanmix
from kanmix.checkpoints import upgrade

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.slow]
PAPER = dict(type="MultiPatchRBFKAN", patch=dict(patch_size=4))


def images(side):
    return torch.arange(2 * 3 * side * side).float().sin().view(2, 3, side, side)


def copied(saved, data="classifier"):
    """The run in `run`, and its data, which has moved, in `data`. Returns what its release computed."""
    shutil.copytree(DATA / saved, "run")
    shutil.copytree(DATA / "runs_0_2_0" / data / "data", "data")
    return json.loads(Path("run/expected.json").read_text())


@pytest.mark.parametrize("kind", ["classifier", "detector", "segmenter"])
def test_a_run_of_0_3_0_tests_and_resumes_as_it_did(kind, capsys):
    expected = copied(f"runs_0_3_0/{kind}", kind)
    assert run("test", "run", "--data", "data", "--out", "metrics.json", "--out-item", "metrics") == 0
    assert "the run had as 'val'" in capsys.readouterr().out
    metrics = json.loads(Path("metrics.json").read_text())
    assert {name: metrics[name] for name in expected["metrics"]} == pytest.approx(
        expected["metrics"], abs=0.05
    )
    if kind == "classifier":  # its mixer is a plug-in with a helper
        torch.testing.assert_close(kanmix.load_model("run")(images(32)), torch.tensor(expected["logits"]))
    assert run("train", "run", "--resume", "--data", "data") == 0
    stem = saved_weights("run/epoch_2.pth")["backbone.stem.weight"].flatten()[:8]
    torch.testing.assert_close(stem, torch.tensor(expected["stem_after_resuming"]), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("saved", "side", "names"),
    [("swap_format_1", 16, ["a", "b", "c"]), ("runs_0_3_0/swap", 32, ["zebra", "Ant", "été"])],
)
def test_a_swapped_model_is_a_run(saved, side, names):
    expected, files = torch.tensor(copied(saved)["logits"]), sorted(Path("run").iterdir())
    for path in ("run", "run/model.safetensors"):
        torch.testing.assert_close(kanmix.load_swapped(path)(images(side)), expected)
    assert kanmix.load_swapped("run").pretrained_cfg["label_names"] == names
    torch.testing.assert_close(kanmix.load_model("run")(images(side)), expected)
    for command in ("predict run data", "export run --out m.pt2", "train --data data --init run --epochs 1"):
        assert run(*command.split()) == 0
    assert sorted(Path("run").iterdir()) == files


@pytest.mark.parametrize("has_config", [True, False])
def test_a_swap_of_0_3_0_is_not_scored_on_its_training_images(has_config, capsys):
    expected = copied("runs_0_3_0/swap")
    if not has_config:
        Path("run/config.py").unlink()
    assert run("test", "run", "--data", "data") == 0
    assert f"Scoring: {expected['held_out']} images" in capsys.readouterr().out


def test_a_run_of_0_2_0_with_frozen_new_mixers_goes_on_as_it_began():
    expected = copied("frozen_swap_0_2_0")
    for _ in range(2):  # then from a checkpoint of today's
        assert run("train", "run", "--resume") == 0
        first, last = saved_weights("run/epoch_1.pth"), saved_weights("run/epoch_3.pth")
        assert sorted(key for key in first if not torch.equal(first[key], last[key])) == expected["moved"]
        torch.testing.assert_close(last["head.fc.weight"], torch.tensor(expected["head"]), atol=1e-4, rtol=0)
        Path("run/epoch_3.pth").unlink()


@pytest.mark.parametrize("scope, period", [("mmseg", 1), ("mmpretrain", 4)])
@pytest.mark.parametrize("mixer", [None, [["Pooling", PAPER], PAPER, dict(type="Chain", parts=[PAPER])]])
def test_a_model_that_trained_on_many_sizes_keeps_its_way_to_resample(scope, period, mixer):
    backbone = dict(type="ViK", arch="tiny", img_size=32, mixer=mixer)
    upgrade.settings(dict(launcher="none", default_scope=scope, model=dict(backbone=backbone)), "")
    del backbone["type"]
    parts = [part for part in kanmix.ViK(**backbone).modules() if hasattr(part, "period")]
    assert parts and {part.period for part in parts} == {period}
