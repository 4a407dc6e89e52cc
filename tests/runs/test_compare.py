import csv
import json
import shutil
import statistics

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from PIL import Image
from run_cases import config_for, run, same_weights, write_config, write_folder, write_image
from scipy import stats

from kanmix.checkpoints.run_folder import best_checkpoint
from kanmix.openmmlab.config import load_config
from kanmix.runs.compare.costs import Cost
from kanmix.runs.compare.fingerprint import run_fingerprint
from kanmix.runs.compare.results import write_results
from kanmix.runs.compare.table import Row, Table
from kanmix.runs.compare.trial import Trial, folder_stems

SEEN = []


@HOOKS.register_module(force=True)
class WatchInputs(Hook):
    """Records what the backbone gets in training, and may interrupt the second epoch."""

    interrupt = False

    def before_train(self, runner):
        SEEN.append(batches := [])
        runner.model.backbone.register_forward_pre_hook(
            lambda module, inputs: batches.append(inputs[0]) if module.training else None
        )

    def before_train_epoch(self, runner):
        if self.interrupt and runner.epoch == 1:
            raise KeyboardInterrupt


def config(path, mixer, extra=""):
    settings = f"model['backbone']['mixer'] = {mixer!r}\ncustom_hooks = [dict(type='WatchInputs')]\n"
    return write_config(path, settings + extra)


@pytest.fixture
def folder(scratch):
    SEEN.clear()
    write_folder(scratch / "data")
    config(scratch / "pool.py", "Pooling")
    return scratch


def compare(*arguments):
    return run("compare", *arguments, "--data", "data", "--work-dir", "out")


def results(folder, stem="comparison"):
    return json.loads((folder / "out" / f"{stem}.json").read_text())


@pytest.mark.slow
def test_a_comparison(folder, capsys):
    # Another depth draws more random numbers for drop path, which must not shift mixup's.
    config(folder / "conv.py", "DepthwiseConv", "model['backbone']['arch']['depths'] = [2, 1]")
    assert compare("pool.py", "conv.py", "--seeds", 2, "--epochs", 2) == 0
    pool_0, conv_0, pool_1, conv_1 = (torch.cat(batches) for batches in SEEN)
    assert len(pool_0) == 2 * 24 and torch.equal(pool_0, conv_0) and torch.equal(pool_1, conv_1)
    assert not torch.equal(pool_0, pool_1)

    pool, _ = rows = results(folder)
    # The stem, the step between the stages, two MLPs and the head.
    assert pool["multiply_adds"] == 64 * 27 * 16 + 16 * 144 * 16 + (64 + 16) * 2 * 16 * 64 + 16 * 3
    text = (folder / "out/comparison.md").read_text(encoding="utf-8")
    assert text in capsys.readouterr().out and Image.open(folder / "out/comparison.png").width > 500
    for row in rows:
        scores = [trial["score"] for trial in row["trials"]]
        assert f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}" in text
    trial = pool["trials"][1]
    checkpoint = folder / trial["folder"] / "epoch_2.pth"
    weights = torch.load(checkpoint, weights_only=True)["state_dict"]
    assert pool["parameters"] == sum(value.numel() for value in weights.values()) and trial["seconds"] > 0
    assert (
        run("test", checkpoint.with_name("config.py"), checkpoint, "--out", "m.json", "--out-item", "metrics")
        == 0
    )
    assert json.loads((folder / "m.json").read_text())["accuracy/top1"] == trial["score"]

    SEEN.clear()
    assert compare("conv.py", "pool.py", "--seeds", 2, "--epochs", 2) == 0
    assert not SEEN and [row["trials"] for row in results(folder)] == [row["trials"] for row in rows[::-1]]


