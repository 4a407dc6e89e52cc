import json
import pickle
import re
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from reference_cases import DATA
from run_cases import (
    COLOURS,
    config_for,
    run,
    same_weights,
    saved_weights,
    write_classes,
    write_config,
    write_image,
)
from safetensors.torch import save_file

import kanmix
from kanmix.checkpoints.file import checkpoint_classes, read_checkpoint
from kanmix.openmmlab.config import load_config
from kanmix.recipes import precision

pytestmark = pytest.mark.usefixtures("scratch")


def printed_json(capsys):
    """In this process, the logger of an earlier run may print first."""
    shown = capsys.readouterr().out
    return json.loads(shown[shown.index("[\n") :])


def top1(capsys):
    return float(re.findall(r"accuracy/top1: ([\d.]+)", capsys.readouterr().out)[-1])


@pytest.mark.slow
def test_the_default_learns_the_digits(scratch, capsys):
    assert run("train", "digits") == 0
    shown = capsys.readouterr().out
    assert float(re.search(r"validation top-1 \(%\): ([\d.]+)", shown)[1]) >= 95
    assert "eta: " in shown and "paramwise" not in shown
    for name in ("epoch_15.pth", "config.py", "curves.png"):
        assert f"work_dirs/digits/{name}" in shown and (scratch / "work_dirs/digits" / name).is_file()
    from sklearn.datasets import load_digits

    Image.fromarray((load_digits().images[15] * 255 / 16).astype("uint8")).resize((64, 64)).save("five.png")
    assert run("predict", "digits", "work_dirs/digits/epoch_15.pth", "five.png", "--top", 1) == 0
    assert re.fullmatch(r"five.png\n +[\d.]+%  5\n", capsys.readouterr().out)


def test_a_folder_alone_is_enough(scratch, capsys):
    """Class folders only, fewer images than a batch, and fewer than five classes."""
    write_classes(scratch / "my photos", 5)
    assert run("train", "--data", "my photos", "--epochs", 2) == 0
    assert "no validation folder, so 20% of each class" in capsys.readouterr().out
    assert checkpoint_classes(read_checkpoint("work_dirs/my photos/epoch_2.pth")) == list(COLOURS)
    assert (
        run("test", "work_dirs/my photos/config.py", "work_dirs/my photos/epoch_2.pth", "--data", "my photos")
        == 0
    )
    assert "Scoring: 3 images" in capsys.readouterr().out  # not the 12 that it trained on

    for name in ("a", "b"):
        for index in range(2):
            write_image(scratch / "large" / name / f"{index}.jpg", (9, 9, 9), size=(200, 150))
    frozen = ["--cfg-options", "model.backbone.frozen_stages=0"]
    assert (
        run("train", "--data", "large", "--epochs", 1, "--init", "work_dirs/my photos/epoch_2.pth", *frozen)
        == 0
    )
    source, tuned = (
        saved_weights("work_dirs/my photos/epoch_2.pth"),
        saved_weights("work_dirs/large/epoch_1.pth"),
    )
    assert torch.equal(tuned["backbone.stem.weight"], source["backbone.stem.weight"])
    assert tuned["head.fc.weight"].shape == (2, 128)
    assert load_config("work_dirs/large/config.py").model.backbone.img_size == 64


def test_python_trains_as_the_command_does(colour_run):
    options = dict(data=str(colour_run.data), cfg_options={"randomness.seed": 0}, work_dir=Path("w"))
    assert kanmix.train(colour_run.source, **options) == Path("w").resolve()
    assert same_weights("w/epoch_3.pth", colour_run.checkpoint)
    Path("w/epoch_3.pth").unlink()
    assert same_weights(kanmix.train("w", resume=True) / "epoch_3.pth", colour_run.checkpoint)
    with pytest.raises(kanmix.KanmixError, match="Did you mean 'epochs'"):
        kanmix.train(epoch=1)


