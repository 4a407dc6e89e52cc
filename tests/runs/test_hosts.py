"""`kanmix train` from pretrained weights: hosts, new mixers in them, earlier runs and PoolFormer."""

import re
import shutil
from pathlib import Path

import pytest
import timm
import torch
from dense_data import write_coco, write_masks
from host_cases import KINDS, publish
from new_process import two_ranks
from PIL import Image
from run_cases import config_for, model_input, predictor_of, run, same_weights, saved_weights, write_folder

import kanmix
from kanmix.checkpoints.file import read_checkpoint
from kanmix.openmmlab.building import build_model
from kanmix.openmmlab.config import config_text, load_config, nested_dicts
from kanmix.openmmlab.timm_backbone import TimmBackbone

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.slow]
PLUS = "MultiPatchRBFKANPlus"
BRIEF = ["--cfg-options", "custom_hooks.0.steps=3", "custom_hooks.0.batch_size=4"]
#: No step moves a weight, so the checkpoint shows what the run started from.
STILL = ["--epochs", 1, "--no-validate", "--cfg-options", "optim_wrapper.optimizer.lr=0"]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    return {kind: publish(kind, tmp_path_factory.mktemp(kind)) for kind in KINDS}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return dict(classes=write_folder(root / "c"), boxes=write_coco(root / "b"), masks=write_masks(root / "m"))


@pytest.fixture(scope="module")
def swapped_run(tmp_path_factory, data):
    """Its host's folder is gone."""
    root = tmp_path_factory.mktemp("swapped")
    flags = ["--host", publish("vit", root / "host"), "--mixer", PLUS, "--epochs", 2, *BRIEF]
    assert run("train", "--data", data["classes"], "--work-dir", root / "run", *flags) == 0
    shutil.rmtree(root / "host")
    return root / "run"


def backbone_of(file):
    weights = saved_weights(file)
    return {key.removeprefix("backbone."): weights[key] for key in weights if key.startswith("backbone.")}


def assert_loaded(weights, source):
    """All but BatchNorm's statistics, which any training moves."""
    keys = [key for key in weights if not re.search("running_|num_batches|^out_norms", key)]
    assert keys and all(torch.equal(weights[key], source[key]) for key in keys)


@pytest.mark.parametrize(("kind", "size"), [("vit", None), ("vit", 48), ("convnext", 64), ("resnet", None)])
def test_a_host_gets_its_own_weights_and_preprocessing(kind, size, hosts, data):
    flags = ["--host", hosts[kind], *(["--size", size] if size else []), *STILL]
    assert run("train", "--data", data["classes"], "--work-dir", "w", *flags) == 0
    sizes = dict(img_size=size) if kind == "vit" else {}
    original = timm.create_model(hosts[kind], pretrained=True, **sizes)
    assert_loaded(backbone_of("w/epoch_1.pth"), original.state_dict())
    transform = timm.data.create_transform(
        **timm.data.resolve_data_config(dict(img_size=size), model=original)
    )
    image = data["classes"] / "val/red/2.png"
    ours = model_input(predictor_of("w"), image)
    torch.testing.assert_close(ours[0].cpu(), transform(Image.open(image)))
    assert "Flip" not in Path("w/config.py").read_text()


def test_a_host_learns_from_memory_and_needs_no_advice(hosts, data, capsys):
    flags = ["--host", hosts["convnext"], "--mirror", "--cfg-options", "train_dataloader.batch_size=8"]
    assert run("train", "--data", data["classes"], "--work-dir", "w", *flags) == 0
    shown = capsys.readouterr().out
    assert "top-1 (%): 100" in shown and "held in memory" in shown and "--host" not in shown
    assert "RandomFlip" in Path("w/config.py").read_text()
    assert run("train", "--data", data["classes"], "--epochs", 1) == 0
    assert capsys.readouterr().out.count("--host") == 1


