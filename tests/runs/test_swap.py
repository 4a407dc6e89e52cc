"""`kanmix swap` from end to end, on a small timm model saved in timm's own format."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from host_cases import LABEL_NAMES, publish
from PIL import Image
from run_cases import config_for, run, saved_weights

import kanmix
from kanmix.checkpoints.settings import settings_in
from kanmix.cli import main
from kanmix.openmmlab import transforms
from kanmix.openmmlab.config import config_text, load_config
from kanmix.recipes.backbones import Host
from kanmix.recipes.tasks.imitation import match_classes

BRIEF = dict(steps=1, batch_size=2)
COLOURS = dict(blue=(0, 0, 200), green=(0, 200, 0), red=(200, 0, 0))


def write_images(root, folders, count=4):
    noise = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            pixels = noise.integers(55, size=(40, 48, 3)) + COLOURS.get(Path(folder).name, 100)
            Image.fromarray(pixels.astype(np.uint8)).save(root / folder / f"{index}.png")
    return root


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return publish("vit", tmp_path_factory.mktemp("original"))


@pytest.fixture
def data(tmp_path):
    return write_images(
        tmp_path / "data", [f"{split}/{name}" for split in ("train", "val") for name in COLOURS]
    )


@pytest.mark.slow
def test_the_command_reports_what_the_saved_model_does(source, data, tmp_path, capsys):
    out = tmp_path / "out"
    arguments = [
        "swap",
        source,
        "--data",
        str(data),
        "--out",
        str(out),
        "--steps",
        "30",
        "--speed-sizes",
        "48",
    ]
    assert main(arguments) == 0
    printed, report = capsys.readouterr().out, json.loads((out / "report.json").read_text())
    assert [site["name"] for site in report["swap"]["sites"]] == ["blocks.1.attn", "blocks.3.attn"]
    assert all(site["kept_projections"] for site in report["swap"]["sites"])
    assert report["after"]["cosine"] > report["before"]["cosine"]
    assert [speed["size"] for speed in report["speeds"]] == [[32, 32], [48, 48]]
    assert "1 of the model's classes" in printed and printed.index("agreement") < printed.index("top-1  ")

    model, original = kanmix.load_swapped(out), timm.create_model(source, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = sorted(data.glob("val/*/*.png"))
    x = torch.stack([transform(Image.open(file)) for file in files])
    labels = torch.tensor([LABEL_NAMES.index(file.parent.name) for file in files])
    ours, theirs = model(x), original(x)
    after = report["after"]
    assert after["cosine"] == pytest.approx(torch.cosine_similarity(ours, theirs).mean().item(), abs=1e-5)
    assert after["agreement"] == pytest.approx(100 * (ours.argmax(1) == theirs.argmax(1)).sum().item() / 12)
    assert after["accuracy"]["swapped"] == pytest.approx(100 * (ours.argmax(1) == labels).sum().item() / 12)
    assert after["accuracy"]["original"] == pytest.approx(
        100 * (theirs.argmax(1) == labels).sum().item() / 12
    )

    saved = (out / "epoch_0.pth").read_bytes()
    assert main(arguments) == 1
    assert "holds an earlier run" in capsys.readouterr().err and (out / "epoch_0.pth").read_bytes() == saved


@pytest.mark.slow
def test_every_command_takes_the_folder(source, data, scratch, capsys):
    result = kanmix.swap_pretrained(source, data, "swap", steps=2)
    files = sorted(data.glob("val/*/*.png"))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(result.model))
    x = torch.stack([transform(Image.open(file)) for file in files])
    assert torch.equal(kanmix.load_model("swap")(x), result.model.cpu()(x))
    capsys.readouterr()
    assert run("predict", "swap", *files, "--json", "--top", 1) == 0
    shown = capsys.readouterr().out
    found = [record["predictions"][0] for record in json.loads(shown[shown.index("[\n") :])]
    scores, labels = result.model(x).softmax(1).max(1)
    assert [each["class"] for each in found] == [LABEL_NAMES[label] for label in labels]
    assert [each["score"] for each in found] == pytest.approx(scores.tolist(), abs=1e-5)
    for more in ([], ["--data", data]):
        assert run("test", "swap", *more) == 0
        assert f"top-1 (%): {result.after.accuracy.swapped:.4g}," in capsys.readouterr().out
    for command in ("explain swap --out e", "export swap --out m.pt2", "bench swap --repeats 2 --batch 1"):
        assert run(*command.split()) == 0
    still = ["--epochs", 1, "--cfg-options", "optim_wrapper.optimizer.lr=0"]
    assert run("train", "--data", data, "--init", "swap", "--work-dir", "w", *still) == 0
    started = saved_weights("w/epoch_1.pth")
    for key, value in result.model.named_parameters():
        assert key.startswith("head.") or torch.equal(started[f"backbone.{key}"], value)


@pytest.mark.slow
def test_the_folder_remembers_its_plug_ins(source, data, scratch):
    Path("mine.py").write_text(
        "import kanmix, torch\n"
        "@kanmix.MIXERS.register_module()\n"
        "def Mine(dim, grid_size):\n"
        "    return torch.nn.Conv2d(dim, dim, 3, padding=1, groups=dim)\n"
    )
    flags = ["--data", data, "--out", "swap", "--steps", 1, "--mixer", "Mine", "--plugin", "mine.py"]
    assert run("swap", source, *flags) == 0
    Path("mine.py").unlink()
    del kanmix.MIXERS.module_dict["Mine"]
    assert run("train", "--data", data, "--init", "swap", "--epochs", 1) == 0
    assert Path("work_dirs/data/kanmix_plugins/mine.py").is_file()


@pytest.mark.slow
def test_a_flat_folder_needs_no_labels_and_a_seed_fixes_the_run(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photos = write_images(tmp_path, ["photos"], 10) / "photos"
    options = dict(mixer=dict(type="SepConv", kernel_size=3), where="*", keep_projections=False, steps=3)
    first, second = (kanmix.swap_pretrained(source, photos, **options) for _ in range(2))
    assert first.path != second.path and first.losses == second.losses
    assert (first.val_images, first.after.accuracy, len(first.swap.sites)) == (2, None, 4)
    assert "no labels" in str(first) and "agreement" in str(first)
    x = torch.randn(1, 3, 32, 32)
    assert torch.equal(kanmix.load_swapped(first.path / "epoch_0.pth")(x), first.model.cpu()(x))


@pytest.mark.slow
def test_each_image_is_decoded_once(source, data, tmp_path, monkeypatch):
    read, decoded = transforms.read_image, []
    monkeypatch.setattr(transforms, "read_image", lambda path: (decoded.append(path), read(path))[1])
    kanmix.swap_pretrained(source, data, tmp_path / "out", steps=3, batch_size=8)
    assert sorted(decoded) == sorted(map(str, data.rglob("*.png")))


@pytest.mark.slow
def test_validation_images_do_not_shape_the_model(source, data, tmp_path):
    first = kanmix.swap_pretrained(source, data, tmp_path / "a", steps=4)
    for file in data.glob("val/*/*.png"):
        Image.new("RGB", (40, 40), "white").save(file)
    second = kanmix.swap_pretrained(source, data, tmp_path / "b", steps=4)
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    assert first.after.cosine != second.after.cosine


@pytest.mark.slow
def test_the_command_runs_on_another_device(source, data, tmp_path, pretend_device):
    result = kanmix.swap_pretrained(source, data, tmp_path / "out", where="blocks.0", steps=2, batch_size=2)
    assert next(result.model.parameters()).device == pretend_device
    assert type(kanmix.load_swapped(result.path).blocks[0].attn.mixer).__name__ == "MultiPatchRBFKANPlus"


@pytest.mark.parametrize("name", ["report.json", "config.py"])
def test_a_users_file_is_not_replaced(name, source, data, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(kanmix.KanmixError, match=f"{name} exists already"):
        kanmix.swap_pretrained(source, data, tmp_path)
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.slow
def test_a_checkpoint_of_ones_own(data, tmp_path):
    mine = timm.create_model("test_convnext", num_classes=3)
    torch.save(mine.state_dict(), tmp_path / "mine.pth")
    options = dict(checkpoint=tmp_path / "mine.pth", num_classes=3, steps=1, batch_size=1, max_val=12)
    result = kanmix.swap_pretrained("test_convnext", data, tmp_path / "out", mixer="DepthwiseConv", **options)
    assert "sorted order" in result.labels
    assert torch.equal(kanmix.load_swapped(result.path).head.fc.weight, mine.head.fc.weight)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--where", "layers.*"], "matches no site"),
        (["--mixer", "{'type': 'Pooling', 'size': 3}"], "Unknown Pooling argument 'size'"),
        (["--steps", "0"], "steps must be"),
        (["--speed-sizes", "4"], "cannot be timed at 4×4"),
        (["--num-classes", "3"], "checkpoint of your own"),
        (["--data", "nowhere"], "no data folder"),
        (["--device", "abacus"], "Cannot use the device"),
    ],
)
def test_bad_arguments_stop_it_before_it_trains(arguments, cause, source, data, tmp_path, capsys):
    assert main(["swap", source, "--data", str(data), "--out", str(tmp_path / "out"), *arguments]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err and "step" not in printed.out


def test_unknown_models_unsavable_mixers_and_broken_images(source, data, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(kanmix.KanmixError, match="Did you mean 'deit_tiny_patch16_224'"):
        kanmix.swap_pretrained("deit_tiny_patch16_22", data, out)
    with pytest.raises(kanmix.KanmixError, match="registered name"):
        kanmix.swap_pretrained(source, data, out, mixer=dict(type=kanmix.mixers.Pooling))
    (data / "train/red/0.png").write_bytes(b"not a picture")
    with pytest.raises(kanmix.KanmixError, match=r"0\.png is not an image"):
        kanmix.swap_pretrained(source, data, out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folders", "train", "val", "val_from"),
    [
        (["Train", "val", "test"], 10, 10, "val"),
        (["train", "val/a", "val/b"], 10, 20, "val"),
        (["train/a", "train/b"], 16, 4, "train"),
    ],
)
def test_folder_layouts(folders, train, val, val_from, source, tmp_path):
    result = kanmix.swap_pretrained(
        source, write_images(tmp_path / "d", folders, 10), tmp_path / "out", **BRIEF
    )
    splits = json.loads((result.path / "kanmix_data.json").read_text())[0]["splits"]
    trained, scored = (splits[split]["files"] for split in ("train", "val"))
    assert (len(trained), len(scored), result.val_images) == (train, val, val)
    assert all(file.startswith(val_from) for file in scored) and not trained.keys() & scored


@pytest.mark.slow
def test_no_route_scores_an_image_that_was_distilled_on(source, scratch, capsys):
    photos = write_images(scratch / "photos", COLOURS, 5)
    assert kanmix.swap_pretrained(source, photos, "swap", **BRIEF).val_images == 3
    for route in (
        ["swap"],
        ["swap", "--data", photos],
        ["swap/config.py", "swap/epoch_0.pth", "--data", photos],
    ):
        capsys.readouterr()
        assert run("test", *route) == 0
        shown = capsys.readouterr().out
        assert "Scoring: 3 images" in shown and "the run had as 'val'" in shown


@pytest.mark.slow
def test_it_is_the_job_of_train_without_the_fine_tuning(source, data, scratch):
    result = kanmix.swap_pretrained(source, data, "swap", size=48, mixer="SepConv", **BRIEF)
    brief = {f"custom_hooks.0.{name}": value for name, value in BRIEF.items()}
    options = dict(host=source, size=48, mixer="SepConv", mirror=True, epochs=1)
    cfg = config_for(data=data, cfg_options=brief, **options)
    swapped = load_config("swap")
    assert swapped.model.backbone.backbone.pop("num_classes") == 4
    assert settings_in(config_text(cfg))["model"]["backbone"] == swapped.model.backbone
    assert cfg.custom_hooks == swapped.custom_hooks
    assert cfg.train_dataloader.dataset.pipeline == swapped.train_dataloader.dataset.pipeline
    assert timm.data.resolve_model_data_config(result.model)["input_size"] == (3, 48, 48)
    assert result.model(torch.randn(1, 3, 48, 48)).shape == (1, 4)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "size"), [("ViTForImageClassification", 48), ("Dinov2Model", None)])
def test_a_model_of_transformers(kind, size, data, scratch):
    transformers = pytest.importorskip("transformers")
    kind = getattr(transformers, kind)
    sizes = dict(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=32, patch_size=8)
    original = kind(kind.config_class(**sizes, intermediate_size=16, id2label=dict(enumerate(LABEL_NAMES))))
    original.eval().save_pretrained("theirs")
    with pytest.raises(kanmix.KanmixError, match="transformers, and no image processor"):
        kanmix.swap_pretrained("local-dir:theirs", data, "swap")
    side = dict(height=size or 32, width=size or 32)
    transformers.ViTImageProcessor(size=32, image_std=[0.2, 0.3, 0.4]).save_pretrained("theirs")
    result = kanmix.swap_pretrained("local-dir:theirs", data, "swap", size=size, **BRIEF)

    processor = transformers.ViTImageProcessor.from_pretrained("theirs", size=side)
    x = processor(
        [Image.open(file) for file in sorted(data.glob("val/*/*"))], return_tensors="pt"
    ).pixel_values
    if size:
        ours, theirs = result.model(x).logits, original(x, interpolate_pos_encoding=True).logits
    else:
        ours, theirs = result.model(x).pooler_output, original(x).pooler_output
    assert type(result.model) is kind and (result.after.accuracy is not None) == bool(size)
    assert result.after.cosine == pytest.approx(torch.cosine_similarity(ours, theirs).mean().item(), abs=1e-3)
    shutil.rmtree("theirs")
    assert run("train", "--data", data, "--init", "swap", "--epochs", 1, "--work-dir", "w") == 0
    assert run("predict", "w", data / "val/red/0.png") == 0


@pytest.mark.parametrize(
    ("folders", "count", "cause"),
    [(["."], 0, "no images"), (["."], 1, "no image left"), (["val"], 2, "no train folder")],
)
def test_folders_without_enough(folders, count, cause, source, tmp_path):
    with pytest.raises(kanmix.KanmixError, match=cause):
        kanmix.swap_pretrained(source, write_images(tmp_path / "d", folders, count), tmp_path / "out")


def test_class_names_become_the_models_indices_or_none():
    def indices(found, count):
        names, how = match_classes(
            Host(dict(type="TimmBackbone", model_name="test_vit", num_classes=count)), found
        )
        return how and [names.index(name) for name in found]

    assert indices(["n03888257", "n01440764"], 1000) == [701, 0]
    assert indices(["10", "2", "1"], 3) == [2, 1, 0]
    for found, count in [(["cat", "dog"], 1000), (["0", "1"], 1000), ([], 1), (["a"], 0)]:
        assert indices(found, count) is None