def test_the_resolved_config_repeats_the_run(colour_run):
    assert run("train", colour_run.config, "--work-dir", "again") == 0
    assert same_weights("again/epoch_3.pth", colour_run.checkpoint)


def test_predict_agrees_with_validation(colour_run, capsys):
    assert run("test", colour_run.config, colour_run.checkpoint, "--work-dir", "t", "--out", "all.pkl") == 0
    assert top1(capsys) == 100
    with open("all.pkl", "rb") as file:
        validated = pickle.load(file)
    assert run("predict", colour_run.config, colour_run.checkpoint, colour_run.data / "val", "--json") == 0
    for record, sample in zip(printed_json(capsys), validated, strict=True):
        assert (
            record["image"] == sample["img_path"]
            and f"/{record['predictions'][0]['class']}/" in record["image"]
        )
        for prediction in record["predictions"]:
            assert prediction["score"] == pytest.approx(
                sample["pred_score"][prediction["label"]].item(), abs=1e-5
            )


def test_testing_another_folder_uses_the_checkpoints_labels(colour_run, scratch, capsys):
    write_classes(scratch / "reds", 4, {"red": COLOURS["red"]})
    assert run("test", colour_run.source, colour_run.checkpoint, "--data", "reds") == 0
    assert top1(capsys) == 100
    reordered = "test_dataloader.dataset.classes=[red,green,blue]"
    assert run("test", colour_run.config, colour_run.checkpoint, "--cfg-options", reordered) == 1
    assert "in another order" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags, written",
    [
        (["--amp", "--no-pin-memory"], None),
        (["--tta"], None),
        (["--out", "m.json", "--out-item", "metrics"], "m.json"),
        (["--show-dir", "shown", "--interval", 100], "shown/*.png"),
    ],
)
def test_the_flags_of_test(flags, written, colour_run, scratch, capsys):
    save_file(
        {f"module.{k}": v.contiguous() for k, v in saved_weights(colour_run.checkpoint).items()},
        "w.safetensors",
    )
    assert run("test", colour_run.config, "w.safetensors", "--work-dir", "t", *flags) == 0
    assert top1(capsys) == 100
    assert written is None or list(scratch.glob(written))


def test_the_flags_of_train(colour_run, capsys):
    flags = [
        "--amp",
        "--auto-scale-lr",
        "--no-validate",
        "--no-persistent-workers",
        "--no-pin-memory",
        "--epochs",
        1,
    ]
    assert run("train", colour_run.config, "--work-dir", "w", *flags) == 0
    assert "Epoch(val)" not in capsys.readouterr().out
    assert read_checkpoint("w/epoch_1.pth")["optimizer"]["param_groups"][0]["initial_lr"] == 2e-2 * 8 / 64


@pytest.mark.slow
def test_amp_and_compile_train(colour_run, capsys):
    assert run("train", colour_run.config, "--work-dir", "whole", "--no-amp") == 0
    assert run("train", colour_run.config, "--work-dir", "amp", "--amp") == 0
    assert top1(capsys) == 100 and not same_weights("amp/epoch_3.pth", "whole/epoch_3.pth")
    torch.compiler.reset()
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    options = ["compile.backend=aot_eager", "model.backbone.mixer=PatchKAN"]
    assert run("train", colour_run.config, "--work-dir", "compiled", "--cfg-options", *options) == 0
    assert top1(capsys) == 100
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs + 2  # training and validation


def test_cuda_graphs_train_on_a_gpu_and_are_refused_elsewhere(colour_run, capsys):
    status = run("train", colour_run.config, "--work-dir", "replayed", "--cfg-options", "cuda_graphs=True")
    if torch.cuda.is_available():
        assert status == 0 and top1(capsys) == 100
    else:
        assert status == 1 and "needs a CUDA device" in capsys.readouterr().err


