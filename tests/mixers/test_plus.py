import numpy as np
import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from reference_cases import relative_error
from scipy import ndimage, special

import kanmix
from kanmix.cost import count_multiply_adds
from kanmix.kan import kan_layers


def correlate(x, filters):
    return np.stack([ndimage.correlate(x[:, c], filters[c], mode="constant") for c in range(x.shape[1])], 1)


def written_out(x, weights):
    """The formula of docs/mixers.md, in training mode."""
    w = {name: value.double().numpy() for name, value in weights.items()}
    filters = w["contrast.weight"] - w["contrast.weight"].mean((2, 3), keepdims=True)
    filters /= np.sqrt((filters**2).sum((2, 3), keepdims=True) + 1e-6)
    y = correlate(x, filters) + w["contrast.bias"][:, None, None]
    y = np.pad(y, [(0, 0), (0, 0), (0, y.shape[2] % 2), (0, y.shape[3] % 2)])
    mu, sigma = w["patch.kan.basis.mu"], np.exp(w["patch.kan.basis.log_sigma"]) + 1e-6
    for top in range(0, y.shape[2], 2):
        for left in range(0, y.shape[3], 2):
            patch = y[:, :, top : top + 2, left : left + 2]
            t = patch.reshape(*y.shape[:2], 4)
            bumps = np.exp(-((t[..., None] - mu) ** 2) / (2 * sigma**2))
            curves = np.einsum("bcfg,fgo->bco", bumps, w["patch.kan.spline_weight"]) + w["patch.kan.bias"]
            patch += (curves + (t * special.expit(t)) @ w["patch.kan.scale_base"].T).reshape(patch.shape)
    y = correlate(y[:, :, : x.shape[2], : x.shape[3]], w["gather.conv.weight"])
    y = (y - y.mean((0, 2, 3), keepdims=True)) / np.sqrt(y.var((0, 2, 3), keepdims=True) + 1e-5)
    return y * w["norm.weight"][:, None, None] + w["norm.bias"][:, None, None]


@settings(max_examples=10)
@given(
    st.integers(2, 11), st.integers(2, 11), st.sampled_from([torch.contiguous_format, torch.channels_last])
)
@torch.no_grad()
def test_it_follows_its_formula(height, width, layout):
    torch.manual_seed(0)
    mixer, x = kanmix.build_mixer("MultiPatchRBFKANPlus", 16, 7), torch.randn(3, 16, height, width)
    for parameter in mixer.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    assert (
        relative_error(mixer(x.to(memory_format=layout)), written_out(x.double().numpy(), mixer.state_dict()))
        < 1e-5
    )


def test_gradcheck():
    mixer = kanmix.build_mixer("MultiPatchRBFKANPlus", 2, 4).double()
    names, values = zip(*mixer.named_parameters(), strict=True)

    def call(x, *values):
        return torch.func.functional_call(mixer, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradcheck(
        call, (torch.randn(2, 2, 3, 4).double().requires_grad_(), *values), fast_mode=True
    )


@torch.no_grad()
def test_contrast_ignores_a_channels_level_and_the_size_of_its_weights():
    mixer, x = kanmix.build_mixer("ContrastConv", 16, 64), torch.randn(4, 16, 64, 64)
    before = mixer(x)[..., 1:-1, 1:-1]
    mixer.weight.mul_(30).add_(2)
    assert relative_error(mixer(x + torch.randn(16, 1, 1))[..., 1:-1, 1:-1], before) < 1e-5
    assert before.std((0, 2, 3)).tolist() == pytest.approx([1] * 16, abs=0.05)


def test_a_part_keeps_the_presets_sizes_unless_it_gives_its_own():
    def build(**parts):
        return kanmix.build_mixer(dict(type="MultiPatchRBFKANPlus", **parts), 8, 6)

    assert (
        build(patch=dict(basis="BSpline")).patch.patch_size == build(patch="PatchMLP").patch.patch_size == 2
    )
    mixer = build(patch=dict(patch_size=3), gather="Pooling", norm=dict(type="GN", num_groups=8))
    assert (mixer.patch.patch_size, mixer.norm.num_groups) == (3, 8)
    assert build().gather.conv.bias is None and build(norm=None).gather.conv.bias is not None


@pytest.mark.parametrize(
    "parts, message",
    [
        (dict(contrast=dict(kernel_size=1)), "kernel_size must be a whole number of at least 3"),
        (dict(patch="PatchKan"), "Did you mean 'PatchKAN'"),
        (dict(norm="LN"), "norms the last axis"),
        (dict(norm="NB"), "Unknown norm type 'NB'"),
    ],
)
def test_bad_parts_are_named(parts, message):
    with pytest.raises(kanmix.KanmixError, match=message):
        kanmix.build_mixer(dict(type="MultiPatchRBFKANPlus", **parts), 8, 6)


def test_its_cost_is_linear_in_the_pixels():
    mixer = kanmix.build_mixer("MultiPatchRBFKANPlus", 16, 8).eval()
    for side in (8, 32):
        assert count_multiply_adds(mixer, torch.zeros(1, 16, side, side)) == (9 + 4 * 9 + 25) * 16 * side**2


@pytest.mark.slow
@pytest.mark.parametrize(
    "ours, peer", [("vik_plus_small", "poolformer_s12"), ("vik_plus_base", "poolformer_s24")]
)
def test_the_models_cost_what_poolformer_does_on_the_fused_op(ours, peer):
    models, x = [timm.create_model(name).eval() for name in (ours, peer)], torch.zeros(1, 3, 224, 224)
    assert count_multiply_adds(models[0], x) == pytest.approx(count_multiply_adds(models[1], x), rel=0.1)
    assert {layer.path_for(x) for layer in kan_layers(models[0]).values()} == {"cpu"}
    assert models[0].pretrained_cfg["input_size"] == (3, 224, 224)
