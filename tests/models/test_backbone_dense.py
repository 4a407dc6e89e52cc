"""What mmdet and mmseg expect of a backbone."""

import copy

import pytest
import timm
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from torch import nn

from kanmix import KanmixError, ViK, load_weights
from kanmix.mixers.norms import norm_factory

ARCH = dict(dims=(8, 16, 24, 32), depths=(1, 1, 1, 1), layer_scale=0.5)
SIZES = [(64, 64), (37, 90), (100, 33)]


def backbone(**arguments):
    return ViK(**{"arch": ARCH, "img_size": 64, "out_indices": (0, 1, 2, 3), **arguments})


def loss_of(maps):
    return sum((m * torch.arange(m.numel()).view_as(m).sin()).mean() for m in maps)


@pytest.mark.parametrize("out_indices", [(0, 1, 2, 3), (1, 2, 3), (2, 0), (1,)])
def test_each_index_gives_a_normed_map_and_no_parameter_is_unused(out_indices):
    model = backbone(out_indices=out_indices)
    maps = model(5 * torch.randn(2, 3, 64, 96) + 3)
    assert [m.shape for m in maps] == [(2, ARCH["dims"][i], 16 >> i, 24 >> i) for i in out_indices]
    for m in maps:
        torch.testing.assert_close(m.flatten(1).mean(1), torch.zeros(2), atol=1e-4, rtol=0)
        torch.testing.assert_close(m.flatten(1).var(1, correction=0), torch.ones(2), atol=1e-3, rtol=0)
    loss_of(maps).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_a_different_size_in_every_batch_leaves_no_trace():
    model, first = backbone(), torch.randn(1, 3, 50, 70)
    state, before = copy.deepcopy(model.state_dict()), model(first)
    for size in SIZES:
        loss_of(model(torch.randn(2, 3, *size))).backward()
    torch.testing.assert_close(model.state_dict(), state, atol=0, rtol=0)
    torch.testing.assert_close(model(first), before, atol=0, rtol=0)


@pytest.mark.parametrize("frozen_stages", [-1, 0, 2])
@pytest.mark.parametrize("call_train", [False, True])
def test_frozen_stages_hold_from_the_start_and_after_train(frozen_stages, call_train):
    model = backbone(frozen_stages=frozen_stages, norm_cfg=dict(type="BN"))
    if call_train:
        model.eval().train()
    before = copy.deepcopy(model.state_dict())
    loss_of(model(torch.randn(2, 3, 64, 64))).backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    changed = {name for name, value in model.state_dict().items() if not value.equal(before[name])}
    parts = [("stem.",), *((f"stages.{i}.", f"out_norms.{i}.") for i in range(4))]
    moved = [any(name.startswith(part) for name in changed) for part in parts]
    assert moved == [index > frozen_stages for index in range(5)]


@pytest.mark.parametrize(("kind", "layer"), [("BN", nn.BatchNorm2d), ("SyncBN", nn.SyncBatchNorm)])
def test_norm_cfg_sets_every_norm(kind, layer):
    model = backbone(norm_cfg=dict(type=kind, requires_grad=False))
    norms = [m for m in model.modules() if "Norm" in type(m).__name__]
    assert [isinstance(norm, layer) for norm in norms] == [True] * 12
    assert not any(p.requires_grad for norm in norms for p in norm.parameters())
    images = torch.randn(2, 3, 40, 50)
    expected = model.eval()(images)
    torch.testing.assert_close(revert_sync_batchnorm(model)(images), expected)


@pytest.fixture
def process_group(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path / 'store'}", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("frozen_stages", [-1, 1])
@pytest.mark.parametrize("norm_cfg", [None, dict(type="BN")])
def test_with_cp_under_ddp_gives_the_plain_gradients(process_group, frozen_stages, norm_cfg):
    arguments = dict(frozen_stages=frozen_stages, norm_cfg=norm_cfg, drop_path_rate=0.3, out_indices=(1, 2))
    plain, saving = backbone(**arguments), backbone(**arguments, with_cp=True)
    saving.load_state_dict(plain.state_dict())
    parallel = nn.parallel.DistributedDataParallel(saving)
    for step, size in enumerate(SIZES):  # DDP reports an unused parameter at the next step
        for model in (plain, parallel):
            torch.manual_seed(step)
            loss_of(model(torch.randn(3, 3, *size))).backward()
    gradients = [{n: p.grad for n, p in m.named_parameters() if p.requires_grad} for m in (saving, plain)]
    torch.testing.assert_close(*gradients)


