"""Cross-validation with `train` and `compare`."""

import json
import statistics
from pathlib import Path

import numpy as np
import pytest
from dense_data import write_coco, write_masks
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from run_cases import run, same_weights, write_classes, write_config
from scipy import stats

import kanmix
from kanmix.runs.compare.costs import Cost
from kanmix.runs.compare.table import Row, Table
from kanmix.runs.compare.trial import Trial


@HOOKS.register_module(force=True)
class StopInFold(Hook):
    name = None

    def before_train_epoch(self, runner):
        if Path(runner.work_dir).name == self.name and runner.epoch == 1:
            raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def folder(scratch):
    write_classes(scratch / "data", 6)
    write_config(
        scratch / "c.py", "model['backbone']['mixer'] = 'Pooling'\ncustom_hooks = [dict(type='StopInFold')]"
    )


def read(path):
    return json.loads(Path(path).read_text())


def files_of(run_folder):
    splits = read(Path(run_folder, "kanmix_data.json"))[0]["splits"]
    return set(splits["train"]["files"]), set(splits["val"]["files"])


def test_each_fold_is_a_run_scored_on_its_own_images_at_the_end(capsys):
    root = kanmix.train("c.py", data="data", folds=3, epochs=2, metric="f1")
    summary, printed = read(root / "folds.json"), capsys.readouterr().out
    assert f"{np.mean(summary['scores']):.2f} ± {np.std(summary['scores'], ddof=1):.2f}" in printed
    assert summary["metric"] == "macro F1" and not list(root.glob("*/best*"))
    splits = [files_of(root / f"fold{number}") for number in (1, 2, 3)]
    assert all(len(train) == 12 and not train & val for train, val in splits)
    assert len(set.union(*(val for _, val in splits))) == 18
    for data in ([], ["--data", "data"]):
        assert run("test", root / "fold2", "--out", "m.json", "--out-item", "metrics", *data) == 0
        assert read("m.json")["single-label/f1-score"] == summary["scores"][1]
        assert "Scoring: 6 images" in capsys.readouterr().out
        Path("m.json").unlink()
    assert run("test", root) == 1 and "fold1" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "write, library, metric", [(write_coco, "mmdet", "AP50"), (write_masks, "mmseg", "mIoU")]
)
def test_boxes_and_masks(write, library, metric):
    pytest.importorskip(library)
    root = kanmix.train(data=write(Path("dense")), folds=2, epochs=1, mixer="Pooling")
    (train, val), other = (files_of(root / name) for name in ("fold1", "fold2"))
    assert (val, train) == other and not train & val and all("train" in file for file in train | val)
    assert read(root / "folds.json")["metric"] == metric
    assert len(list(root.glob("fold?/*/vis_data/scalars.json"))) == 2


def test_interrupted_folds_go_on_with_the_options_that_they_began_with(monkeypatch, capsys):
    command = ["train", "c.py", "--data", "data", "--folds", 2, "--epochs", 2, "--mirror"]
    assert run(*command, "--work-dir", "whole") == 0
    with monkeypatch.context() as patch:
        patch.setattr(StopInFold, "name", "fold1")
        assert run(*command, "--work-dir", "cut") == 130
    assert "kanmix train cut --resume" in capsys.readouterr().err
    assert run(*command, "--work-dir", "cut") == 1 and "--resume" in capsys.readouterr().err
    assert (
        run("train", "cut", "--resume", "--folds", 3) == 1 and "--folds 2, not 3" in capsys.readouterr().err
    )
    Path("data").rename("moved")
    assert run("train", "cut/fold1", "--resume", "--data", "moved") == 0
    assert run("train", "cut", "--resume", "--data", "moved") == 0
    assert all(same_weights(f"whole/fold{n}/epoch_2.pth", f"cut/fold{n}/epoch_2.pth") for n in (1, 2))


@pytest.mark.parametrize("command", ["train", "compare"])
@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--data data --folds 7", "Use --folds 6 at most"),
        ("--data data --folds 1", "--folds must be"),
        ("--folds 2", "Name one with --data"),
        ("--data nowhere --folds 2", "no data folder"),
        (
            "--data data --folds 2 --cfg-options default_hooks.checkpoint.save_best=auto",
            "would choose on the images",
        ),
        (
            "--data data --folds 2 --cfg-options custom_hooks.0.type=EarlyStoppingHook",
            "would choose on the images",
        ),
    ],
)
def test_mistakes_are_named_before_anything_is_written(command, flags, cause, capsys):
    assert run(command, "c.py", *flags.split()) == 1
    assert cause in capsys.readouterr().err and not Path("work_dirs").exists()


def test_weights_that_learned_the_scored_images_are_refused(colour_run, capsys):
    command = ["train", colour_run.source, "--init", colour_run.work, "--folds", 2, "--epochs", 1, "--data"]
    assert run(*command, colour_run.data) == 1 and "trained on 24 of the images" in capsys.readouterr().err
    assert run(*command, "data") == 0


def test_a_comparison_pairs_its_rows_and_tunes_inside_each_fold():
    flags = (
        "--mixers Pooling Identity --data data --folds 2 --epochs 1 --lr 1e-9 2e-2 --jobs 1 --work-dir out"
    )
    assert run("compare", "c.py", *flags.split()) == 0
    first, second = read("out/cross_validation.json")
    assert [trial["fold"] for trial in first["trials"]] == [1, 2]
    for ours, theirs in zip(first["trials"], second["trials"], strict=True):
        train, val = files_of(ours["folder"])
        assert (train, val) == files_of(theirs["folder"]) and not train & val
        tried = [trial for trial in first["tuning"] if trial["fold"] == ours["fold"]]
        assert [set.union(*files_of(trial["folder"])) for trial in tried] == [train, train]
        assert ours["lr"] == max(tried, key=lambda trial: trial["score"])["lr"]
    assert "Identity, fold 2" in Path("out/cross_validation.md").read_text(encoding="utf-8")


def test_the_interval_is_the_paired_one_widened_for_shared_training_images():
    scores = np.random.default_rng(0).normal(70, 3, (2, 5, 2))  # rows, folds, seeds
    rows = [
        Row(
            name,
            [Trial(seed, 0.01, each[fold, seed], 1, "CPU", "", fold + 1) for fold, seed in np.ndindex(5, 2)],
            [],
            Cost(1, 1, (), 1, 1),
        )
        for name, each in zip("ab", scores, strict=True)
    ]
    values, (first, second) = Table(rows, "Dice", False).values()[1], scores.mean(2)
    low, high = stats.ttest_rel(second, first).confidence_interval()
    assert values["high"] - values["low"] == pytest.approx((high - low) * (1 + 5 / 4) ** 0.5)
    assert values["high"] + values["low"] == pytest.approx(high + low)
    assert values["std"] == pytest.approx(statistics.stdev(second))
