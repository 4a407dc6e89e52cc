"""Dividing a folder into folds."""

import random
import shutil
from collections import Counter

import numpy as np
import pytest
from dense_data import write_files
from sklearn.model_selection import StratifiedKFold

from kanmix import KanmixError
from kanmix.data.reader import describe
from kanmix.data.splits import own_split, take_split


def folds_of(description, total, seed=0):
    return [own_split(description, f"val@{n}/{total}", seed).samples for n in range(1, total + 1)]


def grouped(root, files):
    """Each is CLASS/GROUP_ID.png."""
    write_files(root, {**dict.fromkeys(files), "kanmix.yaml": 'images: "{class}/{group}_{id}.png"'})
    return root


@pytest.mark.parametrize("seed", range(5))
def test_classes_are_spread_as_evenly_as_by_scikit_learn(seed, tmp_path):
    draw = random.Random(seed)
    total = draw.randint(2, 5)
    labels = [name for name in "abc" for _ in range(draw.randint(total, 14))]
    write_files(tmp_path, [f"{label}/{index}.png" for index, label in enumerate(labels)])
    ours = [Counter(sample.label for sample in fold) for fold in folds_of(describe(tmp_path), total, seed)]
    theirs = [Counter(np.array(labels)[held]) for _, held in StratifiedKFold(total).split(labels, labels)]
    for key in (*(lambda fold, name=name: fold[name] for name in "abc"), Counter.total):
        assert sorted(map(key, ours)) == sorted(map(key, theirs))


@pytest.mark.parametrize("seed", range(5))
def test_every_image_is_scored_once_and_no_group_or_copy_is_divided(seed, tmp_path):
    draw = random.Random(seed)
    files = [f"{draw.choice('ab')}/p{draw.randrange(20)}_{index}.png" for index in range(50)]
    grouped(tmp_path, files)
    for index, file in enumerate(draw.sample(files, 4)):  # under another patient's name
        files.append(f"{file[0]}/p{draw.randrange(20)}_copy{index}.png")
        shutil.copyfile(tmp_path / file, tmp_path / files[-1])
    description = describe(tmp_path)
    assert sorted(sample.file for fold in folds_of(description, 3) for sample in fold) == sorted(files)
    for number in (1, 2, 3):
        train, val, fit, tune = (
            take_split(description, f"{name}@{number}/3").samples for name in ("train", "val", "fit", "tune")
        )
        assert len(train) + len(val) == len(files) and set(fit + tune) <= set(train)
        for key in (lambda sample: sample.group, lambda sample: (tmp_path / sample.file).read_bytes()):
            assert not {*map(key, train)} & {*map(key, val)} and not {*map(key, fit)} & {*map(key, tune)}


@pytest.mark.parametrize("stated", [["val"], ["test"], ["val", "test"]], ids=" and ".join)
def test_a_stated_split_stays_out_of_the_folds_and_is_what_a_fold_tests_on(stated, tmp_path):
    write_files(
        tmp_path, [f"{split}/{c}/{i}.png" for split in ["train", *stated] for c in "ab" for i in range(3)]
    )
    for name, folder in dict(train="train", val="train", test=stated[-1]).items():
        assert {file.split("/")[0] for file in take_split(describe(tmp_path), f"{name}@1/3").files} == {
            folder
        }


def test_the_folds_follow_the_seed_and_not_the_place(tmp_path):
    write_files(tmp_path / "here", [f"{c}/{i}.png" for c in "ab" for i in range(9)])
    here, there = (
        describe(root) for root in (tmp_path / "here", shutil.copytree(tmp_path / "here", tmp_path / "x"))
    )
    assert folds_of(here, 3) == folds_of(there, 3) != folds_of(here, 3, seed=1)


@pytest.mark.parametrize(
    "split, cause",
    [
        ("val@1/3", "each class in as many groups.*b is in 2. Use --folds 2 at most"),
        ("val@1/6", "6 folds need as many groups, and .* has 5"),
        ("val@3/2", "val@3/2"),
        ("val@1/1", "val@1/1"),
    ],
)
def test_too_many_folds(split, cause, tmp_path):
    grouped(
        tmp_path,
        [f"{group[0]}/{group}_{group}{i}.png" for group in ("a1", "a2", "a3", "b1", "b2") for i in range(4)],
    )
    with pytest.raises(KanmixError, match=cause):
        own_split(describe(tmp_path), split, 0)
