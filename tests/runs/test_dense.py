"""Real training, evaluation and prediction with each kind of dense config, on generated data."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from dense_data import scenes, write_coco, write_masks
from new_process import python
from PIL import Image
from run_cases import point_at

from kanmix.checkpoints.settings import nested_dicts
from kanmix.cli import main
from kanmix.openmmlab.building import build_model
from kanmix.openmmlab.config import CONFIG_ROOT, config_text, load_config

mmdet, mmseg = pytest.importorskip("mmdet"), pytest.importorskip("mmseg")
pytestmark = pytest.mark.slow

WIDTHS = [8, 16, 32, 64]
VIK = {"arch": dict(dims=WIDTHS, depths=[1] * 4, layer_scale=0.1), "img_size": 64}
HEADS = dict(embed_dims=8, num_heads=[1, 2, 4, 8])
#: Each kind of full-size config, with what makes its backbone small.
KINDS = {
    "retinanet_vik-small_fpn_1x_coco": VIK,
    "mask-rcnn_vik-small_fpn_1x_coco": VIK,
    "fpn_vik-small_8xb4-40k_ade20k-512x512": VIK,
    "retinanet_pvt-t-kan_fpn_1x_coco": dict(num_layers=[1] * 4, **HEADS),
    "mask-rcnn_swin-t-kan_fpn_1x_coco": dict(depths=[1] * 4, **HEADS),
    "fpn_mit-b1-kan_8xb4-40k_ade20k-512x512": dict(num_layers=[1] * 4, **HEADS),
}
SHIPPED = sorted(f.stem for task in ("detection", "segmentation") for f in (CONFIG_ROOT / task).glob("*.py"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    (write_masks(root / "masks", (0, 3, 5)) / "classes.txt").write_text("ground\nvoid\nvoid\nred\nvoid\nblue")
    return {"mmdet": write_coco(root / "coco"), "mmseg": root / "masks"}


def at_small_size(cfg):
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.update(num_workers=0, persistent_workers=False)
    for part in nested_dicts([cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader]):
        part.update({key: (64, 64) for key in ("scale", "crop_size") if key in part})
    if cfg.default_scope == "mmseg":
        cfg.model.data_preprocessor.size = (64, 64)
    return cfg


def shrunk(name):
    """The config with narrow layers, few proposals and two steps."""
    cfg = at_small_size(load_config(name))
    cfg.model.backbone.get("backbone", cfg.model.backbone).update(KINDS[name])
    for part in nested_dicts([part for key, part in cfg.model.items() if key != "backbone"]):
        for key, value in part.items():
            if key.endswith("channels"):
                part[key] = 8 if isinstance(value, int) else [8] * len(value)
            elif key in ("num", "max_per_img", "nms_pre", "score_thr"):
                part[key] = 0 if key == "score_thr" else 8
    cfg.model.neck.in_channels = WIDTHS[-len(cfg.model.neck.in_channels) :]
    cfg.train_cfg.update({"max_epochs": 1} if cfg.default_scope == "mmdet" else {"max_iters": 2})
    cfg.randomness = dict(seed=0)
    return cfg


def saved(cfg, path):
    path.write_text(config_text(cfg), encoding="utf-8")
    return path


def kanmix(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


def latest(work_dir):
    return Path((work_dir / "last_checkpoint").read_text())


def predict(capsys, *arguments):
    capsys.readouterr()
    kanmix("predict", *arguments, "--json")
    printed = capsys.readouterr().out  # a logger from an earlier run in this process may write here too
    return json.loads(printed[printed.index("[\n  {") :])


def metrics_of(work_dir, *options):
    out = ["--out", work_dir / "metrics.json", "--out-item", "metrics"]
    kanmix("test", work_dir / "config.py", latest(work_dir), *out, *options)
    metrics = json.loads(out[1].read_text())
    out[1].unlink()
    return metrics


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_config_trains_all_its_parameters_at_full_width(name):
    cfg = load_config(name)
    model = build_model(cfg)
    features = model.extract_feat(torch.randn(2, 3, 32, 40))
    sum(feature.sum() for feature in features).backward()
    unused = [key for key, value in model.backbone.named_parameters() if value.grad is None]
    assert not unused


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_trains_tests_and_predicts(name, data, tmp_path, capsys):
    cfg, run = shrunk(name), tmp_path / "run"
    folder = data[cfg.default_scope]
    kanmix("train", saved(cfg, tmp_path / "small.py"), "--data", folder, "--work-dir", run)
    optimizer = torch.load(latest(run), weights_only=True)["optimizer"]
    listed = [index for group in optimizer["param_groups"] for index in group["params"]]
    assert sorted(optimizer["state"]) == listed  # each one took a step
    assert all(state["step"] == 2 or "rcnn" in name for state in optimizer["state"].values())
    wanted = {"fpn": "mIoU", "retinanet": "coco/bbox_mAP", "mask-rcnn": "coco/segm_mAP"}[name.split("_")[0]]
    assert metrics_of(run)[wanted] >= 0
    images = folder / ("val" if cfg.default_scope == "mmdet" else "img_dir/val")
    records = predict(capsys, run / "config.py", latest(run), images, "--out", tmp_path / "drawn")
    assert len(records) == 4
    for record in records:
        assert Image.open(record["output"]).size == Image.open(record["image"]).size
        assert ("segmentation" in record["predictions"][0]) == ("rcnn" in name)


def trained(name, epochs, folder, tmp_path):
    cfg = at_small_size(load_config(name))
    cfg.merge_from_dict({"model.backbone": dict(img_size=64, arch=dict(depths=[1, 1, 1]))})
    cfg.train_cfg.val_interval = cfg.default_hooks.checkpoint.interval = epochs
    config = saved(cfg, tmp_path / "small.py")
    kanmix("train", config, "--data", folder, "--epochs", epochs, "--work-dir", tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture(scope="module")
def detector(data, tmp_path_factory):
    return trained("retinanet_vik-tiny_bccd", 40, data["mmdet"], tmp_path_factory.mktemp("detector"))


@pytest.fixture(scope="module")
def segmenter(data, tmp_path_factory):
    return trained("fpn_vik-tiny_masks", 30, data["mmseg"], tmp_path_factory.mktemp("segmenter"))


def test_the_small_detector_learns_and_draws_what_mmdets_inferencer_finds(detector, data, tmp_path, capsys):
    from mmdet.apis import DetInferencer

    assert metrics_of(detector, "--data", data["mmdet"])["coco/bbox_mAP_50"] > 0.7
    image = data["mmdet"] / "val/day/3.png"
    # The shipped config has other classes: the checkpoint's count.
    (record,) = predict(capsys, detector.parent / "small.py", latest(detector), image, "--out", tmp_path)
    inferencer = DetInferencer(str(detector / "config.py"), str(latest(detector)), "cpu", show_progress=False)
    theirs, best = inferencer(str(image))["predictions"][0], record["predictions"][0]
    assert best["class"] == ("red", "blue")[theirs["labels"][0]]
    np.testing.assert_allclose([entry["box"] for entry in record["predictions"]], theirs["bboxes"], atol=1e-3)
    changed = (np.asarray(Image.open(record["output"])) != np.asarray(Image.open(image))).any(-1)
    left, top, _, bottom = (int(side) for side in best["box"])
    assert changed[top:bottom, left].all()


def test_the_small_segmenter_learns_and_its_files_agree_with_validation(segmenter, data, tmp_path, capsys):
    from mmseg.apis import MMSegInferencer

    metrics, images = metrics_of(segmenter, "--data", data["mmseg"]), data["mmseg"] / "img_dir/val"
    assert metrics["mIoU"] > 70
    records = predict(capsys, segmenter / "config.py", latest(segmenter), images, "--out", tmp_path)
    masks, values = [np.asarray(Image.open(record["mask"])) for record in records], np.array([0, 3, 5])
    hits = [
        (mask == values[truth]).ravel() for mask, (_, truth, _) in zip(masks, scenes(seed=1), strict=True)
    ]
    assert 100 * np.concatenate(hits).mean() == pytest.approx(metrics["aAcc"], abs=0.01)
    assert records[0]["predictions"][0]["class"] == "ground"
    inferencer = MMSegInferencer(str(segmenter / "config.py"), str(latest(segmenter)), device="cpu")
    np.testing.assert_array_equal(values[inferencer(records[0]["image"])["predictions"]], masks[0])


def test_predict_gives_each_image_its_own_file_and_replaces_none(detector, tmp_path, capsys):
    for name in ("a/x.png", "a/x.jpg", "b/x.png"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30)).save(tmp_path / "in" / name)
    arguments = [detector / "config.py", latest(detector), tmp_path / "in", "--out", tmp_path / "out"]
    outputs = [Path(record["output"]).relative_to(tmp_path / "out") for record in predict(capsys, *arguments)]
    assert [output.as_posix() for output in outputs] == ["a/x.jpg.png", "a/x.png.png", "b/x.png"]
    assert main(["predict", *map(str, arguments)]) == 1
    assert "Choose another --out" in capsys.readouterr().err


def upstream_script(library, name):
    return str(Path(library.__file__).parent / ".mim" / "tools" / name)


@pytest.mark.parametrize(
    ("library", "name"),
    [(mmdet, "retinanet_vik-small_fpn_1x_coco"), (mmseg, "fpn_vik-small_8xb4-40k_ade20k-512x512")],
    ids=["mmdet", "mmseg"],
)
def test_the_libraries_own_scripts_train_and_test(library, name, data, tmp_path, monkeypatch):
    cfg, run = shrunk(name), tmp_path / "run"
    point_at(cfg, data[cfg.default_scope])
    config = str(saved(cfg, tmp_path / "small.py"))
    # A new process, in which only the config imports kanmix.
    done = python(upstream_script(library, "train.py"), config, "--work-dir", run)
    assert done.returncode == 0, done.stderr
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setattr(
        sys, "argv", ["test.py", config, str(latest(run)), "--work-dir", str(tmp_path / "test")]
    )
    runpy.run_path(upstream_script(library, "test.py"), run_name="__main__")
    (results,) = (tmp_path / "test").glob("*/*.json")
    assert json.loads(results.read_text())["coco/bbox_mAP" if library is mmdet else "mIoU"] >= 0
