"""Class folders, their splits, and copies among their images."""

import os
import re
import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import pytest
from dense_data import write_files
from hypothesis import given
from hypothesis import strategies as st
from run_cases import write_image

from kanmix import KanmixError
from kanmix.data import folders
from kanmix.data.reader import describe
from kanmix.data.record import TrainedImages
from kanmix.data.splits import take_split
from kanmix.openmmlab.datasets import ImageFolder

CLASSES = ("blue", "green", "red")


def samples(root, split, **arguments):
    dataset = ImageFolder(str(root), split, serialize_data=False, **arguments)
    return [
        (Path(each["img_path"]).relative_to(root).as_posix(), each["gt_label"]) for each in dataset.data_list
    ]


def write_classes(root, *places, count=1, classes=CLASSES):
    """Each of `places` has {} for the class."""
    return write_files(
        root, [f"{p.format(c)}/{i}.png" for p in places for c in classes for i in range(count)]
    )


@pytest.mark.parametrize(
    "train, val",
    [
        ("train/{}", "val/{}"),
        ("Train/{}", "VALID/{}"),
        ("TRAIN/{}", "Validation/{}"),
        ("train/{}", "test/{}"),
        ("training_set/{}", "test_set/{}"),
        ("Training/{}", "Testing/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("archive/images/trainset/{}", "archive/images/valset/{}"),
        ("{}/train", "{}/val"),
    ],
)
def test_split_names_and_junk(train, val, tmp_path):
    write_classes(tmp_path, train, val)
    for folder in [".", train.format("red"), val.format("red")]:
        junk = [".DS_Store", "._0.png", "Thumbs.db", "__MACOSX/red/0.png", ".ipynb_checkpoints/0.png"]
        write_files(tmp_path / folder, dict.fromkeys(junk, "junk"))
    for split, place in [("train", train), ("val", val)]:
        assert samples(tmp_path, split) == [(f"{place.format(c)}/0.png", i) for i, c in enumerate(CLASSES)]
    assert describe(tmp_path).left_out() == []


def test_a_folder_beside_splits_of_the_same_classes_is_left_out(tmp_path):
    write_files(write_classes(tmp_path, "seg_train/seg_train/{}", "seg_test/seg_test/{}"), ["seg_pred/0.png"])
    assert describe(tmp_path).classes == list(CLASSES) and describe(tmp_path).left_out() == ["seg_pred/0.png"]


def test_a_test_split_beside_val_is_the_one_to_test_on(tmp_path):
    write_classes(tmp_path, "train/{}", "val/{}", "test/{}")
    tops = {split: samples(tmp_path, split)[0][0].split("/")[0] for split in ("val", "test", "all")}
    assert tops == dict(val="val", test="test", all="test")


@pytest.mark.parametrize("file", ["test/0.png", "test/unknown/0.png", "test/test/0.png"])
def test_an_unlabelled_test_split_is_left_out(file, tmp_path):
    write_files(write_classes(tmp_path, "train/{}", count=2), [file])
    assert len(samples(tmp_path, "test")) == 3 and describe(tmp_path).left_out() == [file]


def test_a_class_missing_from_validation_shifts_no_label(tmp_path):
    write_files(write_classes(tmp_path, "train/{}"), ["val/red/0.png"])
    assert samples(tmp_path, "val") == [("val/red/0.png", 2)]


def test_links_nesting_and_accents(tmp_path):
    root, apart = tmp_path / "data", unicodedata.normalize("NFD", "é")
    write_classes(tmp_path, "elsewhere/{}")
    write_files(root, ["train/é/deep/er/a b.JPeG", f"val/{apart}/猫.png"])
    (root / "train/linked").symlink_to(tmp_path / "elsewhere/red")
    (root / "train/é/file.png").symlink_to(tmp_path / "elsewhere/blue/0.png")
    (root / "train/é/loop").symlink_to(root / "train")
    assert samples(root, "train") == [
        ("train/linked/0.png", 0),
        ("train/é/deep/er/a b.JPeG", 1),
        ("train/é/file.png", 1),
    ]
    assert samples(root, "val") == [(f"val/{apart}/猫.png", 1)]


def test_class_folders_alone_get_a_seeded_stratified_split(tmp_path):
    root = write_classes(tmp_path / "a", "{}", count=10, classes=["bus", "train"])  # 'train' is a class here
    write_classes(root, "{}", count=2, classes=["test"])
    train, val, fit, tune = (samples(root, split) for split in ("train", "val", "fit", "tune"))
    assert Counter(label for _, label in val) == {0: 2, 1: 1, 2: 2}
    assert sorted(train + val) == sorted(samples(root, "all")) and len(train) == 17
    assert sorted(fit + tune) == sorted(train) and len(tune) == 4
    assert samples(shutil.copytree(root, tmp_path / "moved"), "val") == val
    assert samples(root, "val", split_seed=1) != val


@pytest.mark.parametrize(
    "classes",
    [
        ("bullet_train", "steam_train"),
        ("invalid", "valid"),
        ("with_mask", "without_mask"),
        ("mask", "no_mask"),
    ],
)
def test_a_class_may_sound_like_a_split_or_like_masks(classes, tmp_path):
    assert describe(write_classes(tmp_path, "{}", classes=classes)).classes == list(classes)


@pytest.mark.parametrize(
    "files, readings",
    [
        (
            ["learn/a/0.png", "learn/b/0.png", "holdout/a/0.png", "holdout/b/0.png"],
            {"folders": ["holdout", "learn"], "subfolders": ["a", "b"]},
        ),
        (
            [
                "bus/0.png",
                "train/steam/0.png",
                "train/steam/1.png",
                "train/diesel/0.png",
                "train/diesel/1.png",
            ],
            {"folders": ["diesel", "steam"], "top-folders": ["bus", "train"]},
        ),
    ],
)
def test_two_readings_are_both_named_and_either_can_be_chosen(files, readings, tmp_path):
    with pytest.raises(KanmixError, match="several ways") as error:
        describe(write_files(tmp_path, files))
    for name, classes in readings.items():
        assert f"--data-format {name}: " in str(error.value) and f"({', '.join(classes)})" in str(error.value)
        assert describe(tmp_path, data_format=name).classes == classes
        assert describe(tmp_path, "classes", None, classes, settled=name).classes == classes


def test_lists_of_names_divide_class_folders(tmp_path):
    lists = {"meta/train.txt": "red/0\nblue/0\nblue/1", "meta/test.txt": "red/1"}
    write_files(write_classes(tmp_path, "images/{}", count=2, classes=["blue", "red"]), lists)
    assert samples(tmp_path, "test") == [("images/red/1.png", 1)] and len(samples(tmp_path, "train")) == 3


def test_every_file_is_used_or_named_and_kanmixs_own_are_no_class(tmp_path):
    outputs = ["work_dirs/a/curves.png", "runs/b/curves.png", "predictions/0.png"]
    others = {
        "runs/b/.lock": "",
        "red/notes.txt": "n",
        "cover.png": None,
        "out/test.csv": "image,class,score\nred/0.png,blue,0.9",
    }
    description = describe(write_files(write_files(write_classes(tmp_path, "{}", count=2), outputs), others))
    assert description.classes == list(CLASSES)
    left_out = ["cover.png", "out/test.csv", "predictions/", "red/notes.txt", "runs/b/", "work_dirs/"]
    assert sorted(description.left_out()) == left_out
    summary = description.summary({"train": take_split(description, "train")}, CLASSES)
    assert f"Left out: {'; '.join(left_out)}" in summary and "train: 3 images" in summary


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda root: write_files(root, ["val/pink/0.png"]), "the training data lacks: pink"),
        (lambda root: (root / "train/pink").mkdir(), "hold no images.*train/pink"),
        (lambda root: write_files(root, {"train/pink/0.HEIC": "?"}), "hold no images.*train/pink"),
        (lambda root: (root / "train/pink").symlink_to("unmounted"), "lead nowhere.*train/pink"),
        (lambda root: (root / "val/red/bad.png").write_text("?"), "val/red/bad.png is not an image"),
        (lambda root: shutil.rmtree(root / "train"), "has val, but no train folder"),
        (lambda root: [shutil.rmtree(root / "train" / name) for name in ("red", "blue")], "two or more"),
        (
            lambda root: (shutil.rmtree(root / "val"), write_files(root, ["val/0.png"])),
            "val has no class folders",
        ),
        (
            lambda root: shutil.copytree(root / "train", root / "val", dirs_exist_ok=True),
            "6 of its 6 images are",
        ),
        (lambda root: shutil.rmtree(root), "There is no data folder"),
    ],
)
def test_faults_are_named(spoil, message, tmp_path):
    spoil(write_classes(tmp_path, "train/{}", "val/{}", count=2))
    with pytest.raises(KanmixError, match=message):
        samples(tmp_path, "train"), samples(tmp_path, "val")


