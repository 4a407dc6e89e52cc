import sys

import pytest
import torch
from mmcv.cnn import build_norm_layer
from torch import nn

from kanmix import KanmixError
from kanmix.mixers.norms import GuardedGroupNorm, norm_factory
from kanmix.ops import group_norm as op


@pytest.mark.parametrize(
    "cfg",
    [
        dict(type="BN", momentum=0.3, requires_grad=False),
        dict(type="BN2d", eps=0.1),
        dict(type="SyncBN"),
        dict(type="GN", num_groups=2),
        dict(type="IN", affine=True),
        dict(type="mmpretrain.LN2d"),
        dict(type="mmpretrain.GRN"),  # only OpenMMLab's registry has it
        dict(type=nn.GroupNorm, num_groups=4),
        dict(type="torch.nn.modules.batchnorm.BatchNorm2d"),
    ],
    ids=str,
)
def test_a_config_gives_what_mmcv_builds(cfg):
    ours, theirs = norm_factory(cfg)(8), build_norm_layer(cfg, 8)[1]
    for parameter in theirs.parameters():
        nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 8, 3, 5)
    for training in (True, False):
        torch.testing.assert_close(ours.train(training)(x), theirs.train(training)(x))
    assert [p.requires_grad for p in ours.parameters()] == [p.requires_grad for p in theirs.parameters()]


@pytest.mark.parametrize(
    "cfg, message",
    [
        (dict(type="bn"), "Did you mean 'BN'"),
        (dict(type="GN"), "num_groups"),
        (dict(type="GN", num_groups=3), "divisible"),
        (dict(num_groups=2), "dict such as"),
        (dict(type="os.system"), "Unknown norm"),
        (dict(type="planted"), "Unknown norm"),
        (dict(type="planted.Norm"), "Unknown norm"),
        (dict(type="mmpretrain.TimmClassifier", loss=dict(type="planted.Loss")), "plain values"),
    ],
)
def test_a_bad_config_is_refused_and_imports_nothing(cfg, message, tmp_path, monkeypatch):
    (tmp_path / "planted.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(KanmixError, match=message):
        norm_factory(cfg)(8)
    assert "planted" not in sys.modules


@pytest.mark.parametrize("size", [(1, 1), (4, 5)])
@pytest.mark.parametrize("convert", [lambda norm: norm, torch.jit.script, torch.fx.symbolic_trace])
def test_the_guarded_group_norm_learns_from_a_channels_last_map_that_needs_no_gradient(convert, size):
    x, grad = torch.randn(2, 2, 8, *size)
    ours, plain = convert(GuardedGroupNorm(2, 8)), nn.GroupNorm(2, 8)
    ours(x.clone(memory_format=torch.channels_last)).backward(grad)
    plain(x).backward(grad)
    torch.testing.assert_close(ours.weight.grad, plain.weight.grad)


def test_the_blocks_guarded_group_norm_has_the_right_derivatives(monkeypatch):
    monkeypatch.setattr(op, "HAS_CPU_FAULT", True)
    x = torch.randn(2, 4, 2, 3, dtype=torch.float64).to(memory_format=torch.channels_last)
    weight, bias = (each.requires_grad_() for each in torch.randn(2, 4, dtype=torch.float64))

    def norm(weight, bias, x=x):
        return op.group_norm(x, op.GroupNorm(2, weight, bias, 0.1))

    torch.testing.assert_close(norm(weight, bias), nn.functional.group_norm(x, 2, weight, bias, 0.1))
    assert torch.autograd.gradcheck(norm, (weight, bias))
    assert torch.autograd.gradcheck(norm, (weight, bias, x.clone().requires_grad_()))
    assert torch.autograd.gradgradcheck(norm, (weight, bias, x.clone().requires_grad_()))
