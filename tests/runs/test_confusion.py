"""The confusion matrix of `kanmix test`, against scikit-learn."""

import csv
import os
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from new_process import two_ranks
from PIL import Image
from run_cases import COLOURS, run, write_classes
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support

from kanmix.runs.test.confusion import Confusion
from kanmix.runs.test.confusion_picture import draw_confusion

NAMES = ["$a_$", "=1+1", "007", "猫", "x" * 300]


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def matrix(path):
    return [list(map(int, row[1:])) for row in rows(path)[1:]]


def printed_matrix(text):
    return matrix(re.search(r"matrix: +(.*)", text)[1])


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=20))
def test_the_tables_hold_scikit_learns_figures(tmp_path, pairs):
    confusion, (true, predicted) = Confusion(pairs, NAMES), zip(*pairs, strict=True)
    confusion.write_matrix(tmp_path / "matrix.csv")
    confusion.write_classes(tmp_path / "classes.csv")
    expected = confusion_matrix(true, predicted, labels=range(5))
    assert matrix(tmp_path / "matrix.csv") == expected.tolist()
    names, images, _, _, precision, recall, _ = zip(*rows(tmp_path / "classes.csv")[1:], strict=True)
    assert names == (NAMES[0], "'=1+1", "'007", *NAMES[3:]) == tuple(rows(tmp_path / "matrix.csv")[0][1:])
    theirs = precision_recall_fscore_support(true, predicted, labels=range(5), zero_division=np.nan)
    ours = [[float(cell or "nan") for cell in column] for column in (precision, recall, images)]
    np.testing.assert_allclose(ours, [theirs[0], theirs[1], theirs[3]])
    np.fill_diagonal(expected, 0)
    assert [expected[pair] for pair in confusion.mistakes] == sorted(expected[expected > 0], reverse=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("count", [2, 5, 1000])
def test_the_picture_is_of_a_bounded_size_with_any_names(count, tmp_path):
    pairs = [(0, 1), (1, 1), *((label, label // 2) for label in range(3, count))]
    names = [*NAMES, *map(str, range(count))][:count]
    draw_confusion(Confusion(pairs, names), "$\\title$", tmp_path / "a.png")
    assert 400 < max(Image.open(tmp_path / "a.png").size) < 2500


@pytest.fixture
def mislabelled(scratch):
    """Seven images, none of them filed under green. The three under blue are red."""
    write_classes(scratch / "data/val", 3, dict(blue=COLOURS["red"]))
    return write_classes(scratch / "data/val", 4, dict(red=COLOURS["red"])).parent


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--tta"]])
def test_the_command_counts_its_predictions_and_names_the_worst_pair(flags, colour_run, mislabelled, capsys):
    assert (
        run("test", colour_run.work, "--data", mislabelled, "--work-dir", "t", "--out", "all.pkl", *flags)
        == 0
    )
    printed, samples = capsys.readouterr().out, pickle.loads(Path("all.pkl").read_bytes())
    assert [int(sample["pred_score"].argmax()) for sample in samples] == [2] * 7
    assert printed_matrix(printed) == [[0, 0, 3], [0, 0, 0], [0, 0, 4]]
    assert "blue taken for red: 3 of 3" in printed and "top-1 (%): 57.14" in printed
    assert {file.name for file in Path("t").glob("*/c*")} == {"confusion.csv", "confusion.png", "classes.csv"}


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="torchrun")
def test_two_processes_count_each_image_once(colour_run, mislabelled):
    options = "--data", mislabelled, "--work-dir", "t", "--launcher", "pytorch"
    printed = two_ranks("-m", "kanmix", "test", colour_run.work, *options)
    assert printed.count("Testing finished") == 1
    assert printed_matrix(printed) == [[0, 0, 3], [0, 0, 0], [0, 0, 4]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "checkpoint, said",
    [([], "run's best"), (["run/epoch_3.pth"], "run's last"), (["run/epoch_2.pth"], "neither")],
)
def test_the_figure_says_which_checkpoint_it_is_of(checkpoint, said, colour_run, scratch, capsys):
    shutil.copytree(colour_run.work, "run", ignore=shutil.ignore_patterns("best_*"))
    shutil.copy("run/epoch_1.pth", "run/best_accuracy_top1_epoch_1.pth")
    assert run("test", "run", *checkpoint) == 0
    assert re.search(rf"top-1 \(%\): [\d.]+, with .*{said}", capsys.readouterr().out)
