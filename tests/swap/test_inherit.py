"""Swaps in which the new mixer starts from the old one."""

import copy
import io

import pytest
import timm
import torch
import torchvision
from swap_hosts import (
    DYNAMIC,
    HF_VIT,
    HOSTS,
    ONE,
    WIDE,
    Host,
    assert_refused,
    flat,
    hf,
    images,
    loss_of,
    snapshot,
    tm,
)
from timm.models import create_feature_extractor
from torch import nn

import kanmix
from kanmix import KanmixError, swap_mixers

#: Every key is near, but the tokens take the whole way through the windows and clusters.
ALL_NEAR = dict(type="NearFarAttention", window=2, halo=4, clusters=3, exact_up_to=0)
COARSE = dict(type="NearFarAttention", window=2, halo=0, clusters=3, exact_up_to=0)
DPT_HEAD = dict(neck_hidden_sizes=[4, 4], fusion_hidden_size=4, reassemble_factors=[2, 1])
DINOV2 = dict(model_type="dinov2", out_indices=[1, 2], reshape_hidden_states=False, use_swiglu_ffn=True)
SHARED = (
    "timm-vit timm-deit-distilled timm-dinov2-registers timm-clip timm-siglip timm-eva02 timm-learned-rope"
)
SHARED += " hf-vit hf-deit hf-dinov2 hf-dinov2-registers hf-clip hf-siglip mmpretrain-vit"
ATTENDING = {name: HOSTS[name] for name in SHARED.split()} | {
    "timm-dinov3": tm("vit_small_patch16_dinov3", 2, **DYNAMIC),
    "timm-qk-norm": tm("vit_tiny_patch16_224", 2, qk_norm=True, exportable=True, **DYNAMIC),
    "hf-dinov3": hf("DINOv3ViTModel", "DINOv3ViTConfig", 2, num_register_tokens=2, **HF_VIT),
    "hf-dpt": hf(
        "DPTForDepthEstimation", "DPTConfig", 2, ONE, backbone_out_indices=[0, 1], **DPT_HEAD, **HF_VIT
    ),
    "hf-dpt-on-dinov2": hf(
        "DPTForDepthEstimation", "DPTConfig", 2, backbone_config=DINOV2 | HF_VIT, **DPT_HEAD
    ),
}
CNBLOCKS = [torchvision.models.convnext.CNBlockConfig(*sizes, 1) for sizes in ((8, 16), (16, None))]
CONVOLVING = {
    name: HOSTS[name]
    for name in ("timm-convnext", "timm-poolformer", "mmpretrain-convnext", "mmpretrain-poolformer", "vik")
} | {"torchvision-convnext": Host(lambda: torchvision.models.ConvNeXt(CNBLOCKS, num_classes=5), 2)}


def pair(spec, cfg):
    original = spec.build()
    original.eval()
    if "DPT" in type(original).__name__:  # its head ends in a ReLU, which would hide everything
        nn.init.ones_(original.head.head[-2].bias)
    host = copy.deepcopy(original)
    assert len(swap_mixers(host, cfg, spec.size, inherit=True).sites) == spec.sites
    return original, host


def gradients(model, size):
    loss_of(model, size).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("name", ATTENDING)
