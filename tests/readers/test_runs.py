"""What a run keeps of its data, and runs that release 0.2.0 saved, which kept nothing."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from dense_data import build_dataset, write_files
from mmengine.registry import RUNNERS
from run_cases import point_at, run, write_config

from kanmix.data.record import TrainedImages
from kanmix.openmmlab.config import load_config
from kanmix.runs.compare.fingerprint import data_fingerprint

pytestmark = pytest.mark.slow

#: Each has its data, a run stopped after the first of two epochs with its paths made relative, and what 0.2.0 read.
SAVED = Path(__file__).parents[1] / "data/runs_0_2_0"


def write_pool(root, count=10, start=0):
    return write_files(
        root, [f"{name}/{index}.png" for name in "ab" for index in range(start, start + count)]
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Run from inside its data, on class folders alone."""
    root = write_pool(tmp_path_factory.mktemp("pool") / "photos")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        assert run("train", write_config(root.parent / "small.py"), "--data", ".", "--work-dir", "run") == 0
    return root


@pytest.fixture
def moved(finished, scratch):
    """A copy of the data under another name, and of the run as it was after two of its three epochs."""
    shutil.copytree(finished / "run", "run", ignore=shutil.ignore_patterns("*_3.pth", "last_checkpoint"))
    return Path(shutil.copytree(finished, scratch / "elsewhere", copy_function=shutil.copyfile))


def described(folder):
    return json.loads(Path(folder, "kanmix_data.json").read_text())[0]


def scored(*arguments):
    assert run("test", *arguments, "--out", "scored.pkl", "--overwrite") == 0
    return {
        "/".join(Path(each["img_path"]).parts[-2:]) for each in pickle.loads(Path("scored.pkl").read_bytes())
    }


def test_the_run_saves_its_description_and_prints_it_once(finished):
    description = described(finished / "run")
    train, val = (description["splits"][split]["files"] for split in ("train", "val"))
    assert (len(train), len(val), description["classes"]) == (16, 4, ["a", "b"])
    assert all(file.startswith(label) for file, label in {**train, **val}.items())
    assert description["left_out"] == []
    assert next(finished.glob("run/*/*.log")).read_text().count("Data in ") == 1


def test_held_out_images_stay_held_out_in_a_moved_renamed_and_grown_folder(moved, capsys):
    held_out = set(described("run")["splits"]["val"]["files"])
    assert scored("run", "--data", moved) == held_out
    assert "the run had as 'val'" in capsys.readouterr().out
    trained = next(iter(described("run")["splits"]["train"]["files"]))
    (moved / trained).rename(moved / "a/renamed.png")
    write_pool(moved, 3, start=50)
    assert scored("run", "--data", moved) == held_out | {f"{c}/{i}.png" for c in "ab" for i in (50, 51, 52)}
    assert "new, or has changed" in capsys.readouterr().out
    assert len(scored("run", "--data", write_pool(Path("new")))) == 20


def test_training_images_are_scored_only_on_request(moved, capsys):
    for file in described("run")["splits"]["val"]["files"]:
        (moved / file).unlink()
    assert run("test", "run", "--data", moved) == 1 and "was trained on" in capsys.readouterr().err
    assert len(scored("run", "--data", moved, "--cfg-options", "test_dataloader.dataset.trained_on=[]")) == 16


def test_another_script_scores_no_training_image_either(moved):
    cfg = load_config(
        "run",
    )
    cfg.test_dataloader.dataset.update(data_root=str(moved), split="all")
    cfg.update(load_from="run/epoch_2.pth", work_dir="other")
    cfg.test_dataloader.collate_fn = dict(type="default_collate")
    runner = RUNNERS.build(cfg)
    runner.test()
    assert set(runner.test_dataloader.dataset.part.files) == set(described("run")["splits"]["val"]["files"])


@pytest.mark.parametrize("split", ["train", "val"])
def test_resuming_follows_moved_data_and_refuses_changed_data(moved, split, capsys):
    def state():
        return {file: file.read_bytes() for file in Path("run").iterdir() if file.is_file()}

    changed = moved / next(iter(described("run")["splits"][split]["files"]))
    content, before = changed.read_bytes(), state()
    write_files(changed.parent, {"other.png": None})
    (changed.parent / "other.png").replace(changed)
    assert run("train", "run", "--resume", "--data", moved) == 1
    assert f"its {split} split" in capsys.readouterr().err and state() == before
    changed.write_bytes(content)
    assert run("train", "run", "--resume", "--data", moved) == 0
    assert described("run")["root"] == str(moved)


def test_a_test_split_is_scored_and_a_wrapper_survives(scratch, capsys):
    for split, count in dict(train=4, val=1, test=3).items():
        write_pool(scratch / "data" / split, count)
    wrapper = "dict(_delete_=True, type='RepeatDataset', times=2, dataset=_base_.train_dataloader.dataset)"
    config = write_config(scratch / "small.py", f"train_dataloader = dict(batch_size=8, dataset={wrapper})")
    assert run("train", config, "--data", "data", "--epochs", 1, "--work-dir", "run") == 0
    assert torch.load("run/epoch_1.pth", weights_only=True)["meta"]["iter"] == 2
    assert (
        len(scored("run")) == 6 and f"Scoring: 6 images from {scratch}/data/test" in capsys.readouterr().out
    )


