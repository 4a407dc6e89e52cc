"""--metric, against scikit-learn."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from dense_data import scenes, write_masks
from PIL import Image
from run_cases import COLOURS, run, write_classes
from sklearn.metrics import balanced_accuracy_score, f1_score

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.slow]


def last_figure(capsys, name):
    return float(re.findall(rf"{name} \(%\): ([\d.]+)", capsys.readouterr().out)[-1])


def test_one_class_against_a_background_is_scored_by_its_dice(scratch, capsys):
    pytest.importorskip("mmseg")
    write_masks(scratch / "data", (0, 1, 0))
    small = ["--cfg-options", "model.backbone.arch.depths=[1,1,1]", "train_cfg.val_interval=1"]
    command = ["train", "--data", "data", "--epochs", 2, "--work-dir", "w", *small]
    assert run(*command) == 0
    reported = last_figure(capsys, "validation Dice")
    assert list(Path("w").glob("best_Dice_*.pth"))
    assert run("predict", "w", "w/epoch_2.pth", "data/img_dir/val") == 0
    found = [np.asarray(Image.open(file)).ravel() for file in sorted(Path("predictions").glob("*.mask.png"))]
    true = [mask.ravel() == 1 for _, mask, _ in scenes(seed=1)]
    assert (
        0 < reported == pytest.approx(100 * f1_score(np.concatenate(true), np.concatenate(found)), abs=0.01)
    )
    assert run(*command, "--resume", "--metric", "miou") == 1 and "headline_metric" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("metric", "name", "reference"),
    [
        ("balanced", "balanced accuracy", balanced_accuracy_score),
        ("f1", "macro F1", lambda *labels: f1_score(*labels, average="macro")),
    ],
)
def test_a_classifiers_metric_stands_in_training_testing_and_comparing(
    metric, name, reference, colour_run, scratch, capsys
):
    write_classes(scratch / "data/train", 4)
    write_classes(scratch / "data/val", 1)
    write_classes(scratch / "data/val", 3, dict(blue=COLOURS["red"]))  # so that the figures differ
    brief = ["--data", "data", "--metric", metric, "--epochs", 2]
    assert run("compare", colour_run.source, *brief, "--seeds", 1, "--work-dir", "out") == 0
    (row,) = json.loads(Path("out/comparison.json").read_text())
    assert run("test", row["trials"][0]["folder"], "--out", "all.pkl") == 0
    samples = pickle.loads(Path("all.pkl").read_bytes())
    expected = 100 * reference(
        *([int(sample[key]) for sample in samples] for key in ("gt_label", "pred_label"))
    )
    assert (row["metric"], row["mean"]) == (name, pytest.approx(expected))
    assert last_figure(capsys, name) == pytest.approx(expected, abs=0.01)


def test_another_tasks_metric_is_refused(colour_run, capsys):
    assert run("train", colour_run.config, "--metric", "dice", "--work-dir", "w") == 1
    assert "Allowed: balanced, f1, top1" in capsys.readouterr().err