def test_attention_keeps_its_keys_and_all_that_surrounds_the_softmax(name):
    spec = ATTENDING[name]
    original, host = pair(spec, ALL_NEAR)
    torch.testing.assert_close(host.state_dict(), original.state_dict(), rtol=0, atol=0)
    x = images(spec.other_size or spec.size)
    expected = flat(original(x))
    torch.testing.assert_close(flat(host(x)), expected, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(
        gradients(host, spec.size), gradients(original, spec.size), rtol=1e-3, atol=1e-3
    )

    coarse, exact = copy.deepcopy(original), copy.deepcopy(original)
    swap_mixers(coarse, COARSE, spec.size, inherit=True)
    assert not torch.allclose(flat(coarse(x)), expected, rtol=0, atol=1e-6)
    swap_mixers(exact, "NearFarAttention", spec.size, inherit=True)
    assert torch.equal(flat(exact(x)), expected) or name == "timm-qk-norm"  # which now takes the fused kernel


def test_windows_follow_the_grid_of_each_call():
    """With the right grid, turning the image turns the features, since this host has no positions."""
    host = timm.create_model(
        "vit_tiny_patch16_224", pos_embed="none", **DYNAMIC | dict(dynamic_img_size=False)
    )
    host.patch_embed.strict_img_size = False
    host.patch_embed.proj.weight.data = host.patch_embed.proj.weight + host.patch_embed.proj.weight.mT
    swap_mixers(host, COARSE | dict(clusters=1), WIDE, inherit=True)
    wide, tall = (host.forward_features(x)[:, 1:] for x in (images(), images().mT))
    torch.testing.assert_close(wide.unflatten(1, (4, 8)), tall.unflatten(1, (8, 4)).transpose(1, 2))


def test_it_survives_copies_fx_checkpointing_and_a_graft_beside_it():
    _, host = pair(HOSTS["timm-eva02"], COARSE)
    expected, plain = host(images()), gradients(copy.deepcopy(host), WIDE)
    torch.testing.assert_close(create_feature_extractor(host, ["head"])(images())["head"], expected)
    host.set_grad_checkpointing()
    torch.testing.assert_close(gradients(host, WIDE), plain)
    kanmix.graft_mixers(host, "ContrastKAN", WIDE)
    torch.save(host, file := io.BytesIO())
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(images()), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timm-dinov3", "hf-dinov2"])
def test_it_compiles_and_exports_in_a_host(name):
    spec = ATTENDING[name]
    host, x = spec.build().eval(), images(spec.size)
    assert len(swap_mixers(host, COARSE, spec.size, lambda site: site.index == 0, inherit=True).sites) == 1
    with torch.no_grad():
        expected = flat(host(x))
        torch.testing.assert_close(flat(torch.compile(host, backend="eager", fullgraph=True)(x)), expected)
        torch.testing.assert_close(flat(torch.export.export(host, (x,)).module()(x)), expected)


@pytest.mark.parametrize("name", ["hf-vit", "hf-dinov3", "hf-dpt", "hf-dpt-on-dinov2"])
def test_a_saved_transformers_model_keeps_it_or_does_not_load(name, tmp_path):
    spec = ATTENDING[name]
    _, host = pair(spec, COARSE)
    kanmix.graft_mixers(host, "Pooling", spec.size, lambda site: site.index == 0)
    host.save_pretrained(tmp_path)
    x = images(spec.size)
    torch.testing.assert_close(flat(kanmix.load_swapped(tmp_path)(x)), flat(host(x)))
    assert_refused(type(host), tmp_path)


@pytest.mark.parametrize("name", CONVOLVING)
def test_kan_conv_is_the_convolution_or_the_pooling_and_can_bend(name):
    original, host = pair(CONVOLVING[name], "KANConv")
    for size in (WIDE, (64, 32)):
        torch.testing.assert_close(
            flat(host(images(size))), flat(original(images(size))), rtol=1e-4, atol=1e-4
        )
    loss_of(host).backward()
    first = next(module for module in host.modules() if isinstance(module, kanmix.mixers.KANConv))
    assert first.weight.grad[:, :2].all()


@pytest.mark.parametrize(
    "options",
    [dict(kernel_size=9), dict(basis=dict(type="ReLUHinge", grid_range=(0, 3)), silu=True)],
    ids=str,
)
def test_a_larger_kernel_or_another_basis_is_exact_on_large_values_too(options):
    old, x = nn.Conv2d(4, 4, 5, padding=2, groups=4), 1000 * torch.randn(2, 4, 6, 7)
    new = kanmix.mixers.KANConv.inherit(old, dim=4, grid_size=(6, 7), **options)
    torch.testing.assert_close(new(x), old(x), rtol=1e-4, atol=1e-2)


def test_weights_of_the_plain_host_that_come_later_are_inherited_too(tmp_path):
    original = HOSTS["mmpretrain-convnext"].build()
    original.eval()
    torch.save(original.state_dict(), tmp_path / "plain.pth")
    config = dict(type="mmpretrain.ConvNeXt", arch=dict(depths=[1, 1], channels=[8, 16]), out_indices=(1,))
    loading = kanmix.SwapMixers(config, "KANConv", WIDE, inherit=True)
    loading.load_state_dict(original.state_dict())
    config["init_cfg"] = dict(type="Pretrained", checkpoint=str(tmp_path / "plain.pth"))
    initialising = kanmix.SwapMixers(config, "KANConv", WIDE, inherit=True)
    initialising.init_weights()
    for host in (loading, initialising):
        host.eval()
        torch.testing.assert_close(flat(host(images())), flat(original(images())), rtol=1e-4, atol=1e-4)


class Copied(nn.Conv2d):
    def __init__(self, dim, grid_size, gain=1):
        super().__init__(dim, dim, 7, padding=3, groups=dim)

    @classmethod
    def inherit(cls, old, **arguments):
        new = cls(**arguments)
        new.load_state_dict(old.state_dict())
        return new


def test_a_users_mixer_inherits_and_stays_frozen_with_its_host():
    original = HOSTS["timm-convnext"].build().requires_grad_(False)
    host = copy.deepcopy(original)
    swap_mixers(host, dict(type=Copied, gain=2), WIDE, inherit=True)
    torch.testing.assert_close(host(images()), original(images()))
    assert not any(parameter.requires_grad for parameter in host.parameters())


def dilated():
    host = HOSTS["timm-convnext"].build()
    host.stages[1].blocks[0].conv_dw = nn.Conv2d(16, 16, 3, padding=2, dilation=2, groups=16)
    return host


def eager():
    host = HOSTS["hf-dinov2"].build()
    host.set_attn_implementation("eager")
    return host


@pytest.mark.parametrize(
    ("host", "cfg", "options", "cause"),
    [
        ("timm-vit", "Pooling", {}, "Pooling cannot inherit.*KANConv, NearFarAttention"),
        ("timm-vit", "KANConv", {}, "blocks.0.attn.*only a depthwise convolution"),
        ("timm-vit", "NearFarAttention", dict(keep_projections=True), "takes no graft, keep_projections"),
        ("timm-vit", dict(type="NearFarAttention", num_heads=4), {}, "keeps the host's heads"),
        ("timm-vit", dict(type="NearFarAttention", windows=4), {}, "Did you mean 'window'"),
        ("timm-beit", "NearFarAttention", {}, "adds a bias"),
        ("timm-swin", "NearFarAttention", {}, "takes a map"),
        ("timm-pvt_v2", "NearFarAttention", {}, "not from all 128 tokens to all"),
        ("timm-mlp_mixer", "NearFarAttention", {}, "does not call scaled_dot_product_attention"),
        (eager, "NearFarAttention", {}, "attn_implementation='sdpa'"),
        ("timm-convformer", "KANConv", {}, "only a depthwise convolution"),
        ("timm-convnext", dict(type="KANConv", kernel_size=3), {}, "7×7"),
        ("timm-convnext", dict(type="KANConv", basis="RBF"), {}, "cannot draw a straight line"),
        (dilated, "KANConv", {}, "stages.1.*cannot match it"),
    ],
)
def test_what_cannot_be_inherited_is_refused_with_the_reason(host, cfg, options, cause):
    host = HOSTS[host].build() if isinstance(host, str) else host()
    before = snapshot(host)
    with pytest.raises(KanmixError, match=cause):
        swap_mixers(host, cfg, WIDE, inherit=True, **options)
    assert snapshot(host) == before


def test_timms_own_saving_keeps_the_mixers_also_after_a_resize(tmp_path):
    _, host = pair(HOSTS["timm-clip"], COARSE)
    kanmix.graft_mixers(host, "LowRankGlobal", WIDE, "blocks.1")
    nn.init.ones_(host.blocks[1].attn.graft.scale)
    host.set_input_size(img_size=(48, 48))
    timm.models.save_for_hf(host, tmp_path, safe_serialization=True)
    x = images((48, 48))
    for loaded in (
        timm.create_model(f"local-dir:{tmp_path}", pretrained=True),
        kanmix.load_swapped(tmp_path),
    ):
        assert torch.equal(loaded.eval()(x), host(x))
    assert "inner_attention" in repr(
        timm.create_model(f"local-dir:{tmp_path}", pretrained=True, num_classes=2)
    )