@pytest.mark.slow
def test_a_finished_run_is_not_reused_once_anything_changes(folder):
    (folder / "compared_parts.py").write_text("STEP = 1")
    imports = "custom_imports = dict(imports=['kanmix', 'compared_parts'])"
    config(folder / "pool.py", "Pooling", imports)
    changes = [
        lambda: None,
        lambda: config(folder / "pool.py", "Identity", imports),
        lambda: write_image(folder / "data/val/red/0.png", (0, 0, 0)),
        lambda: (folder / "compared_parts.py").write_text("STEP = 2"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert compare("pool.py", "--seeds", 1, "--epochs", 1) == 0
        assert len(SEEN) == len(list(folder.glob("out/runs/*/result.json"))) == count


def test_an_interrupted_run_goes_on_to_the_same_weights(folder, monkeypatch, capsys):
    assert compare("pool.py", "--seeds", 1) == 0
    (folder / "out").rename("unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(WatchInputs, "interrupt", True)
        assert compare("pool.py", "--seeds", 1) == 130
    assert "same command again" in capsys.readouterr().err
    assert compare("pool.py", "--seeds", 1) == 0
    assert [len(batches) for batches in SEEN] == [9, 3, 6]
    assert same_weights(*folder.glob("*/runs/*/epoch_3.pth"))


def test_rates_are_chosen_without_the_validation_images(folder):
    shutil.rmtree(folder / "data/val")
    (folder / "data/val/red").mkdir(parents=True)
    (folder / "data/val/red/0.png").write_text("reading this would fail")
    assert compare("pool.py", "--seeds", 1, "--held-out", "--lr", 1e30, 2e-2, 1e-9) == 0
    (row,) = results(folder, "held_out")
    assert [trial["lr"] for trial in row["tuning"]] == [1e-9, 2e-2, 1e30] and row["tuning"][2][
        "score"
    ] is None
    assert row["trials"][0]["lr"] == 2e-2 and len(SEEN) == 4
    tuned, scored = (
        json.loads((folder / run["folder"] / "kanmix_data.json").read_text())[0]["splits"]
        for run in (row["tuning"][1], row["trials"][0])
    )
    assert {*tuned["train"]["files"], *tuned["val"]["files"]} == set(scored["train"]["files"])
    assert not set(scored["train"]["files"]) & set(scored["val"]["files"])


def test_new_weights_in_the_folder_that_a_run_starts_from_train_it_anew(colour_run, folder):
    shutil.copytree(colour_run.work, "start")
    pretrained = {"model.backbone.init_cfg": dict(type="Pretrained", checkpoint="start")}
    fingerprints = set()
    for count in (1, 2):
        assert (
            compare(colour_run.source, "--seeds", 1, "--epochs", 1, "--cfg-options", "load_from=start") == 0
        )
        assert len(list(folder.glob("out/runs/*/result.json"))) == count
        for options in (dict(init_from="start"), pretrained):
            cfg = config_for(load_config(colour_run.source), data="data", cfg_options=options)
            fingerprints.add(run_fingerprint(cfg, ""))
        shutil.copyfile("start/epoch_1.pth", best_checkpoint(folder / "start"))
    assert len(fingerprints) == 4


@pytest.mark.parametrize("padding", [0, 30])
def test_folders_keep_the_argument_in_which_the_rows_differ(padding):
    shared = "".join(f"argument_{number}=1, " for number in range(padding))
    rows = [f"dict(type=ContrastKAN, kernel_size=3, {shared}basis={basis})" for basis in ("RBF", "BSpline")]
    stems = folder_stems([*rows, "../猫"])
    assert stems[rows[0]].endswith("basis=RBF") and stems[rows[1]].endswith("basis=BSpline")
    assert stems["../猫"] == "猫" and max(map(len, stems.values())) <= 100


def test_the_chosen_rate_then_trains_on_every_image(folder):
    assert compare("pool.py", "--seeds", 1, "--lr", 2e-2, 1e-9) == 0
    assert [len(torch.cat(batches)) for batches in SEEN] == [3 * 18, 3 * 18, 3 * 24]
    assert results(folder)[0]["trials"][0]["lr"] == 2e-2


@pytest.mark.parametrize(
    "extra, arguments, message",
    [
        ("train_cfg = dict(max_epochs=5)", [], "equal terms: train_cfg.max_epochs is 3 in one and 5"),
        ("train_dataloader = dict(batch_size=4)", [], "train_dataloader.batch_size is 8"),
        ("del model['train_cfg']", [], "model.train_cfg.augments.0.alpha is 0.2 in one and None"),
        ("model['backbone']['mixer'] = 'Poling'", [], "Did you mean 'Pooling'"),
        ("val_dataloader = None", [], "validation data and optim_wrapper.optimizer.lr, and other lacks one"),
        ("optim_wrapper = None", [], "other.py has no optim_wrapper"),
        ("", ["./pool.py"], "named twice"),
        ("", ["--seeds", 0], "--seeds must be"),
        ("", ["--lr", "nan"], "--lr takes positive rates"),
        ("", ["--cfg-options", "randomness.seed=4"], "sets randomness.seed itself"),
    ],
)
def test_mistakes_are_named_before_anything_trains(extra, arguments, message, folder, capsys):
    assert compare("pool.py", config(folder / "other.py", "Identity", extra), *arguments) == 1
    assert message in capsys.readouterr().err and not (folder / "out").exists()


def row(name, *scores):
    trials = [Trial(seed, 0.01, score, 90, "CPU", "") for seed, score in enumerate(scores)]
    return Row(name, trials, [], Cost(10, 2_000_000, ("my_op",) * (name == "c"), 1.25, 2**20))


def test_odd_names_stay_text_and_a_diverged_seed_hides_the_mean(tmp_path):
    (tmp_path / "runs").mkdir()
    write_results(
        Table([row(r"=_a|<b>$\x$%", 50, 52, 57), row("proxy_b", 60, None, 1)], "Top-1", False), tmp_path
    )
    first, second = (
        " ".join(line.split()) for line in (tmp_path / "comparison.md").read_text().splitlines()[2:4]
    )
    assert (
        first
        == r"| =\_a\|\<b\>\$\\x\$% | 53.0 ± 3.6 | | 50.0, 52.0, 57.0 | 0.01 | 10 | 2.00 | 1.25 | 1.00 | 1.5 |"
    )
    assert second.startswith("| proxy_b | diverged | | 60.0, diverged, 1.0 |")
    name = r"=\_a\textbar{}\textless{}b\textgreater{}\$\textbackslash{}x\$\%"
    assert name + r" & 53.0 $\pm$ 3.6 &" in (tmp_path / "comparison.tex").read_text()
    with (tmp_path / "comparison.csv").open(encoding="utf-8-sig") as file:
        first, second = csv.DictReader(file)
    assert not first["name"].startswith("=_") and (float(first["mean"]), second["mean"]) == (53, "")
    assert Image.open(tmp_path / "comparison.png").format == "PNG"


def test_the_interval_is_welchs_and_uncounted_work_is_flagged():
    table = Table([row("a", 50, 52, 57), row("b", 60, 60.5, 62), row("c", 1, 1, 1)], "mIoU", True)
    wanted = stats.ttest_ind([60, 60.5, 62], [50, 52, 57], equal_var=False).confidence_interval()
    assert [table.values()[1][key] for key in ("low", "high")] == pytest.approx(wanted)
    assert "2.00†" in table.markdown() and "leaves out work in: c (my_op)" in table.markdown()


def test_a_file_that_someone_edited_is_left_alone(tmp_path):
    (tmp_path / "runs").mkdir()
    for score in (1, 2):
        write_results(Table([row("a", score)], "Top-1", False), tmp_path)
    assert len(list(tmp_path.glob("*.*"))) == 5
    (tmp_path / "comparison.tex").write_text("mine")
    write_results(Table([row("a", 3)], "Top-1", False), tmp_path)
    assert (tmp_path / "comparison.tex").read_text() == "mine" and "3.0" in (
        tmp_path / "comparison-2.md"
    ).read_text()


@pytest.mark.slow
def test_mixers_and_timm_models_need_no_config(folder):
    mixers = ["Identity", "wide=dict(type=Pooling, pool_size=5)", "test_resnet", "test_vit"]
    assert compare("--mixers", *mixers, "--seeds", 1, "--epochs", 1) == 0
    rows = results(folder)
    assert [row["name"] for row in rows] == ["Identity", "wide", "test_resnet", "test_vit"]
    backbones = [load_config(row["trials"][0]["folder"]).model.backbone for row in rows]
    assert backbones[1].mixer.pool_size == 5 and backbones[3].model_name == "test_vit"
    assert all(row["latency_ms"] > 0 and row["kept_bytes"] > 0 for row in rows)


@pytest.mark.slow
def test_runs_side_by_side_give_the_same_weights(folder):
    (folder / "side_parts.py").write_text(
        "import kanmix\n@kanmix.MIXERS.register_module()\nclass Mine(kanmix.mixers.Pooling): pass"
    )
    flags = "--plugin side_parts.py --mixers Mine --seeds 2 --epochs 1"
    command = [write_config(folder / "c.py"), *flags.split()]
    assert compare(*command, "--jobs", 1) == 0
    (folder / "out").rename("in turn")
    assert compare(*command, "--jobs", 2) == 0
    assert same_weights(*folder.glob("*/runs/*seed1*/epoch_1.pth"))
    assert len(list(folder.glob("out/runs/*/kanmix_plugins/side_parts.py"))) == 2
