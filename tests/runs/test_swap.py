"""`kanmix swap` from end to end, on a small timm model saved in timm's own format."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from host_cases import LABEL_NAMES, publish
from PIL import Image
from reference_cases import DATA
from run_cases import run, saved_weights

import kanmix
from kanmix.cli import main
from kanmix.distillation import images as swap_data
from kanmix.distillation.images import class_indices, find_images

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
    assert "1 of the model's classes" in printed and "95% interval" in printed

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

    saved = (out / "model.safetensors").read_bytes()
    assert main(arguments) == 1
    assert "exist already" in capsys.readouterr().err and (out / "model.safetensors").read_bytes() == saved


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
def test_a_folder_of_0_2_0_is_a_run_too(scratch):
    shutil.copytree(DATA / "swap_format_1", "old")
    x = torch.arange(2 * 3 * 16 * 16).float().sin().view(2, 3, 16, 16)
    expected = json.loads(Path("old/expected.json").read_text())["logits"]
    torch.testing.assert_close(kanmix.load_model("old")(x), torch.tensor(expected))
    write_images(scratch / "data", "abc")
    for command in (
        "explain old --out e --image data",
        "export old --out m.pt2",
        "train --data data --init old --epochs 1",
    ):
        assert run(*command.split()) == 0
    assert len(list(Path("old").iterdir())) == 3


@pytest.mark.slow
def test_the_folder_remembers_its_plug_ins(source, data, scratch):
    Path("mine.py").write_text(
        "import kanmix, torch\n"
        "@kanmix.MIXERS.register_module()\n"
        "def Mine(dim, grid_size):\n"
        "    return torch.nn.Conv2d(dim, dim, 3, padding=1, groups=dim)\n"
    )
    command = [sys.executable, "-m", "kanmix"]
    flags = ["--data", data, "--out", "swap", "--steps", "1", "--mixer", "Mine", "--plugin", "mine.py"]
    subprocess.run([*command, "swap", source, *flags], check=True)
    Path("mine.py").unlink()
    subprocess.run([*command, "train", "--data", data, "--init", "swap", "--epochs", "1"], check=True)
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
    assert torch.equal(kanmix.load_swapped(first.path / "model.safetensors")(x), first.model.cpu()(x))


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


@pytest.mark.parametrize("name", ["model.safetensors", "report.json", "config.py"])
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


@pytest.mark.parametrize(
    ("folders", "train", "val", "val_from", "names"),
    [
        (["."], 8, 2, ".", {None}),
        (["Train", "val", "test"], 10, 10, "val", {None}),
        (["train", "val/a", "val/b"], 10, 20, "val", {"a", "b"}),
        (["train/a", "train/b"], 16, 4, "train", {"a", "b"}),
        (["bus", "train"], 16, 4, ".", {"bus", "train"}),
    ],
)
def test_folder_layouts(folders, train, val, val_from, names, tmp_path):
    found = find_images(write_images(tmp_path, folders, 10), most_val=100, seed=0)
    assert (len(found.train), len(found.val), set(found.val.values())) == (train, val, names)
    assert all(Path(path).is_relative_to(tmp_path / val_from) for path in found.val)
    assert not found.val.keys() & set(found.train)


def test_label_lists_give_the_splits(tmp_path):
    write_images(tmp_path, ["images"], 4)
    (tmp_path / "train.txt").write_text("images/0.png 0\nimages/1.png 1\nimages/3.png 1\n")
    (tmp_path / "val.txt").write_text("images/2.png 0\nimages/3.png 1\n")
    found = find_images(tmp_path, most_val=100, seed=0)
    assert [Path(path).name for path in found.train] == ["0.png", "1.png"]
    assert {Path(path).name: name for path, name in found.val.items()} == {"2.png": "0", "3.png": "1"}


@pytest.mark.parametrize(
    ("folders", "count", "cause"),
    [(["."], 0, "no images"), (["."], 1, "no image left"), (["val"], 2, "no train folder")],
)
def test_folders_without_enough(folders, count, cause, tmp_path):
    with pytest.raises(kanmix.KanmixError, match=cause):
        find_images(write_images(tmp_path, folders, count), most_val=100, seed=0)


def test_class_names_become_the_models_indices_or_none():
    assert class_indices(["n03888257", "n01440764"], 1000, None)[0] == [701, 0]
    assert class_indices(["10", "2", "1"], 3, None)[0] == [2, 1, 0]
    for names, classes in [(["cat", "dog"], 1000), (["0", "1"], 1000), (["a", None], 1), (["a"], 0)]:
        assert class_indices(names, classes, None)[0] is None


def test_every_image_is_seen_before_any_is_seen_again():
    stream = swap_data.shuffled(list("abcde"), 12, seed=0)
    assert len(stream) == 12 and sorted(stream[:5]) == sorted(stream[5:10]) == list("abcde")