@pytest.fixture(params=["timm", "mmpretrain"])
def classifier(request, tmp_path):
    """A checkpoint at 32 px, and a function for the last map of the model that it holds."""
    if request.param == "timm":
        model = timm.create_model("vik_tiny", img_size=32, num_classes=5)
        features, wrap = model.forward_features, dict
    else:
        parts = dict(
            backbone=dict(type="ViK", arch="tiny", img_size=32),
            neck=dict(type="GlobalAveragePooling"),
            head=dict(type="LinearClsHead", in_channels=128, num_classes=5),
        )
        model = MODELS.build(dict(type="ImageClassifier", _scope_="mmpretrain", **parts))
        features, wrap = (lambda x: model.backbone(x)[-1]), (lambda state: dict(state_dict=state))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
    torch.save(wrap(model.state_dict()), tmp_path / "classifier.pth")
    return tmp_path / "classifier.pth", features


def pretrained(checkpoint, img_size=32, arch="tiny", **init_cfg):
    """The backbone of a detector, after the detector's `init_weights`."""
    pytest.importorskip("mmdet")
    init_cfg = dict(type="Pretrained", checkpoint=str(checkpoint), **init_cfg)
    parts = dict(
        backbone=dict(type="ViK", arch=arch, img_size=img_size, out_indices=(0, 1, 2), init_cfg=init_cfg),
        bbox_head=dict(type="RetinaHead", num_classes=2, in_channels=8, feat_channels=8),
    )
    detector = MODELS.build(dict(type="RetinaNet", _scope_="mmdet", neck=None, **parts))
    detector.init_weights()
    return detector.backbone


@pytest.mark.parametrize("size", [(32, 32), (64, 96)])
def test_init_cfg_takes_a_classifier_of_either_face_at_any_size(classifier, size):
    (checkpoint, features), images = classifier, torch.randn(2, 3, *size)
    torch.testing.assert_close(pretrained(checkpoint, size)(images)[-1], features(images), atol=1e-4, rtol=0)


def test_init_cfg_refuses_a_wrong_prefix_and_a_partial_or_foreign_checkpoint(classifier, tmp_path):
    with pytest.raises(KanmixError, match="no key with the prefix 'encoder"):
        pretrained(classifier[0], prefix="encoder.")
    with pytest.raises(KanmixError, match=r"Missing: stages\.2\.blocks\.2"):
        pretrained(classifier[0], arch=dict(preset="tiny", depths=(2, 2, 3)))
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "foreign.pth")
    with pytest.raises(KanmixError, match="does not fit the model"):
        pretrained(tmp_path / "foreign.pth")


