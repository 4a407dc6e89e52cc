import json

import pytest
import torch
from PIL import Image

import kanmix
from kanmix.cli import main
from kanmix.openmmlab.building import build_model
from kanmix.openmmlab.config import config_text, load_config


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A config, and a checkpoint of its model that was refined, then pruned."""
    folder, cfg = tmp_path_factory.mktemp("run"), load_config("digits")
    cfg.model.backbone.arch = dict(preset="tiny", dims=(8,), depths=(1,))
    cfg.model.head.in_channels = 8
    torch.manual_seed(0)
    model = build_model(cfg)
    kanmix.refine(model, 13)
    kanmix.prune_edges(model, torch.randn(4, 1, 16, 16), amount=0.5)
    torch.save(model.state_dict(), folder / "weights.pth")
    (folder / "config.py").write_text(config_text(cfg))
    return [str(folder / "config.py"), str(folder / "weights.pth")]


@pytest.mark.slow
def test_the_validation_set_then_an_image(files, tmp_path, capsys):
    out = tmp_path / "out"
    command = ["explain", *files, "--out", str(out)]
    assert main([*command, "--samples", "3"]) == 0
    assert capsys.readouterr().out == f"{out / 'index.html'}\n"
    page = (out / "index.html").read_text("utf-8")
    assert "3 of the validation set" in page
    assert list(json.loads((out / "summary.json").read_text())) == [
        "roughness",
        "gates",
        "modes",
        "receptive_fields",
    ]

    image = tmp_path / "a&b.png"
    Image.radial_gradient("L").convert("RGB").save(image)
    assert main([*command, "--image", str(image)]) == 1
    assert "--overwrite" in capsys.readouterr().err and (out / "index.html").read_text("utf-8") == page
    assert main([*command, "--image", str(image), "--overwrite"]) == 0
    assert "a&amp;b.png" in (out / "index.html").read_text("utf-8")


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--image", "nowhere.png"], "no image file nowhere.png"),
        (["--samples", "0"], "--samples"),
        (["--cfg-options", "val_dataloader.dataset.split=other"], "name images with --image"),
        (["--cfg-options", "model.backbone.arch.depths=[2]"], "does not fit"),
    ],
)
def test_bad_input_writes_nothing(files, tmp_path, capsys, flags, cause):
    assert main(["explain", *files, "--out", str(tmp_path / "out"), *flags]) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_segmenters_backbone_on_images_of_two_sizes(tmp_path):
    pytest.importorskip("mmseg")
    cfg = load_config("fpn_vik-tiny_camvid", {"model.backbone.mixer": "AxisMixer"})
    torch.save(build_model(cfg).state_dict(), tmp_path / "weights.pth")
    (tmp_path / "config.py").write_text(config_text(cfg))
    Image.linear_gradient("L").resize((64, 48)).save(tmp_path / "wide.png")
    Image.linear_gradient("L").resize((48, 64)).save(tmp_path / "tall.png")
    files = [str(tmp_path / name) for name in ("config.py", "weights.pth")]
    assert main(["explain", *files, "--image", str(tmp_path), "--out", str(tmp_path / "out")]) == 0
    assert list(json.loads((tmp_path / "out/summary.json").read_text())) == ["gates", "receptive_fields"]
