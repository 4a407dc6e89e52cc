"""The refining and regularising hooks, in real runs."""

import copy
import json
from pathlib import Path

import pytest
import torch
from mmengine.registry import RUNNERS
from new_process import two_ranks
from PIL import Image

import kanmix
from kanmix import KanmixError
from kanmix.checkpoints.file import read_checkpoint
from kanmix.cli import main
from kanmix.openmmlab.building import build_model
from kanmix.openmmlab.config import config_text, load_config
from kanmix.openmmlab.hooks.kan_form import averages

TO_SPLINES = [dict(epoch=1, num_bases=7), dict(epoch=2, num_bases=12, basis="BSpline", update_grid=True)]
TO_BUMPS = [dict(iter=3, num_bases=13), dict(share=0.6, num_bases=16, basis="RBF")]


def config(folder, steps=None, basis="RBF", hooks=(), **more):
    """Four epochs of two batches."""
    cfg = load_config("digits")
    patch = dict(patch_size=2, basis=dict(type=basis, num_bases=4 if basis == "RBF" else 8))
    if basis != "RBF":  # each new basis compiles its kernels, and the runs that start from RBFs cover that
        patch["path"] = "tiled"
    cfg.model.backbone.arch = dict(preset="tiny", dims=(4, 8), depths=(1, 1))
    cfg.model.backbone.mixer = dict(type="MultiPatchRBFKAN", patch=patch, global_map=dict(rank=2))
    cfg.model.head.in_channels = 8
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.update(batch_size=8, collate_fn=dict(type="default_collate"))
        loader.dataset.indices = 16
    cfg.train_dataloader.dataset.pipeline = cfg.val_dataloader.dataset.pipeline  # nothing random
    cfg.train_cfg.max_epochs = 4
    cfg.default_hooks.checkpoint.max_keep_ckpts = -1
    refining = [dict(type="KANRefineHook", steps=steps, tolerance=0.1)] if steps else []
    cfg.custom_hooks = [dict(type="EMAHook", momentum=0.3), *refining, *hooks]
    cfg.merge_from_dict(dict(work_dir=str(folder), log_level="ERROR", **more))
    return cfg


def train(cfg):
    runner = RUNNERS.build(cfg)
    runner.train()
    return runner


def saved(folder, epoch):
    return read_checkpoint(Path(folder, f"epoch_{epoch}.pth"))


def assert_everything_trains(folder):
    """In the last epoch, after the last refinement, in the model and in its average."""
    before, after = saved(folder, 3), saved(folder, 4)
    for part in ("state_dict", "ema_state_dict"):
        names = [
            name for name in after[part] if name.endswith(("spline_weight", "mu", "log_sigma", "scale_base"))
        ]
        assert names and not any(torch.equal(before[part][name], after[part][name]) for name in names)


@pytest.fixture(
    scope="module", params=[("RBF", TO_SPLINES), ("BSpline", TO_BUMPS)], ids=["to splines", "to bumps"]
)
def run(request, tmp_path_factory):
    basis, steps = request.param
    folder = tmp_path_factory.mktemp("refined")
    return folder, steps, basis, train(config(folder, steps, basis))


@pytest.mark.slow
def test_the_optimizer_and_the_average_follow(run):
    folder, steps, _, runner = run
    for model in (runner.model, averages(runner)[0].module):
        for layer in kanmix.kan_layers(model).values():
            assert (type(layer.basis).__name__, layer.basis.num_bases) == (
                steps[-1]["basis"],
                steps[-1]["num_bases"],
            )
    groups = {p: group for group in runner.optim_wrapper.optimizer.param_groups for p in group["params"]}
    assert groups.keys() == set(runner.model.parameters()) == runner.optim_wrapper.optimizer.state.keys()
    for name, parameter in runner.model.named_parameters():
        if ".basis." in name or "spline_weight" in name:
            assert groups[parameter]["weight_decay"] == (0 if ".basis." in name else 0.05)
    assert_everything_trains(folder)


@pytest.mark.slow
@pytest.mark.parametrize("epoch", [2, 3])
def test_a_resumed_run_ends_where_the_unbroken_one_does(run, epoch, tmp_path):
    folder, steps, basis, _ = run
    train(config(tmp_path, steps, basis, resume=True, load_from=str(folder / f"epoch_{epoch}.pth")))
    for part in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(saved(tmp_path, 4)[part], saved(folder, 4)[part], rtol=0, atol=0)


def test_a_refined_checkpoint_tests_and_predicts(run, tmp_path, capsys):
    folder, _, _, runner = run
    files = [str(folder / "config.py"), str(folder / "epoch_4.pth")]
    out = ["--work-dir", str(tmp_path), "--out", str(tmp_path / "metrics.json"), "--out-item", "metrics"]
    assert main(["test", *files, *out]) == 0
    top5 = runner.message_hub.get_scalar("val/accuracy/top5").current()
    assert json.loads((tmp_path / "metrics.json").read_text())["accuracy/top5"] == top5
    Image.new("L", (8, 8), 90).save(tmp_path / "grey.png")
    capsys.readouterr()
    assert main(["predict", *files, str(tmp_path / "grey.png"), "--json"]) == 0
    scores = (
        copy.deepcopy(averages(runner)[0].module)
        .cpu()
        .eval()(torch.full((1, 1, 16, 16), (90 - 78) / 96))
        .softmax(1)
    )
    assert json.loads(capsys.readouterr().out)[0]["predictions"][0]["score"] == pytest.approx(
        scores.max().item()
    )


