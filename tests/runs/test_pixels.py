"""Images reach the model whole, and as the host expects them, on every route."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import tifffile
import timm
import torch
from dense_data import write_coco, write_masks
from host_cases import publish
from mmengine.dataset import Compose
from PIL import Image
from reference_cases import DATA
from run_cases import config_for, model_input, predictor_of, run, saved_weights, write_config
from torch import nn

from kanmix import KanmixError
from kanmix.data.images import read_image
from kanmix.exporting.writing import export_model
from kanmix.openmmlab.building import build_model, in_scope
from kanmix.openmmlab.config import load_config
from kanmix.recipes.backbones import Host
from kanmix.recipes.bands import bands_in
from kanmix.recipes.images import pipeline_for_host
from kanmix.runs.predict.predictors import ExportedFile, predicted

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.slow]
ONE_STAGE = (
    "model['backbone'].update(mixer='Pooling'); model['backbone']['arch'].update(dims=[16], depths=[1])"
)


def save_bands(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")


def write_scans(root):
    """Five bands from 1000 to 1120, of which the last alone tells the class."""
    random = np.random.default_rng(0)
    for split, count in dict(train=8, val=2).items():
        for name, level in dict(dense=100, thin=0).items():
            for index in range(count):
                pixels = random.integers(1000, 1020, (40, 48, 5)) + np.array([0, 0, 0, 0, level])
                save_bands(root / split / name / f"{index}.tif", pixels.astype("uint16"))
    return root


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    root = tmp_path_factory.mktemp("scans")
    config = write_config(root / "tiny.py", ONE_STAGE)
    assert run("train", config, "--data", write_scans(root / "data"), "--work-dir", root / "run") == 0
    return root


def scores_of(predictor, files):
    return torch.stack([each["scores"] for each in predicted(predictor, files, lambda _, x: dict(scores=x))])


def docs_caller():
    page = (Path(__file__).parents[2] / "docs/export.md").read_text("utf-8")
    exec(
        next(code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "def classify" in code),
        names := {},
    )
    return names


def test_a_run_measures_its_training_images_and_learns_from_their_fifth_band(scans):
    trained = np.stack([tifffile.imread(file) for file in scans.glob("data/train/*/*")]).astype(float)
    bands = bands_in(load_config(scans / "run"))
    np.testing.assert_allclose(
        [bands.mean, bands.std], [trained.mean((0, 1, 2)), trained.std((0, 1, 2))], 1e-6
    )
    # The config that the run started from takes the figures from the checkpoint.
    source = [scans / "tiny.py", scans / "run/epoch_3.pth", "--data", scans / "data"]
    assert run("test", *source, "--out", "m.json", "--out-item", "metrics", "--show-dir", "shown") == 0
    assert json.loads(Path("m.json").read_text())["accuracy/top1"] == 100
    for named in (load_config(scans / "tiny.py"), load_config(scans / "run")):
        assert bands_in(config_for(named, data=scans / "data")) == bands


@pytest.mark.parametrize("export", ["m.onnx --preprocess", "m.pt2"])
def test_an_exported_file_and_the_docs_caller_agree_with_the_run(scans, export):
    pytest.importorskip("onnxscript")
    assert run("export", scans / "run", "--out", *export.split()) == 0
    files = sorted(map(str, scans.glob("data/val/*/*")))
    tifffile.imwrite(
        "gaps.tif",
        np.where(np.eye(40, 48)[..., None], 0, tifffile.imread(files[0])),
        extratags=[(42113, "s", 0, "0")],
    )
    files.append("gaps.tif")
    expected = scores_of(predictor_of(scans / "run"), files)
    torch.testing.assert_close(
        scores_of(ExportedFile(Path(export.split()[0])), files), expected, atol=1e-4, rtol=0
    )
    if "--preprocess" in export:
        found = [docs_caller()["classify"]("m.onnx", file) for file in files]
        assert found == ["dense", "dense", "thin", "thin", "dense"]


def test_the_docs_caller_reads_a_photo_as_predict_does():
    pytest.importorskip("onnxruntime")

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 4), dtype=np.uint8))
    turned = Image.Exif()
    turned[0x0112] = 6
    for mode in ("RGBA", "LA", "P", "1"):
        noise.convert(mode).save(f"{mode}.png", exif=turned)
    noise.convert("CMYK").save("cmyk.jpg")
    for suffix in ("png", "tif", "pgm"):
        Image.fromarray(np.asarray(noise)[..., 0] * np.uint16(251)).save(f"deep.{suffix}")
    for file in Path().iterdir():
        assert np.array_equal(docs_caller()["read_photo"](file), read_image(file)), file


@pytest.mark.parametrize("write", [write_coco, write_masks])
def test_a_dense_host_takes_every_band(write):
    pytest.importorskip("mmdet" if write is write_coco else "mmseg")
    data = write(Path("data").resolve())
    for file in [file for file in data.rglob("*.*g") if "ann_dir" not in file.parts]:
        if file.suffix == ".jpg":  # COCO's files keep the names that its JSON has
            file = file.rename(file.with_suffix(".tif"))
        save_bands(file, np.asarray(Image.open(file), "float32")[..., [0, 1, 2, 0, 1, 2]] / 1e4)
    host = publish("convnext", Path("host").resolve())
    flags = ["--host", host, "--size", 64, "--epochs", 1, "--cfg-options", "optim_wrapper.optimizer.lr=0"]
    assert run("train", "--data", data, "--work-dir", "run", "--no-validate", *flags) == 0
    stem = timm.create_model(host, pretrained=True).stem[0].weight
    torch.testing.assert_close(
        saved_weights("run/epoch_1.pth")["backbone.stem.0.weight"], stem.repeat(1, 2, 1, 1) / 2
    )
    assert run("predict", "run", file, "--out", "drawn") == 0
    assert Image.open(f"drawn/{file.stem}.png").size == tifffile.imread(file).shape[1::-1]


def test_a_hosts_weights_from_a_file_are_fitted_to_the_bands(scans):
    torch.save(weights := timm.create_model("test_resnet").state_dict(), "mine.pth")
    cfg = config_for(data=scans / "data", host="test_resnet", init="mine.pth")
    with in_scope(cfg):
        (backbone := build_model(cfg).backbone).init_weights()
    torch.testing.assert_close(backbone.conv1[0].weight, weights["conv1.0.weight"][:, [0, 1, 2, 0, 1]] * 0.6)


def test_a_dataset_that_names_its_own_files_is_measured_too(scans):
    named = load_config(scans / "tiny.py")
    own = dict(type="CustomDataset", data_root=str(scans / "data"), data_prefix="train")
    named.train_dataloader.dataset = dict(**own, pipeline=named.train_dataloader.dataset.pipeline)
    assert bands_in(config_for(named)) == bands_in(load_config(scans / "run"))


def test_colour_steps_are_left_out_and_named(scans, capsys):
    cfg = config_for(load_config("vik-small_folder-224px"), data=scans / "data")
    assert "left out: RandAugment, RandomErasing" in capsys.readouterr().out
    steps = [step.type for step in cfg.train_dataloader.dataset.pipeline]
    assert steps == ["LoadImageBands", "RandomResizedCrop", "PackInputs"]


def test_a_new_run_refuses_what_a_run_of_0_3_0_reads_as_it_did(colour_run):
    slices = np.random.default_rng(0).integers(0, 256, (5, 32, 32), dtype=np.uint8)
    tifffile.imwrite("volume.tif", slices)
    Image.fromarray(slices[0]).save("first.png")
    Image.fromarray(slices[0] * np.uint16(257)).save("deep.png")
    first, *others = model_input(
        predictor_of(DATA / "runs_0_3_0/classifier"), "first.png", "volume.tif", "deep.png"
    )
    assert all(torch.equal(first, other) for other in others)
    with pytest.raises(KanmixError, match="volume of 5 slices"):
        predictor_of(colour_run.work).prepare("volume.tif")


def test_a_photo_that_a_file_cannot_take_ends_nothing():
    facts = dict(version=1, task="classification", activation="softmax", holds_preprocessing=False, steps=[])
    export_model(
        nn.Sequential(nn.Conv2d(3, 2, 8), nn.Flatten()), "m.pt2", 8, dynamic_size=False, metadata=facts
    )
    Image.new("RGB", (20, 8)).save("wide.png")
    Image.new("RGB", (8, 8)).save("square.png")
    wide, square = predicted(
        ExportedFile(Path("m.pt2")), ["wide.png", "square.png"], lambda _, x: dict(scores=x)
    )
    assert "cannot take wide.png" in wide["error"] and square["scores"].sum() == pytest.approx(1)


def published_inputs():
    """One of timm's configs for each way in which they size a photo, and two more that a folder could hold."""
    kinds = {}
    for name in timm.list_pretrained():
        own = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
        is_square = own["input_size"][1] == own["input_size"][2]
        kinds[own["crop_mode"], own["interpolation"], is_square, np.sign(own["crop_pct"] - 1)] = own
    oblong = [
        {**own, "input_size": (3, 64, 96), "crop_pct": 0.9, "crop_mode": mode}
        for mode in ("center", "border")
    ]
    return [*kinds.values(), *oblong]


def test_a_host_gets_the_pixels_of_timms_own_transform():
    photos = [
        np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8) for size in [(75, 161), (130, 97)]
    ]
    for published in published_inputs():
        host = dict(
            model_name="test_vit", img_size=published["input_size"][1:], pretrained_cfg_overlay=published
        )
        steps = pipeline_for_host([], Host(dict(type="TimmBackbone", **host)), for_training=False)
        with in_scope(dict(default_scope="mmpretrain")):
            ours, theirs = Compose(steps), timm.data.create_transform(**published, normalize=False)
        for photo in photos:
            found = ours(dict(img=np.ascontiguousarray(photo[..., ::-1])))["img"][..., ::-1]
            assert np.array_equal(found, theirs(Image.fromarray(photo)).permute(1, 2, 0)), published
