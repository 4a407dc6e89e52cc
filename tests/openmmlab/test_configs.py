import math

import mmpretrain
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.optim import build_optim_wrapper
from mmengine.registry import PARAM_SCHEDULERS, DefaultScope
from run_cases import write_image

import kanmix
from kanmix.cost import count_multiply_adds, count_parameters
from kanmix.openmmlab.building import build_model
from kanmix.openmmlab.config import config_text, load_config, shipped_configs
from kanmix.openmmlab.schedule import set_epochs
from kanmix.recipes.parts import image_file_pipeline

# The swapped, detection and segmentation configs take their steps in the tests of those parts.
FOLDERS = ("vik", "ablation", "folder", "toolkit", "proxy")
CONFIGS = [name for name, path in shipped_configs().items() if path.parent.name in FOLDERS]


@pytest.fixture(autouse=True)
def mmpretrain_scope():
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        yield


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_every_config_takes_a_training_step(name, tmp_path):
    cfg = load_config(name)
    assert "kanmix" in cfg.custom_imports.imports
    model, image = build_model(cfg), write_image(tmp_path / "a.png", (200, 30, 30), size=(60, 50))
    wrapper = build_optim_wrapper(
        model, {key: cfg.optim_wrapper[key] for key in ("optimizer", "paramwise_cfg")}
    )
    pipeline = Compose(image_file_pipeline(cfg, cfg.train_dataloader.dataset.pipeline))
    before = model.backbone.stem.weight.clone()
    losses = model.train_step(default_collate([pipeline(dict(img_path=image, gt_label=1))]), wrapper)
    assert losses["loss"].isfinite() and not torch.equal(model.backbone.stem.weight, before)
    assert len(wrapper.optimizer.state) == len(list(model.parameters()))  # each one had a gradient
    decays = {
        id(p): group["weight_decay"] for group in wrapper.optimizer.param_groups for p in group["params"]
    }
    for key, parameter in model.named_parameters():
        is_exempt = any(part in key for part in (".basis.", "norm", "bias", "layer_scale", "act.scale"))
        assert decays[id(parameter)] == (0 if is_exempt else 0.05), key


def test_the_proxy_configs_differ_only_in_their_mixer():
    configs = [load_config(name).to_dict() for name in CONFIGS if name.startswith("proxy_")]
    mixers = {repr(cfg["model"]["backbone"].pop("mixer")) for cfg in configs}
    assert len(mixers) == len(configs) == 16 and all(cfg == configs[0] for cfg in configs)


@pytest.mark.parametrize("name", ["proxy_dwconv", "proxy_plus_mlp"])
def test_the_proxy_of_plus_costs_within_a_tenth_of(name):
    ours, theirs = (
        [count_parameters(model), count_multiply_adds(model.eval(), torch.zeros(1, 3, 32, 32))]
        for model in (build_model(load_config(each)) for each in ("proxy_plus", name))
    )
    assert ours == pytest.approx(theirs, rel=0.1)


def test_get_model_finds_ours():
    model = mmpretrain.get_model("vik-small_8xb128_in1k")
    assert sum(parameter.numel() for parameter in model.parameters()) == 13_672_188
    assert {name for name in CONFIGS if name.endswith(("in1k", "cifar10"))} <= set(
        mmpretrain.list_models("vik")
    )


def rates(scheduler_cfg, steps, peak=1e-3):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=peak)
    scheduler = PARAM_SCHEDULERS.build(dict(scheduler_cfg, optimizer=optimizer, end=steps))
    found = []
    for _ in range(steps):
        found.append(optimizer.param_groups[0]["lr"])
        optimizer.step(), scheduler.step()
    return np.array(found)


def test_the_imagenet_recipe():
    cfg = load_config("vik-base_8xb128_in1k")
    found = rates(cfg.param_scheduler, 10 * cfg.train_cfg.max_epochs, cfg.optim_wrapper.optimizer.lr)
    cosine = [1e-5 + (1e-3 - 1e-5) * (1 + math.cos(math.pi * step / 2950)) / 2 for step in range(2950)]
    np.testing.assert_allclose(found, [*np.linspace(0, 1e-3, 52)[1:-1], *cosine, *[1e-5] * 100])
    assert dict(cfg.auto_scale_lr) == dict(enable=True, base_batch_size=8 * cfg.train_dataloader.batch_size)


@pytest.mark.parametrize("steps", [1, 2, 10])
def test_a_run_of_any_length_reaches_the_peak_rate(steps):
    assert rates(load_config("digits").param_scheduler, steps).max() == 1e-3


def test_epochs_stretch_mmengines_own_schedules():
    schedule = [dict(type="LinearLR", end=5), dict(type="CosineAnnealingLR", begin=5, T_max=95, end=100)]
    for epochs, expected in [(20, [(None, 1, None), (1, 20, 19)]), (2, [(0, 2, 2)])]:
        cfg = Config(dict(train_cfg=dict(max_epochs=100), param_scheduler=schedule))
        set_epochs(cfg, epochs)
        assert [(s.get("begin"), s.end, s.get("T_max")) for s in cfg.param_scheduler] == expected


def test_users_text_stays_text_in_a_written_config(tmp_path):
    names = [
        "it's",
        'a "b"',
        "back\\slash",
        "{{$HOME:x}}",
        "{{ fileDirname }}",
        "{{_base_.x}}",
        "猫",
        "a\nb",
        "1",
    ]
    values = dict(
        model=dict(classes=names, pair=tuple(names), **{f"name{i}": name for i, name in enumerate(names)})
    )
    (tmp_path / "config.py").write_text(config_text(Config(values)), encoding="utf-8")
    assert load_config(tmp_path / "config.py").to_dict() == values


def test_a_config_saved_on_windows(tmp_path):
    (tmp_path / "config.py").write_bytes("\ufeff# é\r\nmodel = dict(type='X')\r\n\r\n".encode())
    assert load_config(tmp_path / "config.py").model.type == "X"


@pytest.mark.parametrize(
    "text, message",
    [
        ("model = dict(", "Cannot read the config .*SyntaxError"),
        ("_base_ = ['missing.py']", "missing.py"),
        ("custom_imports = dict(imports=['no_such_file'])", "no_such_file"),
        ("train_dataloder = dict()", "Did you mean 'train_dataloader'"),
    ],
)
def test_faults_in_a_config_file(text, message, tmp_path):
    (tmp_path / "config.py").write_text(text)
    with pytest.raises(kanmix.KanmixError, match=message):
        load_config(tmp_path / "config.py")