def test_strides_are_those_of_the_maps():
    model = backbone(arch=dict(ARCH, stem_stride=2), out_indices=(3, 1))
    assert model.strides == [128 // m.shape[3] for m in model(torch.randn(1, 3, 64, 128))] == [16, 4]


PLUS = "MultiPatchRBFKANPlus"


def norm_kinds(model):
    mixers = [stage.blocks[0].mixer for stage in model.stages]
    return [{type(part) for part in mixer.modules() if "Norm" in type(part).__name__} for mixer in mixers]


@pytest.mark.parametrize(
    "norm_cfg, plus, others",
    [
        (None, nn.BatchNorm2d, nn.BatchNorm2d),
        (dict(type="SyncBN"), nn.SyncBatchNorm, nn.SyncBatchNorm),
        (dict(type="GN", num_groups=4), type(norm_factory(None)(4)), nn.BatchNorm2d),
    ],
)
def test_norm_cfg_reaches_the_mixers(norm_cfg, plus, others):
    mixers = [PLUS, dict(type="Sum", parts=[PLUS, "Pooling"]), dict(type=PLUS, norm="BN"), "RepMixer"]
    assert norm_kinds(backbone(mixer=mixers, norm_cfg=norm_cfg)) == [{plus}, {plus}, {others}, {others}]


@pytest.mark.filterwarnings("ignore:.*trained with BatchNorm")
@pytest.mark.parametrize("load", [load_weights, nn.Module.load_state_dict])
@pytest.mark.parametrize(
    "norm_cfg", [dict(type="GN", num_groups=4), dict(type="mmpretrain.LN2d"), dict(type="SyncBN", eps=0.1)]
)
def test_a_checkpoint_with_batch_norm_in_plus_computes_as_it_did(norm_cfg, load):
    saved, x = backbone(mixer=dict(type=PLUS, norm="BN"), norm_cfg=norm_cfg), torch.randn(2, 3, 64, 64)
    saved(3 * x)
    model = backbone(mixer=PLUS, norm_cfg=norm_cfg).eval()
    held = list(model.parameters())
    load(model, saved.state_dict())
    torch.testing.assert_close(model(x), saved.eval()(x), rtol=0, atol=0)
    assert all(a is b for a, b in zip(held, model.parameters(), strict=True))


def test_a_mixer_that_names_its_norm_takes_no_other():
    group_norm = dict(type="GN", num_groups=4)
    with pytest.raises(KanmixError, match=r"No place.*running_mean"):
        load_weights(
            backbone(mixer=dict(type=PLUS, norm=group_norm), norm_cfg=group_norm),
            backbone(mixer=PLUS).state_dict(),
        )


@pytest.mark.parametrize("through_timm", [False, True])
def test_checkpointing_counts_a_batch_once(through_timm):
    plain = (
        timm.create_model("vik_plus_tiny", arch=ARCH, mixer=PLUS) if through_timm else backbone(mixer=PLUS)
    )
    saving, x = (
        copy.deepcopy(plain) if through_timm else backbone(mixer=PLUS, with_cp=True),
        torch.randn(2, 3, 64, 64),
    )
    saving.load_state_dict(plain.state_dict())
    if through_timm:
        saving.set_grad_checkpointing()
    for model in (plain, saving):
        loss = loss_of(model(x))
        loss.backward(retain_graph=True), loss.backward()
    torch.testing.assert_close(saving.state_dict(), plain.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (saving, plain)))


def test_frozen_stages_that_a_run_never_loads_are_refused():
    model, x = backbone(frozen_stages=1), torch.randn(2, 3, 32, 32)
    model.init_weights()
    with pytest.raises(KanmixError, match="none were loaded"):
        model(x)
    load_weights(model, backbone().state_dict())
    assert len(model(x)) == 4


def test_frozen_stages_leave_new_mixers_out(tmp_path):
    torch.save(backbone(mixer="Pooling").state_dict(), tmp_path / "w.pth")
    init_cfg = dict(type="Pretrained", checkpoint=str(tmp_path / "w.pth"), new_mixers=True)
    model = backbone(mixer=PLUS, frozen_stages=4, init_cfg=init_cfg)
    learning = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert learning == {name for name, _ in model.named_parameters() if ".mixer." in name}
    model.init_weights()
    block = model.eval().train().stages[0].blocks[0]
    assert (
        block.mixer.norm.training
        and not block.norm1.training
        and not model.eval().stages[0].blocks[0].mixer.training
    )
    with pytest.raises(KanmixError, match="would stay random"):
        load_weights(backbone(mixer=PLUS, frozen_stages=1), tmp_path / "w.pth", new_mixers=True)


def test_mmpretrains_layer_wise_decay():
    from mmpretrain.engine import LearningRateDecayOptimWrapperConstructor

    parts = dict(
        backbone=dict(type="ViK", arch=dict(dims=(8, 8), depths=(2, 1))),
        head=dict(type="LinearClsHead", in_channels=8, num_classes=2),
    )
    model = MODELS.build(dict(type="ImageClassifier", _scope_="mmpretrain", **parts))
    optimizer = dict(optimizer=dict(type="SGD", lr=1, weight_decay=0))
    groups = LearningRateDecayOptimWrapperConstructor(optimizer, dict(layer_decay_rate=0.5))(
        model
    ).optimizer.param_groups
    rates = {group["param_name"].removeprefix("backbone."): group["lr"] for group in groups}
    names = (
        "stem",
        "stages.0.blocks.0.norm1",
        "stages.0.blocks.1.mlp.fc2",
        "stages.1.downsample",
        "stages.1.blocks.0.norm2",
        "norm",
        "head.fc",
    )
    assert [rates[f"{name}.bias"] for name in names] == [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1 / 2, 1, 1]