def test_a_graft_starts_with_the_hosts_outputs_and_learns_at_the_new_rate(hosts, data):
    flags = ["--host", hosts["convnext"], "--mixer", PLUS, "--graft", "--where", "stages.[12]"]
    cfg = config_for(data=data["classes"], host=hosts["convnext"], mixer=PLUS, graft=True)
    (model := build_model(cfg).eval()).init_weights()
    original, x = (
        timm.create_model(hosts["convnext"], pretrained=True, num_classes=0),
        torch.randn(2, 3, 32, 32),
    )
    assert torch.equal(model.backbone(x)[0], original.eval()(x)) and not cfg.get("custom_hooks")

    assert run("train", "--data", data["classes"], "--work-dir", "w", "--epochs", 1, *flags) == 0
    names = [name for name, _ in kanmix.load_model("w").named_parameters()]
    assert {name.split(".")[2] for name in names if "graft" in name} == {"1", "2"}
    groups = read_checkpoint("w/epoch_1.pth")["optimizer"]["param_groups"]
    recipe = cfg.optim_wrapper
    for name, group in zip(names, groups, strict=True):
        factor = 1 if "graft" in name or name.startswith("head") else recipe.paramwise_cfg.host_lr_mult
        assert group["initial_lr"] == pytest.approx(recipe.optimizer.lr * factor), name


def test_new_mixers_are_distilled_before_the_first_step(hosts, data):
    original, x = timm.create_model(hosts["vit"], pretrained=True, num_classes=0).eval(), []
    for steps in (1, 40):
        flags = ["--host", hosts["vit"], "--mixer", "SepConv", *STILL, f"custom_hooks.0.steps={steps}"]
        assert run("train", "--data", data["classes"], "--work-dir", steps, *flags) == 0
        model = predictor_of(str(steps))
        images = model_input(model, *data["classes"].glob("val/*/*"))
        x.append((model.model.backbone(images)[0] - original(images)).norm())
    assert x[1] < 0.5 * x[0]


def test_a_run_works_without_its_host_and_resumes_exactly(swapped_run, data, capsys):
    shutil.copytree(swapped_run, "w")
    for file in [*Path("w").glob("*epoch_2.pth"), Path("w/last_checkpoint")]:
        file.unlink()
    assert run("train", "w", "--resume") == 0 and "Distilling" not in capsys.readouterr().out
    assert same_weights("w/epoch_2.pth", swapped_run / "epoch_2.pth")
    for command in (
        "test w",
        f"predict w {data['classes']}/val",
        "explain w --out e",
        "export w --out m.pt2",
    ):
        assert run(*command.split()) == 0


def test_the_config_and_the_same_flags_repeat_a_run(hosts, data):
    command = [
        "train",
        "--data",
        data["classes"],
        "--host",
        hosts["swin"],
        "--mixer",
        PLUS,
        "--epochs",
        2,
        *BRIEF,
    ]
    assert run(*command, "--work-dir", "w") == 0
    assert run("train", "w/config.py", "--work-dir", "again") == 0
    assert same_weights("again/epoch_2.pth", "w/epoch_2.pth")
    Path("w/epoch_2.pth").unlink()
    assert run(*command, "--work-dir", "w", "--resume") == 0
    assert same_weights("again/epoch_2.pth", "w/epoch_2.pth")