def test_copies_are_refused_only_where_they_are_most_of_a_split(tmp_path):
    for index in range(10):
        write_image(tmp_path / f"train/{index % 2}/{index}.png", (9, 9, 9), seed=index)
        write_image(
            tmp_path / f"val/{index % 2}/{index}.png", (9, 9, 9), seed=index if index < 5 else 99 + index
        )
    assert len(samples(tmp_path, "val")) == 5
    shutil.copy(tmp_path / "train/1/5.png", tmp_path / "val/1/5.png")
    with pytest.raises(KanmixError, match="6 of its 10"):
        samples(tmp_path, "val")


def test_the_odd_copy_is_named_and_never_scored(tmp_path):
    write_classes(tmp_path, "train/{}", "val/{}", count=2)
    shutil.copy(tmp_path / "train/red/0.png", tmp_path / "val/red/copy.png")
    shutil.copy(tmp_path / "train/red/1.png", tmp_path / "train/blue/twin.png")
    train, val = (take_split(describe(tmp_path), split) for split in ("train", "val"))
    assert len(train.samples) == 7 and "two labels" in train.notes[0] and "blue/twin.png" in train.notes[0]
    assert len(val.samples) == 6 and "not scored: val/red/copy.png" in val.notes[0]


def test_a_held_out_image_has_no_copy_in_training(tmp_path):
    write_classes(tmp_path, "{}", count=10)
    for file in list(tmp_path.glob("*/[0-4].png")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    train, val = ({(tmp_path / f).read_bytes() for f, _ in samples(tmp_path, s)} for s in ("train", "val"))
    assert val and not train & val


def test_a_class_that_is_a_copy_of_another_is_refused(tmp_path):
    shutil.copytree(write_classes(tmp_path, "{}", count=9, classes="ab") / "a", tmp_path / "c")
    with pytest.raises(KanmixError, match=r"have two labels.*multi-label"):
        samples(tmp_path, "all")


def test_each_file_is_read_once_until_one_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_CLOCK_TICK_NS", -1)
    first = describe(write_classes(tmp_path, "{}", count=2))
    assert describe(tmp_path) is first
    os.utime(tmp_path / "red/0.png", (0, 0))
    assert describe(tmp_path) is not first


@given(st.sets(st.integers(0, 2**64 - 1)))
def test_trained_images_survive_packing(digests):
    unpacked = TrainedImages.unpack(TrainedImages(digests).pack())
    assert all(digest in unpacked for digest in digests) and unpacked.kept == TrainedImages(digests).kept


@pytest.mark.parametrize(
    "places, others, train, val",
    [
        (["train/{}", "Testing/{}"], {}, "train", "train"),
        (["train/{}", "valid/{}", "test/{}"], {"valid.txt": "red/0.png blue"}, "train", "valid"),
        (["{}/train", "{}/val"], {}, "blue/(train|val)", "blue/(train|val)"),
        (
            ["{}"],
            {"train.csv": "red/0.png,red\nblue/0.png,blue", "splits/val.txt": "red/1.png"},
            "blue",
            "blue",
        ),
        (
            ["{}"],
            {"train.txt": "red/0.png red\nblue/1.png blue", "val.txt": "blue/2.png blue"},
            "blue/1",
            "blue/2",
        ),
    ],
)
def test_the_format_0_2_0_keeps_the_splits_of_that_release(places, others, train, val, tmp_path):
    write_files(write_classes(tmp_path, *places, count=5), others)
    found = {
        split: samples(tmp_path, split, classes=CLASSES, data_format="0.2.0") for split in ("train", "val")
    }
    assert re.match(train, found["train"][0][0]) and re.match(val, found["val"][0][0])
    if train == val:  # a fifth is held out
        assert len(found["train"]) == 4 * len(found["val"]) and {
            f.split("/")[0] for f, _ in found["val"]
        } <= {"train", *CLASSES}


@pytest.mark.parametrize(
    "files, task, train",
    [
        ([f"{index}.png" for index in range(5)], "images", 4),
        (["train/0.png", "train/1.png", "val/0.png"], "images", 2),
        ([f"{kind}/{index}.png" for kind in ("images", "masks") for index in range(5)], "images", 4),
        ([f"{name}/{index}.png" for name in "ab" for index in range(5)], "classes", 8),
        ([f"only/{index}.png" for index in range(5)], "classes", 4),
    ],
)
def test_a_job_that_needs_no_labels_takes_any_folder_of_images(files, task, train, tmp_path):
    description = describe(write_files(tmp_path, files), "images")
    assert description.task == task and not any("masks" in sample.file for sample in description.samples)
    dataset = ImageFolder(str(tmp_path), data_format=description.format, needs_labels=False)
    assert len(dataset) == train and "gt_label" not in dataset.get_data_info(0)
