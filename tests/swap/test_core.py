"""Choosing sites, the report, users' rules, and all or nothing."""

import copy

import pytest
import timm
import torch
from swap_hosts import HOSTS, MIXER, MM_FORMER, MM_VIT, VIT, WIDE, flat, images, maxvit, mm, snapshot
from torch import nn

import kanmix
from kanmix import KanmixError, SwapRule, swap_mixers
from kanmix.swap import rule
from kanmix.swap.adapters import Adapter


def vit(name="vit_tiny_patch16_224", **options):
    return timm.create_model(name, num_classes=5, **VIT | options)


def swapped_names(host):
    return [name for name, module in host.named_modules() if isinstance(module, Adapter)]


@pytest.mark.parametrize("mixer", kanmix.mixers.__all__)
def test_every_mixer_fits(mixer):
    host = vit()
    swap_mixers(host, mixer, WIDE)
    assert type(host.blocks[1].attn.mixer).__name__ == mixer
    output = host(images())
    assert (output[0] - output[1]).abs().max() > 1e-5


@pytest.mark.parametrize(
    ("where", "blocks"),
    [
        ("blocks.[0-2].attn", [0, 1, 2]),
        ("blocks.1", [1]),
        ("blocks.1?", [10, 11]),
        (["*.11.*", "blocks.3"], [3, 11]),
        (lambda site: site.index % 6 == 0 and site.grid == (4, 8) and site.width == 16, [0, 6]),
    ],
)
def test_where_picks_sites(where, blocks):
    host = vit(depth=12)
    report = swap_mixers(host, MIXER, WIDE, where)
    assert swapped_names(host) == [site.name for site in report.sites] == [f"blocks.{b}.attn" for b in blocks]


def test_two_swaps_make_a_hybrid_and_the_last_removes_the_shared_bias():
    host = HOSTS["timm-beit"].build()
    assert swap_mixers(host, "SepConv", WIDE, "blocks.0").removed == []
    report = swap_mixers(host, MIXER, WIDE, lambda site: site.index == 1)
    assert report.removed == ["rel_pos_bias"] and "rel_pos_bias" in str(report)
    assert [type(block.attn.mixer).__name__ for block in host.blocks] == ["SepConv", "MultiPatchRBFKAN"]
    with pytest.raises(KanmixError, match="swapped or grafted already"):
        swap_mixers(host, MIXER, WIDE)


def test_the_report_is_a_table():
    host = vit()
    before = sum(p.numel() for p in host.parameters())
    lines = [
        line.replace("|", "").split() for line in str(swap_mixers(host, "DepthwiseConv", WIDE)).splitlines()
    ]
    attention, convolution = 4 * (16 * 16 + 16), 16 * 49 + 16
    assert lines[0] == ["site", "width", "grid", "parameters", "before", "parameters", "after"]
    assert lines[2] == ["blocks.0.attn", "16", "4x8", f"{attention:,}", f"{convolution:,}"]
    assert lines[4][2:] == [f"{before:,}", f"{before - 2 * (attention - convolution):,}"]


def test_prefix_tokens_receive_the_mean_of_the_mixers_output():
    host = HOSTS["timm-dinov2-registers"].build()
    swap_mixers(host, MIXER, WIDE, output_scale=0.5)
    adapter, x = host.blocks[0].attn, torch.randn(2, 5 + 32, 16)
    mixed = 0.5 * adapter.mixer(x[:, 5:].transpose(1, 2).reshape(2, 16, 4, 8)).flatten(2).transpose(1, 2)
    torch.testing.assert_close(adapter(x), torch.cat([mixed.mean(1, keepdim=True)] * 5 + [mixed], 1))


@pytest.mark.parametrize("name", ["mmpretrain-vit", "mmseg-mit", "mmdet-pvt", "mmdet-swin"])
def test_drop_path_inside_a_site_still_drops(name):
    host = HOSTS[name].build()
    site = swap_mixers(host, MIXER, WIDE).sites[-1]
    adapter, calls = host.get_submodule(site.name), []
    adapter.register_forward_hook(
        lambda _, args, kwargs, out: calls.append(out - kwargs.get("identity", 0)), with_kwargs=True
    )
    (drop_path,) = [module for module in adapter.modules() if type(module).__name__ == "DropPath"]
    drop_path.drop_prob = 0.5
    host.train()
    host(torch.randn(32, 3, *WIDE))
    assert 0 < (calls[0].flatten(1) == 0).all(1).sum() < 32