@pytest.mark.parametrize(
    "seconds, flags, expected",
    [
        (0.5, [], "bfloat16"),
        (0.9, [], "float32"),
        (0.5, ["--no-amp"], "float32"),
        (0.5, ["--epochs", 1], "float32"),
    ],
)
def test_a_cpu_takes_bfloat16_where_it_is_clearly_faster(
    seconds, flags, expected, colour_run, monkeypatch, capsys
):
    def timed(steps, device, rounds):
        for step in steps:
            step()
        return [[1.0], [seconds]]

    monkeypatch.setattr(precision, "has_bfloat16_instructions", lambda device: True)
    monkeypatch.setattr(precision, "time_in_turns", timed)
    monkeypatch.setattr(precision, "_FEWEST_STEPS", 9)
    assert run("train", colour_run.config, "--work-dir", "w", *flags) == 0
    assert f", in {expected};" in capsys.readouterr().out
    if not flags:  # the timing leaves no trace, and a resumed run keeps the choice
        assert run("train", "w/config.py", "--work-dir", "again", "--resume", "w/epoch_2.pth") == 0
        assert same_weights("w/epoch_3.pth", "again/epoch_3.pth")
        assert same_weights("w/epoch_3.pth", colour_run.checkpoint) == (expected == "float32")


USER_PARTS = """
import kanmix, torch

@kanmix.BASES.register_module()
class UserSines(torch.nn.Module):
    def __init__(self, in_features, count=3):
        super().__init__()
        self.rates = torch.nn.Parameter(torch.arange(1.0, count + 1))

    def forward(self, x):
        return torch.sin(x[..., None] * self.rates)

@kanmix.MIXERS.register_module()
class UserMixer(torch.nn.Module):
    def __init__(self, dim, grid_size):
        super().__init__()
        self.linear = torch.nn.Linear(grid_size[0] * grid_size[1], grid_size[0] * grid_size[1])

    def forward(self, x):
        return self.linear(x.view(x.shape[0] * x.shape[1], -1)).view(x.shape)
"""


def test_a_users_own_basis_and_mixer(colour_run, scratch, capsys):
    (scratch / "user_parts.py").write_text(USER_PARTS)
    extra = """
custom_imports = dict(imports=["user_parts"])
model["backbone"]["mixer"] = [dict(type="PatchKAN", basis=dict(type="UserSines", count=2)), "UserMixer"]
"""
    assert run("train", write_config(scratch / "mine.py", extra), "--data", colour_run.data) == 0
    assert top1(capsys) == 100
    rates = saved_weights("work_dirs/mine_data/epoch_3.pth")[
        "backbone.stages.0.blocks.0.mixer.kan.basis.rates"
    ]
    assert rates.shape == (2,) and not torch.equal(rates, torch.tensor([1.0, 2.0]))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("train digit", "Unknown config 'digit'. Did you mean 'digits'"),
        ("train no/such.py", "There is no config file no/such.py"),
        ("train --data nowhere", "There is no data folder nowhere"),
        ("train digits --epochs 0", "--epochs must be a whole number"),
        ("train digits --init none.pth", "There is no checkpoint file none.pth"),
        ("train digits --resume none.pth", "There is no checkpoint file none.pth"),
        ("test digits none.pth", "There is no checkpoint file none.pth"),
        ("test digits none.pth --out a.json", "Allowed: .pickle, .pkl"),
        ("predict digits none.pth none.png", "There is no image file none.png"),
        ("model.backbone.type=Vik", "Unknown model type 'Vik'. Did you mean 'ViK'"),
        ("model.backbone.mixer.type=Pool", "Unknown mixer type 'Pool'.*Allowed: .*Pooling"),
        ("model.backbone.depth=3", "Unknown ViK argument 'depth'.*Allowed: arch"),
        ("model.backbone.img_size=0", "img_size must be a whole number"),
        ("model.head.num_class=3", "LinearClsHead argument 'num_class'. Did you mean 'num_classes'"),
        ("model.head.in_channels=3", "in_channels is 3, and the backbone gives 128"),
        ("train_dataloader.batchsize=3", "DataLoader argument 'batchsize'. Did you mean 'batch_size'"),
        ("train_dataloader.batch_size=0", "batch_size must be a whole number"),
        ("train_cfg.max_epoch=3", "argument 'max_epoch'. Did you mean 'max_epochs'"),
        ("optim_wrapper.optimizer.type=AdamWW", "Did you mean 'AdamW'"),
        ("optim_wrapper.paramwise_cfg.norm_decay=0", "Did you mean 'norm_decay_mult'"),
        ("default_hooks.checkpoint.intervall=2", "argument 'intervall'. Did you mean 'interval'"),
        ("trian_cfg.max_epochs=1", "Unknown setting 'trian_cfg'. Did you mean 'train_cfg'"),
        ("resize.scale=8", "'resize' is only a variable"),
        ("model.backbone.img_size=20000000", "Out of memory. Lower the batch size"),
        ("model.backbone.mixer={type:Pooling", "is not a Python dict"),
        ("model.backbone.out_indices=[[0,1]", "Check its brackets"),
        ("test digits", "After a config, name a checkpoint too"),
    ],
)
def test_mistakes_get_a_short_message(arguments, message, capsys):
    words = arguments.split() if " " in arguments else ["train", "digits", "--cfg-options", arguments]
    assert run(*words) == 1
    error = capsys.readouterr().err
    assert re.search(message, error) and "Traceback" not in error and len(error) < 1200


