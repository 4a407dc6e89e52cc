"""Every command that takes a trained run."""

import json
import os
import re
from pathlib import Path

import pytest
import torch
from PIL import Image
from run_cases import COLOURS, run, saved_weights, write_classes, write_config

import kanmix
from kanmix import KanmixError
from kanmix.checkpoints.run_folder import best_checkpoint
from kanmix.cli._shared import read_value
from kanmix.openmmlab.config import load_config
from kanmix.recipes.checks import check_fit

pytestmark = pytest.mark.usefixtures("scratch")


def test_a_runs_folder_stands_for_its_config_and_best_checkpoint(colour_run, capsys):
    model, best = kanmix.load_model(colour_run.work), saved_weights(best_checkpoint(colour_run.work))
    assert not model.training and all(
        torch.equal(value, best[key]) for key, value in model.state_dict().items()
    )
    reds = [colour_run.data / f"val/red/{index}.png" for index in range(2)]
    for images in (reds[:1], reds):
        capsys.readouterr()
        assert run("predict", colour_run.work, *images, "--json") == 0
        assert [r["predictions"][0]["class"] for r in json.loads(capsys.readouterr().out)] == ["red"] * len(
            images
        )


@pytest.mark.parametrize("command", ["test", "predict {data}/val", "explain --out e", "export --out m.pt2"])
@pytest.mark.parametrize(
    "option, message",
    [
        ("test_dataloader.dataset.pipeline.2.crop_size=24", "32×32.*24×24"),
        ("data_preprocessor.mean=[0,0,0]", "mean"),
    ],
)
def test_other_input_than_the_checkpoints_is_refused(command, option, message, colour_run, capsys):
    name, *rest = command.format(data=colour_run.data).split()
    assert run(name, colour_run.work, *rest, "--cfg-options", option) == 1
    assert re.search(message, capsys.readouterr().err)


def test_another_size_on_request(colour_run):
    smaller = ["--cfg-options", "test_dataloader.dataset.pipeline.2.crop_size=24"]
    assert run("test", colour_run.work, "--other-size", "--work-dir", "t", *smaller) == 0


def test_results_replace_no_file(colour_run, capsys):
    Path("m.json").write_text("mine")
    command = ["test", colour_run.work, "--work-dir", "t", "--out", "m.json", "--out-item", "metrics"]
    assert run(*command) == 1 and Path("m.json").read_text() == "mine"
    assert run(*command, "--overwrite") == 0 and "accuracy/top1" in json.loads(Path("m.json").read_text())


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "command, file",
    [
        ("test --work-dir t --out old.pkl", "old.pkl"),
        ("test --work-dir t --out old.json --out-item metrics", "old.json"),
        ("predict {data}/val --out old.csv", "old.csv"),
        ("explain --samples 2 --out .", "index.html"),
    ],
)
def test_a_write_that_fails_leaves_the_old_file(command, file, colour_run, capsys):
    Path(file).write_text("precious")
    os.symlink("/dev/full", f"{file}.partial")
    name, *flags = command.format(data=colour_run.data).split()
    assert run(name, colour_run.work, *flags, "--overwrite") == 1
    assert "No space left" in capsys.readouterr().err and Path(file).read_text() == "precious"


@pytest.mark.parametrize("flags", [[], ["--tta"]])
def test_every_picture_is_drawn_in_its_colours_whatever_the_names(flags, scratch):
    write_classes(scratch / "d/train", 2, classes := {"$5_to_$10": COLOURS["red"], "free": COLOURS["blue"]})
    write_classes(scratch / "d/val", 1, classes)
    assert run("train", write_config(scratch / "c.py"), "--data", "d", "--epochs", 1, "--work-dir", "w") == 0
    assert run("test", "w", "--show-dir", "shown", *flags) == 0
    red, blue = (
        Image.open(file).crop((0, 120, 200, 200)).resize((1, 1))
        for file in sorted(Path("shown").glob("*.png"))
    )
    for picture, name in ((red, "red"), (blue, "blue")):
        assert picture.getpixel((0, 0)) == pytest.approx(COLOURS[name], abs=10)
    assert run("test", "w", "--show-dir", "shown") == 1


@pytest.mark.parametrize(
    "text, value",
    [
        ("{'type': 'SepConv', 'kernel_size': 5}", dict(type="SepConv", kernel_size=5)),
        (
            "dict(type=Chain, parts=[Pooling, dict(type='X', bias=False)])",
            dict(type="Chain", parts=["Pooling", dict(type="X", bias=False)]),
        ),
        ("[{a: None}, b]", [{"a": None}, "b"]),
        ("[1,(2,3)]", [1, (2, 3)]),
        ("my/file.pth", "my/file.pth"),
    ],
)
def test_values_on_the_command_line(text, value):
    assert read_value(text) == value


@pytest.mark.parametrize("config", ["digits", "proxy_paper"])
def test_a_dict_as_an_option_replaces_what_was_there(config):
    mixer = dict(type="SepConv", kernel_size=5)
    assert load_config(config, {"model.backbone.mixer": mixer}).model.backbone.mixer == mixer


@pytest.mark.parametrize("config", ["retinanet_vik-tiny_bccd", "retinanet_vik-small_fpn_1x_coco"])
def test_anchors_must_have_the_backbones_strides(config):
    check_fit(load_config(config))
    with pytest.raises(KanmixError, match=r"strides \[4, 8.*strides=\[8, 16"):
        check_fit(
            load_config(config, {"model.backbone.arch": "plus_tiny", "model.backbone.out_indices": (1, 2)})
        )
