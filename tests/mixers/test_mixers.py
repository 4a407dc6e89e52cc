import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_cases import relative_error
from scipy import ndimage

import kanmix

SHIPPED = sorted(kanmix.mixers.__all__)


@pytest.mark.parametrize("name", SHIPPED)
@settings(max_examples=8)
@given(height=st.integers(1, 17), width=st.integers(1, 17))
def test_any_size_keeps_its_shape_and_trains_every_parameter(name, height, width):
    torch.manual_seed(0)
    mixer = kanmix.build_mixer(dict(type=name), dim=16, grid_size=(7, 9)).eval()
    before = {key: value.clone() for key, value in mixer.state_dict().items()}
    x = torch.randn(2, 16, height, width, requires_grad=True)
    out = mixer(x)
    out.square().sum().backward()
    assert out.shape == x.shape
    assert all(p.grad is not None and p.grad.any() for p in mixer.parameters())
    assert all(torch.equal(value, before[key]) for key, value in mixer.state_dict().items())
    torch.testing.assert_close(mixer(x.to(memory_format=torch.channels_last)), out)
    torch.testing.assert_close(mixer(x[1:]), out[1:])


@pytest.mark.parametrize("name", SHIPPED)
def test_empty_batch(name):
    assert kanmix.build_mixer(name, 16, 4)(torch.zeros(0, 16, 5, 4)).shape == (0, 16, 5, 4)


def test_patch_kan_pads_with_zeros_at_the_bottom_and_right():
    mixer, x = kanmix.build_mixer("PatchKAN", 3, 14), torch.randn(1, 3, 9, 3)
    padded = torch.zeros(1, 3, 14, 7)
    padded[..., :9, :3] = x
    torch.testing.assert_close(mixer(x), mixer(padded)[..., :9, :3])


def test_initial_values_are_the_papers():
    kan = kanmix.build_mixer("PatchKAN", 3, 14).kan
    torch.testing.assert_close(kan.basis.mu, torch.linspace(-2, 2, 8).expand(49, 8))
    torch.testing.assert_close(kan.basis.log_sigma.exp(), torch.full((49, 8), 4 / 7))
    assert (kan.spline_weight.std().item(), kan.scale_base.std().item()) == pytest.approx(
        (0.1, 0.02), rel=0.05
    )
    assert not kan.bias.any()


@pytest.mark.parametrize("size", [(6, 8), (12, 16), (9, 5)])
def test_global_mapping_follows_the_rule_for_other_sizes(size):
    mixer, x = kanmix.build_mixer(dict(type="LowRankGlobal", rank=5), 2, (6, 8)), torch.randn(1, 2, *size)
    zoom = dict(zoom=(1, size[0] / 6, size[1] / 8), order=1, mode="nearest", grid_mode=True)
    p, q = (ndimage.zoom(factor.detach().numpy(), **zoom).reshape(5, -1) for factor in (mixer.p, mixer.q))
    y = x.numpy().reshape(2, -1)
    assert relative_error(mixer(x), y + y @ (p.T * 48 / np.prod(size)) @ q) < 1e-5


@pytest.mark.parametrize("size", [(6, 8), (12, 16), (9, 5), (2, 3)])
@pytest.mark.parametrize("period", [2, 3, 7])
def test_the_papers_global_mapping_is_resampled_within_each_place_of_a_patch(size, period):
    mixer = kanmix.build_mixer(dict(type="MultiPatchRBFKAN", patch=dict(patch_size=period)), 2, (6, 8))
    built = np.pad(mixer.global_map.q.detach().numpy(), [(0, 0), (0, -6 % period), (0, -8 % period)])
    found = mixer.global_map.factors(*size)[1]
    for row, column in np.ndindex(min(period, size[0]), min(period, size[1])):
        own, got = built[:, row::period, column::period], found[:, row::period, column::period]
        zoom = [1, *(-(-new // period) / old for new, old in zip(size, own.shape[1:], strict=True))]
        wanted = ndimage.zoom(own, zoom, order=1, mode="nearest", grid_mode=True)
        np.testing.assert_allclose(got.detach(), wanted[:, : got.shape[1], : got.shape[2]], atol=1e-6)


def test_a_config_gives_only_what_differs():
    cfg = dict(
        type="MultiPatchRBFKAN", patch=dict(basis=dict(num_bases=4)), axis=None, global_map=dict(rank=3)
    )
    mixer = kanmix.build_mixer(cfg, 8, 14)
    assert isinstance(mixer.patch.kan.basis, kanmix.bases.RBF)
    assert (mixer.patch.kan.spline_weight.shape, mixer.global_map.p.shape) == ((49, 4, 49), (3, 14, 14))
    assert not list(mixer.axis.parameters())


@pytest.mark.parametrize(
    "cfg, message",
    [
        (dict(type="PatchKan"), "Unknown mixer type 'PatchKan'. Did you mean 'PatchKAN'.*Allowed: .*Pooling"),
        (dict(type="PatchKAN", patchsize=3), "PatchKAN argument 'patchsize'.*Allowed: basis"),
        (dict(type="PatchKAN", basis=dict(type="RFB")), "Unknown basis type 'RFB'.*Allowed: .*RBF"),
        (dict(type="PatchKAN", basis=dict(bases=3)), "RBF argument 'bases'"),
        (dict(type="PatchKAN", patch_size=0), "patch_size must be a whole number of at least 1, not 0"),
        (dict(type="AxisMixer", kernel_size=4), "kernel_size must be odd"),
        (dict(type="LowRankGlobal", rank=2.5), "rank must be a whole number"),
        (dict(type="Attention", num_heads=3), "num_heads must divide the width 8"),
        (dict(type="Pooling", dim=4), "Leave 'dim' out"),
        (dict(patch_size=3), "has no 'type'"),
    ],
)
def test_bad_configs_are_named(cfg, message):
    with pytest.raises(kanmix.KanmixError, match=message):
        kanmix.build_mixer(cfg, 8, 14)