def test_list(capsys):
    assert run("list") == 0
    shown = capsys.readouterr().out
    assert all(
        f"\n  {name} " in shown for name in ("digits", "vik_small", "MultiPatchRBFKAN", "Pooling", "BSpline")
    )


def test_a_run_saved_in_format_1_still_opens(scratch, capsys):
    """Never regenerate these files: they stand for what users have on their disks."""
    shutil.copytree(DATA / "format_1", scratch, dirs_exist_ok=True)
    assert run("predict", "config.py", "epoch_1.pth", "image.png", "--json") == 0
    expected = json.loads((scratch / "expected.json").read_text())[0]["predictions"]
    predictions = printed_json(capsys)[0]["predictions"]
    assert predictions == [{**row, "score": pytest.approx(row["score"], abs=1e-5)} for row in expected]
    write_classes(scratch / "data", 4)
    assert run("train", "config.py", "--work-dir", ".", "--resume") == 0
    assert "resumed epoch: 1" in capsys.readouterr().out and (scratch / "epoch_2.pth").is_file()


@pytest.mark.parametrize("preset", ["tiny", "plus_tiny", "plus_small"])
def test_weights_alone_get_the_preset_that_takes_them(preset, colour_run):
    torch.save(kanmix.ViK(preset).state_dict(), "start.pth")
    assert config_for(init="start.pth", data=colour_run.data).model.backbone.arch == preset


@pytest.mark.parametrize("flags", [["--init", "{}"], ["--cfg-options", "load_from={}"]])
def test_a_run_starts_from_the_arch_that_its_checkpoint_records(flags, colour_run):
    flags = [flag.format(colour_run.work) for flag in flags]
    assert run("train", "--data", colour_run.data, "--epochs", 1, "--work-dir", "w", *flags) == 0
    assert load_config("w").model.backbone.arch == load_config(colour_run.work).model.backbone.arch


def test_a_bare_resume_keeps_the_runs_mixer(colour_run):
    options = ["--data", colour_run.data, "--epochs", 2]
    assert run("train", "vik-tiny_folder-32px", *options, "--work-dir", "work_dirs/data") == 0
    shutil.move("work_dirs/data/epoch_2.pth", "unbroken.pth")
    assert run("train", *options, "--resume") == 0
    assert same_weights("work_dirs/data/epoch_2.pth", "unbroken.pth")
