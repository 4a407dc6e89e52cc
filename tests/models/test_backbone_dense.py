"""What mmdet and mmseg expect of a backbone."""

import copy

import pytest
import timm
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from torch import nn

from kanmix import KanmixError, ViK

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