def test_the_probe_leaves_no_trace():
    host = HOSTS["timm-maxvit"].build().train()
    host.stem.eval()
    buffers = {name: value.clone() for name, value in host.named_buffers() if ".attn." not in name}
    generator = torch.get_rng_state()
    swap_mixers(host, "Pooling", WIDE)
    torch.testing.assert_close(dict(host.named_buffers()), buffers, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), generator)
    assert all(module.training != name.startswith("stem") for name, module in host.named_modules())
    assert not any(
        "forward" in vars(module) or "_partition_attn" in vars(module) for module in host.modules()
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_mixers_take_the_hosts_dtype_mode_and_channels(dtype):
    host = vit(in_chans=1).to(dtype).eval()
    swap_mixers(host, MIXER, WIDE, keep_projections=True, output_scale=0.1)
    assert {p.dtype for p in host.parameters()} == {dtype}
    assert not any(module.training for module in host.modules())
    assert host(torch.randn(1, 1, *WIDE, dtype=dtype)).isfinite().all()


def test_a_frozen_host_trains_only_its_new_mixers():
    host = vit().requires_grad_(False)
    swap_mixers(host, MIXER, WIDE, keep_projections=True)
    assert all(p.requires_grad == (".mixer." in name) for name, p in host.named_parameters())


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_timms_set_input_size_and_features_only_still_work(name):
    sizes = VIT if name.startswith("vit") else dict(embed_dim=24, depths=(1, 1, 1, 1), img_size=WIDE)
    host = timm.create_model(name, num_classes=5, **sizes)
    swap_mixers(host, MIXER, WIDE)
    host.set_input_size((96, 64))
    assert host(images((96, 64))).shape == (2, 5)
    features = timm.create_model(name, features_only=True, out_indices=(0, 1), **sizes)
    shapes = [m.shape for m in features(images())]
    swap_mixers(features, MIXER, WIDE)
    assert [m.shape for m in features(images())] == shapes


def test_grouped_values_are_repeated_for_their_heads():
    host = vit()
    host.blocks[0].attn = attention = timm.layers.AttentionRope(16, 4, num_kv_heads=2, qkv_fused=False)
    swap_mixers(host, "Identity", WIDE, keep_projections=True)
    x = torch.randn(1, 1, 16).expand(1, 33, 16)
    torch.testing.assert_close(host.blocks[0].attn(x), attention(x))


class Shrinks(nn.Module):
    def __init__(self, dim, grid_size):
        super().__init__()

    def forward(self, x):
        return x[:, :, 1:]


class Calls(nn.Module):
    def __init__(self, **arguments):
        super().__init__()
        self.vit, self.arguments = vit(), arguments

    def forward(self, x):
        return self.vit(x, **self.arguments)


def with_spare_block():
    host = vit()
    host.spare = copy.deepcopy(host.blocks[0])
    return host


def coatnet_that_widens():
    host = maxvit(("C", "T"))
    block = host.stages[1].blocks[0]
    host.stages[1].blocks[0] = type(block)(16, 32, stride=2)
    host.norm, host.head = nn.Identity(), nn.Identity()
    return host


def gmlp():
    gated = dict(block_layer=timm.models.mlp_mixer.SpatialGatingBlock, mlp_layer=timm.layers.GatedMlp)
    return timm.models.MlpMixer(5, WIDE, patch_size=8, num_blocks=1, embed_dim=16, mlp_ratio=2, **gated)


FAILURES = {
    "no rule": (lambda: timm.create_model("test_efficientnet"), {}, "No swap rule matches.*InvertedResidual"),
    "pattern": (vit, dict(where="layers.*"), r"'layers\.\*' matches no site.*blocks\.0\.attn"),
    "one pattern of two": (vit, dict(where=["blocks.0", "blocks.7"]), r"'blocks\.7' matches no site"),
    "function": (vit, dict(where=lambda site: False), "matches no site"),
    "indices": (vit, dict(where=[0, 1]), "glob pattern"),
    "size": (vit, dict(input_size=48), "Check input_size.*doesn't match"),
    "no size": (vit, dict(input_size=(0, 3)), "input_size must be"),
    "mixer": (vit, dict(cfg="Poolng"), "Did you mean 'Pooling'"),
    "scale": (vit, dict(output_scale=float("nan")), "output_scale"),
    "a late site": (HOSTS["timm-pvt_v2"].build, dict(cfg=dict(type="Attention", num_heads=4)), "width 10"),
    "shrinking mixer": (
        HOSTS["timm-swin"].build,
        dict(cfg=dict(type=Shrinks)),
        "undone.*Shrinks must return",
    ),
    "shrinking mixer, shared bias": (HOSTS["timm-beit"].build, dict(cfg=dict(type=Shrinks)), "undone"),
    "no projections": (HOSTS["timm-poolformer"].build, dict(keep_projections=True), "nothing to keep"),
    "patch dropout": (lambda: vit(patch_drop_rate=0.5), {}, "patch dropout"),
    "masked tokens": (mm("mmpretrain", "MAEViT", 2, **MM_VIT).build, {}, "masked out"),
    "mask": (lambda: Calls(attn_mask=torch.zeros(33, 33)), {}, "attention mask"),
    "causal": (lambda: Calls(is_causal=True), {}, "is_causal"),
    "fused": (
        lambda: vit(block_fn=timm.models.vision_transformer.ParallelScalingBlock),
        {},
        "ParallelScalingBlock",
    ),
    "gmlp": (gmlp, {}, "gMLP"),
    "deployed": (mm("mmpretrain", "RIFormer", 4, arch=MM_FORMER, deploy=True).build, {}, "deployed RIFormer"),
    "changes shape": (coatnet_that_widens, {}, "changes shape"),
    "never called": (with_spare_block, {}, r"spare\.attn.*never calls it.*`where`"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_a_failed_swap_names_its_cause_and_changes_nothing(case):
    make, options, cause = FAILURES[case]
    host = make()
    before = snapshot(host)
    with pytest.raises(KanmixError, match=cause):
        swap_mixers(host, **dict(cfg=MIXER, input_size=WIDE) | options)
    assert snapshot(host) == before


def test_masks_and_missing_tokens_are_refused_after_the_swap_too():
    host = vit()
    swap_mixers(host, MIXER, WIDE)
    with pytest.raises(KanmixError, match="attention mask"):
        host(images(), attn_mask=torch.zeros(33, 33))
    with pytest.raises(KanmixError, match="is_causal"):
        host.blocks[0].attn(torch.zeros(1, 33, 16), None, True)
    host.patch_drop = timm.layers.PatchDropout(0.5)
    with pytest.raises(KanmixError, match="17 tokens"):
        host(images())


class MyBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.spatial = nn.Linear(8, 8)

    def forward(self, x):
        return x + self.spatial(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def test_users_add_rules_and_override_ours(monkeypatch):
    monkeypatch.setattr(rule, "_RULES", list(rule._RULES))
    host = nn.Sequential(nn.Conv2d(3, 8, 4, 4), MyBlock())
    kanmix.register_swap_rule(SwapRule(MyBlock, "spatial", layout="BHWC"))
    (site,) = swap_mixers(host, MIXER, WIDE).sites
    assert (site.name, site.width, site.grid) == ("1.spatial", 8, (8, 16))
    x = host[0](images())
    torch.testing.assert_close(flat(host(images())), flat(x + host[1].spatial.mixer(x)))

    for options, cause in [
        (dict(layout="BCHW"), "expects BCHW"),
        (dict(grid_argument="size"), "without the argument 'size'"),
        (dict(returns_tuple=True), "returns a Tensor"),
        (dict(method="windows"), "no method 'windows'"),
        (dict(layout="BCN"), "no convolution of width 33"),
    ]:
        kanmix.register_swap_rule(SwapRule(timm.models.vision_transformer.Block, "attn", **options))
        with pytest.raises(KanmixError, match=cause):
            swap_mixers(vit(), MIXER, WIDE)


@pytest.mark.parametrize("options", [dict(layout="NCHW"), dict(keep="drop"), dict(block=MyBlock())], ids=str)
def test_a_bad_rule_is_refused(options):
    with pytest.raises(KanmixError, match=next(iter(options))):
        SwapRule(**dict(block=MyBlock, attribute="spatial") | options)