def test_with_only_train_and_test_a_run_stands_for_its_last_checkpoint(finished, scratch, capsys):
    for split, count in dict(train=4, test=1).items():
        write_pool(scratch / "data" / split, count)
    write_files(scratch, {"about.yaml": 'images: "data/{split}/{class}/*"'})
    assert (
        run(
            "train",
            write_config(scratch / "small.py"),
            "--data",
            "about.yaml",
            "--epochs",
            2,
            "--work-dir",
            "run",
        )
        == 0
    )
    assert "no best checkpoint is chosen" in capsys.readouterr().out
    assert not list(Path("run").glob("best_*")) and list(finished.glob("run/best_*"))
    assert (
        scored("run") == {"a/0.png", "b/0.png"} and "last checkpoint, epoch_2.pth" in capsys.readouterr().out
    )


def test_the_record_of_600000_images_takes_under_two_megabytes():
    digests = np.random.default_rng(0).integers(0, 2**64, 700_000, dtype=np.uint64).tolist()
    packed = TrainedImages(digests[:600_000]).pack()
    trained = TrainedImages.unpack(packed)
    assert (
        packed.nbytes < 2e6
        and [digest in trained for digest in digests] == [True] * 600_000 + [False] * 100_000
    )


@pytest.mark.parametrize("kind", ["ImageFolder", "CustomDataset"])
def test_a_fingerprint_goes_by_content(kind, tmp_path):
    def fingerprint(root):
        cfg = load_config("vik-tiny_folder-32px")
        point_at(cfg, root)
        for loader in (cfg.train_dataloader, cfg.val_dataloader) if kind == "CustomDataset" else ():
            loader.dataset = dict(type="RepeatDataset", times=1, dataset=dict(type=kind, data_root=str(root)))
        return data_fingerprint(cfg)

    first = fingerprint(write_pool(tmp_path / "first", 3))
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    assert fingerprint(copy) == first
    (copy / "a/0.png").rename(copy / "b/9.png")
    assert fingerprint(copy) != first
    (copy / "b/9.png").unlink()
    assert fingerprint(write_files(copy, ["a/0.png"])) != first


def labels_of(dataset, index):
    found = dataset.get_data_info(index)
    if "seg_map_path" in found and "instances" not in found:
        mask = dataset[index]["data_samples"].gt_sem_seg.data
        return [each.tolist() for each in mask.unique(return_counts=True)]
    return found.get("gt_label", [[each["bbox_label"], *each["bbox"]] for each in found.get("instances", ())])


@pytest.mark.parametrize("has_moved", [False, True])
@pytest.mark.parametrize("kind", ["classifier", "detector", "segmenter"])
def test_a_run_of_0_2_0_tests_and_resumes_with_the_same_images_and_labels(kind, has_moved, scratch):
    pytest.importorskip({"detector": "mmdet", "segmenter": "mmseg"}.get(kind, "mmpretrain"))
    shutil.copytree(SAVED / kind, scratch, dirs_exist_ok=True)
    expected, data = json.loads(Path("expected.json").read_text()), Path("data").resolve()
    data = data.rename(scratch / "moved") if has_moved else data
    flags = ["--data", data] * has_moved
    assert run("test", "run", *flags, "--out", "metrics.json", "--out-item", "metrics") == 0
    metrics = json.loads(Path("metrics.json").read_text())
    assert {name: metrics[name] for name in expected["metrics"]} == pytest.approx(
        expected["metrics"], abs=0.05
    )
    assert scored("run", *flags) == {"/".join(file.split("/")[-2:]) for file, _ in expected["val"]}
    assert run("train", "run", "--resume", *flags) == 0 and Path("run/epoch_2.pth").is_file()
    cfg = load_config("run")
    if has_moved:  # 0.2.0's config.py is never replaced
        point_at(cfg, data)
    for split in ("train", "val"):
        dataset = build_dataset(cfg, f"{split}_dataloader")
        assert list(dataset.metainfo["classes"]) == expected["classes"] and len(dataset) == len(
            expected[split]
        )
        for index, (file, labels) in enumerate(expected[split]):
            assert dataset.get_data_info(index)["img_path"] == str(data / file)
            assert labels is None or labels_of(dataset, index) == labels


def test_a_run_of_0_2_0_scores_all_of_a_new_folder_and_the_held_out_part_of_a_copy(scratch):
    shutil.copytree(SAVED / "classifier", scratch, dirs_exist_ok=True)
    held_out = {file for file, _ in json.loads(Path("expected.json").read_text())["val"]}
    assert scored("run", "--data", shutil.copytree("data", "copy")) == held_out
    new = write_files(Path("new"), [f"{name}/{index}.png" for name in ("Ant", "zebra") for index in range(3)])
    assert len(scored("run", "--data", new)) == 6
    shutil.rmtree("data")
    assert len(scored("run", "--data", new)) == 6
