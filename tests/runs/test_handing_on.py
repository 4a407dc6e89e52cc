"""`--inherit`, `swap --dry-run` and `export --format timm`."""

import copy
import json

import pytest
import timm
import torch
from host_cases import LABEL_NAMES, publish
from PIL import Image
from run_cases import run

import kanmix
from kanmix.distillation.preview import preview
from kanmix.recipes.trained import Trained, TrainedOptions

COARSE = dict(type="NearFarAttention", window=2, halo=0, clusters=2, exact_up_to=0)


def assert_timm_opens_it_and_agrees_on_a_photo(folder, photo, out):
    assert run("export", folder, "--format", "timm", "--out", out) == 0
    assert {file.name for file in out.iterdir()} == {"config.json", "model.safetensors", "README.md"}
    model = timm.create_model(f"local-dir:{out}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    trained = Trained(TrainedOptions(source=folder))
    own = trained.model("cpu")
    inputs = own.data_preprocessor(dict(inputs=[trained.pipeline()(dict(img_path=str(photo)))["inputs"]]))[
        "inputs"
    ]
    torch.testing.assert_close(model(transform(Image.open(photo))[None]), own(inputs), rtol=0, atol=0.02)
    torch.testing.assert_close(model(inputs), own(inputs))
    return model


@pytest.mark.slow
def test_an_inherited_swap_is_tried_made_and_handed_on(colour_run, scratch, capsys):
    source = publish("vit", scratch / "original")
    flags = ["swap", source, "--data", colour_run.data, "--mixer", repr(COARSE), "--inherit", "--size", 48]
    assert run(*flags, "--dry-run") == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("blocks.0.attn", "blocks.3.attn", "3 images of 48x48"))
    assert [path.name for path in scratch.iterdir()] == ["original"]

    assert run(*flags, "--out", "swap") == 0
    report = json.loads((scratch / "swap/report.json").read_text())
    assert report["losses"] == [] and 0.9 < report["after"]["cosine"] < 1
    model = assert_timm_opens_it_and_agrees_on_a_photo(
        "swap", colour_run.data / "val/red/0.png", scratch / "out"
    )
    assert model.pretrained_cfg["label_names"] == LABEL_NAMES and "clusters=2" in repr(model)
    assert run("export", "swap", "--format", "timm", "--out", "out") == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.slow
def test_a_fine_tuned_host_that_inherited_is_handed_on_with_its_new_head(colour_run, scratch):
    host = publish("convnext", scratch / "original")
    folder = kanmix.train(data=colour_run.data, host=host, mixer="KANConv", inherit=True, epochs=1)
    assert "DistillHook" not in (folder / "config.py").read_text()
    model = assert_timm_opens_it_and_agrees_on_a_photo(
        folder, colour_run.data / "val/red/0.png", scratch / "out"
    )
    assert model.pretrained_cfg["label_names"] == ["blue", "green", "red"]
    assert sum(isinstance(module, kanmix.mixers.KANConv) for module in model.modules()) == 4


@pytest.mark.slow
def test_a_vik_is_handed_on(colour_run, scratch):
    assert_timm_opens_it_and_agrees_on_a_photo(
        colour_run.work, colour_run.data / "val/red/0.png", scratch / "out"
    )


def test_the_preview_gives_the_error_of_each_site_changed_alone():
    teacher = timm.create_model("test_vit", img_size=64, depth=3, init_values=1.0).eval()
    images = list(torch.randn(2, 1, 3, 64, 64))

    def swapped(where):
        model = copy.deepcopy(teacher)
        kanmix.swap_mixers(model, COARSE, 64, where, inherit=True)
        return model

    def error(model):
        x, y = (each.blocks(each._pos_embed(each.patch_embed(images[0]))) for each in (model, teacher))
        return pytest.approx(((x - y).norm(dim=-1).mean() / y.norm(dim=-1).mean()).item(), rel=1e-4)

    names = ["blocks.0.attn", "blocks.2.attn"]
    found = preview(swapped(names), teacher, names, images)
    assert [site.error for site in found.sites] == [error(swapped(name)) for name in names]
    assert found.whole.error == error(swapped(names)) and found.whole.error > 0