def test_a_new_run_starts_from_a_refined_checkpoint(run, tmp_path):
    folder, steps, basis, _ = run
    runner = train(config(tmp_path, basis=basis, init_from=str(folder / "epoch_4.pth")))
    assert {layer.basis.num_bases for layer in kanmix.kan_layers(runner.model).values()} == {
        steps[-1]["num_bases"]
    }
    assert_everything_trains(tmp_path)


def test_mmengines_own_runner_refines_and_resumes(tmp_path):
    plain = dict(runner_type="Runner")
    train(config(tmp_path, TO_SPLINES, **plain))
    train(config(tmp_path / "on", TO_SPLINES, resume=True, load_from=str(tmp_path / "epoch_3.pth"), **plain))
    weights = [saved(folder, 4)["state_dict"] for folder in (tmp_path, tmp_path / "on")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_pruned_contrast_kan_is_refined_penalised_and_resumed(tmp_path):
    steps = [dict(epoch=1, num_bases=8), dict(epoch=2, num_bases=16, basis="RBF", update_grid=True)]

    def contrast(folder, **more):
        cfg = config(folder, steps, hooks=[dict(type="KANRegularizerHook", l1=0.1)], **more)
        cfg.model.backbone.mixer, cfg.custom_hooks[1].tolerance = "ContrastKAN", None
        return cfg

    model = build_model(contrast(tmp_path))
    pruned = kanmix.prune_edges(model, torch.randn(4, 1, 16, 16), amount=0.5)
    torch.save(model.state_dict(), tmp_path / "pruned.pt")
    runner = train(contrast(tmp_path / "whole", load_from=str(tmp_path / "pruned.pt")))
    for each in (runner.model, averages(runner)[0].module):
        layers = kanmix.kan_layers(each).values()
        assert {layer.basis.mu.shape[1] for layer in layers} == {16}
        assert sum((layer.mask == 0).sum() for layer in layers) == pruned
    assert_everything_trains(tmp_path / "whole")
    train(contrast(tmp_path / "on", resume=True, load_from=str(tmp_path / "whole/epoch_3.pth")))
    for part in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(
            *(saved(tmp_path / name, 4)[part] for name in ("on", "whole")), rtol=0, atol=0
        )


RANK_SCRIPT = """
import sys, torch, kanmix
from mmengine import Config
from mmengine.registry import RUNNERS

resumed = dict(work_dir="resumed", resume=True, load_from="run/epoch_3.pth")
for options in ({}, resumed):
    cfg = Config.fromfile(sys.argv[1])
    cfg.merge_from_dict(options)
    runner = RUNNERS.build(cfg)
    runner.train()
    torch.save(runner.model.module.state_dict(), f"{runner.work_dir}/rank{runner.rank}.pt")
    torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_stay_equal_and_resume(tmp_path):
    steps = [dict(epoch=1, num_bases=13, update_grid=True), dict(epoch=2, num_bases=16, basis="RBF")]
    cfg = config(
        tmp_path / "run", steps, "BSpline", [dict(type="KANRegularizerHook", l1=0.1)], launcher="pytorch"
    )
    cfg.train_dataloader.batch_size, cfg.custom_hooks[1].tolerance = 4, None
    (tmp_path / "config.py").write_text(config_text(cfg))
    (tmp_path / "ranks.py").write_text(RANK_SCRIPT)
    two_ranks("ranks.py", "config.py", cwd=tmp_path)
    first, *others = (read_checkpoint(file) for file in tmp_path.glob("*/rank*.pt"))
    torch.testing.assert_close(others, [first] * 3, rtol=0, atol=0)
    assert_everything_trains(tmp_path / "run")


def test_the_penalty_is_logged_and_lowers_what_it_weighs(tmp_path):
    runners = [
        train(config(tmp_path / name, hooks=hooks, optim_wrapper=dict(optimizer=dict(lr=0.02))))
        for name, hooks in dict(free=[], held=[dict(type="KANRegularizerHook", smoothness=1)]).items()
    ]
    free, held = (kanmix.regularization(runner.model, smoothness=1) for runner in runners)
    assert held < free / 2
    assert runners[1].message_hub.get_scalar("train/loss_kan").current() > 0
    assert not runners[1].model._forward_hooks


@pytest.mark.parametrize(
    "hook, cause",
    [
        (dict(type="KANRefineHook", steps=[]), "steps must list"),
        (dict(type="KANRefineHook", steps=[dict(epochs=1)]), "Did you mean 'epoch'"),
        (dict(type="KANRefineHook", steps=[dict(num_bases=9)]), "exactly one of"),
        (dict(type="KANRefineHook", steps=[dict(epoch=4, num_bases=9)]), "run ends after 8"),
        (dict(type="KANRefineHook", steps=[dict(epoch=3, num_bases=2, basis="BSpline")]), "num_bases > 3"),
        (dict(type="KANRegularizerHook"), "needs a weight"),
    ],
)
def test_a_bad_schedule_fails_before_training(hook, cause, tmp_path):
    with pytest.raises(KanmixError, match=cause):
        train(config(tmp_path, hooks=[hook]))
    assert not list(tmp_path.glob("*.pth"))