def test_two_processes_distil_to_the_same_model(hosts, data):
    Path("check.py").write_text(
        "import torch, mmengine\n"
        "@mmengine.HOOKS.register_module()\n"
        "class Save(mmengine.hooks.Hook):\n"
        "    def after_train(self, runner):\n"
        "        torch.save(dict(runner.model.named_parameters()), f'{runner.rank}.pt')\n"
    )
    hooks = "custom_hooks=[dict(type=DistillHook, steps=2), dict(type=Save)]"
    flags = ["--host", hosts["vit"], "--mixer", PLUS, "--epochs", "1", "--plugin", "check.py"]
    flags += ["--data", data["classes"], "--launcher", "pytorch", "--cfg-options", hooks]
    two_ranks("-m", "kanmix", "train", *flags)
    torch.testing.assert_close(torch.load("0.pt"), torch.load("1.pt"), rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_maps_have_their_strides_at_any_size_and_leave_no_parameter_unused(kind, hosts):
    cfg = config_for(load_config("fpn_convnext-atto_masks"), host=hosts[kind])
    (backbone := build_model(cfg).backbone).init_weights()
    maps = backbone(torch.randn(2, 3, 64, 96))
    widths = cfg.model.neck.in_channels
    assert [x.shape[1:] for x in maps] == [
        (c, 64 // s, 96 // s) for c, s in zip(widths, (4, 8, 16, 32), strict=True)
    ]
    sum(x.square().sum() for x in maps).backward()
    assert [name for name, parameter in backbone.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize(
    ("task", "config", "kind", "flags"),
    [
        ("boxes", [], "convnext", ["--mixer", PLUS, "--graft"]),
        ("boxes", ["retinanet_vik-tiny_bccd"], "vit", ["--mixer", PLUS, *BRIEF]),
        ("masks", [], "swin", ["--mixer", PLUS, *BRIEF]),
        ("masks", ["fpn_vik-tiny_masks"], "resnet", []),
        ("classes", ["vik-tiny_1xb64_cifar10"], "convnext", []),
    ],
)
def test_every_task_with_and_without_a_config(task, config, kind, flags, hosts, data):
    options = ["--data", data[task], "--host", hosts[kind], "--size", 64, "--epochs", 1, "--work-dir", "w"]
    assert run("train", *config, *options, *flags) == 0
    cfg, image = load_config("w"), next(data[task].rglob("val/**/*.*g"))
    recipe = cfg.optim_wrapper
    assert recipe.optimizer.lr * recipe.paramwise_cfg.host_lr_mult <= 3.001e-4
    steps = nested_dicts(cfg.test_dataloader.dataset.pipeline)
    assert any(
        64 in (step.get("crop_size"), *torch.tensor(step.get("scale", 0)).view(-1)[:1]) for step in steps
    )
    assert run("predict", "w", image) == 0


def test_grey_images_in_a_named_config(hosts):
    few = [f"{key}_dataloader.dataset.indices=8" for key in ("train", "val")]
    assert run("train", "digits", "--host", hosts["convnext"], "--epochs", 1, "--cfg-options", *few) == 0
    assert kanmix.load_model("work_dirs/digits").backbone.stem[0].in_channels == 1


@pytest.mark.parametrize("task", ["classes", "boxes", "masks"])
@pytest.mark.parametrize("source", ["host", "vik"])
def test_a_classifier_starts_the_backbone_of_any_task(task, source, swapped_run, colour_run, data, capsys):
    start = swapped_run if source == "host" else Path("vik")
    if source == "vik":
        assert run("train", "--data", data["classes"], "--epochs", 1, "--work-dir", start) == 0
    assert run("train", "--data", data[task], "--init", start, "--work-dir", "w", *STILL) == 0
    assert_loaded(backbone_of("w/epoch_1.pth"), backbone_of(next(start.glob("best_*"))))
    assert "Distilling" not in capsys.readouterr().out


def test_init_cfg_takes_a_runs_folder(data):
    assert run("train", "--data", data["classes"], "--epochs", 1, "--work-dir", "start") == 0
    own = [
        "model.backbone.arch=contrast_tiny",
        "model.backbone.init_cfg=dict(type=Pretrained, checkpoint=start)",
    ]
    assert run("train", "--data", data["masks"], "--work-dir", "w", *STILL, *own) == 0
    assert_loaded(backbone_of("w/epoch_1.pth"), backbone_of("start/epoch_1.pth"))


def test_a_fine_tuned_host_teaches_its_new_mixers(hosts, data):
    options = ["train", "--data", data["classes"], "--epochs", 1]
    assert run(*options, "--host", hosts["vit"], "--work-dir", "host") == 0
    assert (
        run(*options, "--init", "host", "--mixer", PLUS, "--size", 48, "--work-dir", "w", *STILL, *BRIEF[1:])
        == 0
    )
    tuned, swapped = backbone_of("host/epoch_1.pth"), backbone_of("w/epoch_1.pth")
    assert torch.equal(swapped["patch_embed.proj.weight"], tuned["patch_embed.proj.weight"])
    assert any(".mixer." in key for key in swapped) and swapped["pos_embed"].shape[1] == 37


def test_with_no_network_a_file_serves(data, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    command = ["train", "--data", data["classes"], "--work-dir", "w", "--size", 32, *STILL, "--host"]
    for name in ("test_vit.r160_in1k", "hf-hub:timm/test_vit.r160_in1k"):
        assert run(*command, name) == 1
        assert re.search("local-dir:FOLDER.*--init FILE", capsys.readouterr().err)
    torch.save((weights := timm.create_model("test_vit", num_classes=7).state_dict()), "mine.pth")
    assert run(*command, "test_vit2", "--init", "mine.pth") == 1
    assert "mine.pth does not fit" in capsys.readouterr().err
    assert run(*command, "test_vit", "--init", "mine.pth") == 0
    started = backbone_of("w/epoch_1.pth")
    assert started.pop("pos_embed").shape[1] == 5
    assert_loaded(started, weights)


def test_a_deeper_models_weights_are_refused():
    torch.save(timm.create_model("test_vit", depth=7).state_dict(), "deep.pth")
    backbone = TimmBackbone("test_vit", init_cfg=dict(type="Pretrained", checkpoint="deep.pth"))
    with pytest.raises(kanmix.KanmixError, match=r"No place in the model: blocks\.6"):
        backbone.init_weights()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--size 4", "--size must be"),
        ("--graft --host {vit}", "Name one with --mixer"),
        ("--where blocks.0 --host {vit}", "Name one with --mixer"),
        ("--mixer Pooling --graft", "are for a --host"),
        ("--host deit_tiny_patch16_22", "Did you mean 'deit_tiny_patch16_224'"),
        ("--host local-dir:nowhere", "timm cannot load"),
        ("--host {vit} --size 0", "must be a whole number"),
        ("--host {convnext} --size 8", "does not run at 8×8"),
        ("--host {vit} --mixer Pooling --where layers.0", "matches no site"),
        ("--init {run} --mixer Pooling", "has its new mixers already"),
        ("--host {vit} --cfg-options optim_wrapper.paramwise_cfg.host_lr=1", "Did you mean 'host_lr_mult'"),
        ("--cfg-options custom_hooks=[dict(type=DistillHook)]", "has no teacher"),
    ],
)
def test_mistakes_get_a_short_message(arguments, message, hosts, data, swapped_run, capsys):
    assert run("train", "--data", data["classes"], *arguments.format(run=swapped_run, **hosts).split()) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("config", "task"),
    [("retinanet_vik-plus-small_fpn_1x_coco", "boxes"), ("fpn_vik-small_8xb4-40k_ade20k-512x512", "masks")],
)
def test_full_size_configs_start_from_poolformer(config, task, data, capsys):
    sizes = dict(dims=[8, 16, 24, 32], depths=[1, 1, 1, 1])
    source = timm.models.MetaFormer(
        **sizes, downsample_norm=None, mlp_act=torch.nn.GELU, mlp_bias=True, res_scale_init_values=None,
        norm_layers=timm.layers.GroupNorm1, layer_scale_init_values=0.5, use_mlp_head=False,
    )  # fmt: skip
    torch.save(source.state_dict(), "poolformer.pth")
    cfg = load_config(config)
    cfg.model.backbone.update(arch=dict(preset=cfg.model.backbone.arch, **sizes), img_size=64)
    for part in nested_dicts([cfg.train_dataloader, cfg.model]):
        part.update({key: (64, 64) for key in ("scale", "crop_size", "size") if key in part})
        part.update({key: 8 for key in part if key.endswith("channels") and isinstance(part[key], int)})
    cfg.model.neck.in_channels = sizes["dims"][-len(cfg.model.neck.in_channels) :]
    cfg.model.get("decode_head", {})["in_channels"] = [8] * 4
    cfg.train_dataloader.update(num_workers=0, persistent_workers=False)
    cfg.train_cfg.update({"max_epochs": 1} if task == "boxes" else {"max_iters": 2})
    Path("small.py").write_text(config_text(cfg), encoding="utf-8")
    flags = ["--init", "poolformer.pth", "--work-dir", "w", *STILL[2:], "custom_hooks.0.steps=40"]
    assert run("train", "small.py", "--data", data[task], *flags) == 0
    losses = [float(loss) for loss in re.findall(r"step \d+/40  loss ([\d.]+)", capsys.readouterr().out)]
    assert losses[-1] < 0.5 * losses[0]
    started = backbone_of(next(Path("w").glob("*.pth")))
    assert torch.equal(started["stages.2.downsample.weight"], source.stages[2].downsample.conv.weight)
