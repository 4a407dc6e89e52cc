"""Runs that are stopped, repeated, or go wrong, in this process."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, TRANSFORMS
from run_cases import run, same_weights, saved_weights

from kanmix.checkpoints.run_folder import best_checkpoint, latest_checkpoint
from kanmix.data.reader import describe
from kanmix.openmmlab.config import config_text, load_config

pytestmark = pytest.mark.usefixtures("scratch")


@HOOKS.register_module(force=True)
class MishapHook(Hook):
    """Calls the function `action` once, after the given step."""

    step, action = None, None

    def after_train_iter(self, runner, **_):
        if runner.iter + 1 == MishapHook.step:
            MishapHook.step = None
            MishapHook.action(runner)


def train_with_mishap(colour_run, step, action, *options, hooks=""):
    """An epoch has three steps."""
    MishapHook.step, MishapHook.action = step, action
    Path("mishap.py").write_text(
        f"_base_ = [{str(colour_run.config)!r}]\ncustom_hooks = [dict(type='MishapHook'), {hooks}]"
    )
    return run(
        "train", "mishap.py", "--work-dir", "my run", *(["--cfg-options", *options] if options else [])
    )


def interrupt(runner):
    raise KeyboardInterrupt


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


LASTING_WORKERS = [
    "memory_for_images=0",
    "train_dataloader.num_workers=2",
    "train_dataloader.persistent_workers=True",
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options, hooks",
    [
        (["randomness.seed=7"], "dict(type='EMAHook', momentum=0.1)"),
        (["optim_wrapper.accumulative_counts=2"], ""),
        (LASTING_WORKERS, ""),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(options, hooks, colour_run, capsys):
    assert train_with_mishap(colour_run, None, None, *options, hooks=hooks) == 0
    os.rename("my run", "unbroken")
    assert train_with_mishap(colour_run, 5, interrupt, *options, hooks=hooks) == 130
    command = shlex.split(capsys.readouterr().err.splitlines()[-1])
    assert command[0] == "kanmix" and run(*command[1:]) == 0
    assert "resumed epoch: 1" in capsys.readouterr().out
    assert same_weights("my run/epoch_3.pth", "unbroken/epoch_3.pth")
    assert best_checkpoint(Path("my run")).name == best_checkpoint(Path("unbroken")).name


@pytest.mark.slow
def test_a_run_with_no_seed_resumes_with_the_one_that_it_drew(colour_run):
    assert train_with_mishap(colour_run, None, None, "randomness.seed=None") == 0
    assert run("train", "my run/config.py", "--work-dir", "again", "--resume", "my run/epoch_1.pth") == 0
    assert same_weights("again/epoch_3.pth", "my run/epoch_3.pth")


@TRANSFORMS.register_module(force=True)
class CountImages:
    count = 0

    def __call__(self, results):
        CountImages.count += 1
        return results


@pytest.mark.parametrize("sampler", ["InfiniteSampler", "DefaultSampler"])
def test_a_run_of_iterations_resumes_exactly_and_reads_no_past_batch(sampler, colour_run):
    cfg = load_config(colour_run.config)
    cfg.train_cfg = dict(by_epoch=False, max_iters=7, val_interval=7)
    cfg.default_hooks.checkpoint.update(by_epoch=False, interval=4)
    cfg.train_dataloader.update(num_workers=0, sampler=dict(type=sampler, shuffle=True))
    cfg.train_dataloader.dataset.pipeline.insert(0, dict(type="CountImages"))
    Path("steps.py").write_text(config_text(cfg))
    assert run("train", "steps.py", "--work-dir", "unbroken") == 0
    CountImages.count = 0
    assert run("train", "steps.py", "--work-dir", "resumed", "--resume", "unbroken/iter_4.pth") == 0
    assert same_weights("resumed/iter_7.pth", "unbroken/iter_7.pth") and CountImages.count == 3 * 8


def test_resuming_a_finished_run_reports_its_result(colour_run, capsys):
    shutil.copytree(colour_run.work, "copy")
    assert latest_checkpoint(Path("copy")) == Path("copy/epoch_3.pth")
    assert run("train", colour_run.config, "--work-dir", "copy", "--resume") == 0
    assert "validation top-1 (%): 100" in capsys.readouterr().out


@pytest.mark.parametrize(
    "flags, message",
    [
        ([], "holds an earlier run's checkpoints"),
        (["--resume", "copy/epoch_1.pth"], "holds an earlier run's checkpoints"),
        (
            ["--resume", "--cfg-options", "optim_wrapper.optimizer.lr=1e-6"],
            "optimizer.lr = 0.02, which resuming",
        ),
        (["--resume", "--cfg-options", "param_scheduler.warmup=0.5"], "param_scheduler.warmup = 0.1"),
        (["--resume", "--cfg-options", "randomness.seed=1"], "randomness.seed = 0"),
        (["--resume", "--auto-scale-lr"], "auto_scale_lr.enable = False"),
        (["--resume", "--epochs", 9], "a schedule of 9 steps, and this run has 27"),
        (
            ["--resume", "--cfg-options", "train_dataloader.dataset.classes=[red,green,blue]"],
            "in another order",
        ),
        (["--resume", "--cfg-options", "model.backbone.mixer=Pooling"], "does not fit the model"),
    ],
)
def test_a_second_run_leaves_the_first_alone(flags, message, colour_run, capsys):
    before = contents(shutil.copytree(colour_run.work, "copy"))
    assert run("train", colour_run.config, "--work-dir", "copy", *flags) == 1
    assert message in capsys.readouterr().err and contents("copy") == before


def test_by_default_each_run_gets_a_folder_and_resume_finds_the_last(colour_run, capsys):
    command = ["train", colour_run.source, "--data", colour_run.data, "--epochs", 1]
    assert run(*command) == run(*command) == run(*command, "--resume") == 0
    assert sorted(os.listdir("work_dirs")) == ["colours_data", "colours_data-2"]
    assert f"Loaded {Path.cwd()}/work_dirs/colours_data-2/epoch_1.pth" in capsys.readouterr().out


def test_two_runs_cannot_share_a_folder(colour_run, capsys):
    os.mkdir("busy")
    with FileLock("busy/.lock"):
        assert run("train", colour_run.config, "--work-dir", "busy") == 1
    assert "Another run is using" in capsys.readouterr().err


def test_a_branched_run_deletes_nothing_of_its_parent(colour_run):
    keeping = ["default_hooks.checkpoint.save_best=auto", "default_hooks.checkpoint.rule=less"]
    assert (
        train_with_mishap(colour_run, 8, interrupt, *keeping, "default_hooks.checkpoint.max_keep_ckpts=1")
        == 130
    )
    parent = torch.load("my run/epoch_2.pth", weights_only=True)
    parent["message_hub"]["runtime_info"]["best_score"] = 101  # so that the branch finds a better one
    torch.save(parent, "my run/epoch_2.pth")
    before = contents("my run")
    assert run("train", "my run/config.py", "--work-dir", "branch", "--resume", "my run/epoch_2.pth") == 0
    assert contents("my run") == before and list(Path("branch").glob("best_*.pth"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_keeps_the_previous_checkpoint(colour_run, capsys):
    def fill_disk(runner):
        os.symlink("/dev/full", "my run/epoch_2.pth.partial")

    assert train_with_mishap(colour_run, 4, fill_disk, "default_hooks.checkpoint.max_keep_ckpts=1") == 1
    assert "epoch_2.pth: No space left on device" in capsys.readouterr().err
    assert [file.name for file in Path("my run").glob("epoch*")] == ["epoch_1.pth"]
    assert run("train", "my run/config.py", "--resume") == 0
    assert [file.name for file in Path("my run").glob("epoch*")] == ["epoch_3.pth"]
    assert same_weights("my run/epoch_3.pth", colour_run.checkpoint)


@pytest.mark.parametrize(
    "step, message", [(4, "The loss is nan at step 5"), (6, "Weights are no longer finite")]
)
def test_divergence_stops_the_run_before_a_good_checkpoint_goes(step, message, colour_run, capsys):
    def diverge(runner):
        runner.model.backbone.stem.weight.data.fill_(torch.nan)

    assert train_with_mishap(colour_run, step, diverge, "default_hooks.checkpoint.max_keep_ckpts=1") == 1
    assert message in capsys.readouterr().err
    assert all(value.isfinite().all() for value in saved_weights(latest_checkpoint(Path("my run"))).values())


def test_the_config_text_in_a_checkpoint_never_runs(colour_run):
    checkpoint = torch.load(colour_run.work / "epoch_2.pth", weights_only=True)
    checkpoint["meta"].update(cfg="open('ran', 'w')", config="open('ran', 'w')")
    torch.save(checkpoint, "given.pth")
    assert run("train", colour_run.config, "--work-dir", "w", "--resume", "given.pth") == 0
    assert run("test", colour_run.config, "given.pth", "--work-dir", "t") == 0
    assert run("predict", colour_run.config, "given.pth", colour_run.data / "val/red/0.png") == 0
    assert not os.path.exists("ran")


@pytest.mark.parametrize("name", ["config.py", "curves.png", "last_checkpoint"])
def test_a_users_file_is_never_replaced(name, colour_run, capsys):
    Path(name).write_text("mine")
    assert run("train", colour_run.config, "--work-dir", ".") == 1
    assert f"{name} exists already" in capsys.readouterr().err and contents(".") == {name: b"mine"}


def test_a_config_that_was_edited_stays_as_it_is_and_one_that_was_not_is_replaced(colour_run):
    assert train_with_mishap(colour_run, 1, interrupt, "randomness.seed=5") == 130
    assert train_with_mishap(colour_run, 5, interrupt) == 130
    config = Path("my run/config.py")
    assert load_config(config).randomness.seed == 0
    config.write_text(edited := config.read_text() + "# my notes\n")
    assert run("train", "my run", "--resume") == 0 and config.read_text() == edited


def test_the_best_checkpoint_outlives_the_old_ones_and_is_what_the_run_means(colour_run, capsys):
    def spoil(runner):
        runner.model.head.fc.bias.data[0] = 1e4

    assert train_with_mishap(colour_run, 7, spoil, "default_hooks.checkpoint.max_keep_ckpts=1") == 0
    assert "33.33 at the end; the best was 100, at epoch 2" in capsys.readouterr().out
    os.rename("my run", "moved")
    assert sorted(file.name for file in Path("moved").glob("*.pth")) == [
        "best_accuracy_top1_epoch_2.pth",
        "epoch_3.pth",
    ]
    assert run("test", "moved") == 0 and "accuracy/top1: 100" in capsys.readouterr().out
    assert not Path("my run").exists()


def test_under_a_loss_scaler_an_overflow_costs_one_step(colour_run):
    def overflow_once(runner):
        def overflow(module, inputs, output):
            handle.remove()
            return output * torch.inf

        handle = runner.model.backbone.stem.register_forward_hook(overflow)

    half = [
        "optim_wrapper.type=AmpOptimWrapper",
        "optim_wrapper.dtype=float16",
        "optim_wrapper.loss_scale={'init_scale': 8.0}",
    ]
    assert (
        train_with_mishap(colour_run, 4, overflow_once, *half, "model.backbone.mixer=MultiPatchRBFKANPlus")
        == 0
    )
    saved = torch.load("my run/epoch_3.pth", weights_only=True)
    assert all(value.isfinite().all() for value in saved["state_dict"].values())
    assert saved["optimizer"]["loss_scaler"]["scale"] == 4 and saved["optimizer"]["state"][0]["step"] == 8


@pytest.mark.slow
def test_pictures_that_we_write_into_a_data_folder_do_not_become_classes(colour_run):
    shutil.copytree(colour_run.data / "train", "photos")
    before = describe(Path("photos"), "classes").classes
    assert run("test", colour_run.work, "--work-dir", "log", "--show-dir", "photos/shown") == 0
    assert run("explain", colour_run.work, "--out", "photos/explained", "--samples", 2) == 0
    assert describe(Path("photos"), "classes").classes == before
