import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import kanmix
from kanmix.mixers import WindowAttention

CONV, POOL = dict(type="DepthwiseConv", kernel_size=3), "Pooling"


class Viewing(nn.Module):
    """A user's mixer that needs contiguous maps."""

    def __init__(self, dim, grid_size):
        super().__init__()

    def forward(self, x):
        return x.view(-1).tanh().view_as(x)


def build(kind, dim=8, **arguments):
    return kanmix.build_mixer(dict(type=kind, **arguments), dim, 6)


def test_each_follows_its_formula():
    x, pool = torch.randn(2, 8, 5, 7), build(POOL)
    chain, total = build("Chain", parts=[CONV, POOL]), build("Sum", parts=[CONV, POOL, "Identity"])
    split, gate = build("Split", parts=[CONV, POOL], shares=[3, 1]), build("Gate", value=CONV, gate=POOL)
    projected = build("Projected", mixer=POOL, ratio=2)
    assert torch.equal(chain(x), pool(chain[0](x)))
    assert torch.equal(total(x), total.parts[0](x) + pool(x) + x)
    torch.testing.assert_close(split(x), torch.cat([split.parts[0](x[:, :6]), pool(x[:, 6:])], 1))
    assert torch.equal(gate(x), gate.value(x) * pool(x))
    assert torch.equal(projected(x), projected.proj_out(pool(projected.proj_in(x))))
    assert projected.proj_in.weight.shape == (16, 8, 1, 1)


PAPER = dict(patch="PatchKAN", axis="AxisMixer", global_map=dict(type="LowRankGlobal", period=7))
PLUS = dict(
    contrast="ContrastConv",
    patch=dict(type="PatchKAN", patch_size=2),
    gather=dict(type="DepthwiseConv", kernel_size=5, bias=False),
    norm="Norm",
)
CONTRAST_KAN = dict(contrast="ContrastConv", conv=dict(type="KANConv", kernel_size=5), norm="Norm")


@pytest.mark.parametrize(
    "name, parts",
    [("MultiPatchRBFKAN", PAPER), ("MultiPatchRBFKANPlus", PLUS), ("ContrastKAN", CONTRAST_KAN)],
)
def test_the_papers_mixer_and_ours_are_chains(name, parts):
    x, mixers = torch.randn(2, 8, 5, 7), []
    for cfg in (name, dict(type="Chain", parts=parts), dict(type="Chain", parts=list(parts.values()))):
        torch.manual_seed(0)
        mixers.append(kanmix.build_mixer(cfg, 8, 6))
    shipped, named, listed = mixers
    torch.testing.assert_close(named.state_dict(), shipped.state_dict(), rtol=0, atol=0)
    assert torch.equal(named(x), shipped(x)) and torch.equal(listed(x), shipped(x))


def test_contrast_kans_arguments_reach_its_parts():
    basis, norm = dict(type="RBF", num_bases=2), dict(type="GN", num_groups=2)
    mixer = build("ContrastKAN", kernel_size=7, basis=basis, silu=True, norm=norm)
    assert mixer.conv.weight.shape == (8, 3, 7, 7) and mixer.norm.num_groups == 2


def test_the_parts_follow_their_formulas():
    x, excite = torch.randn(2, 8, 5, 7), build("SqueezeExcite")
    mean = x.mean((2, 3), keepdim=True)
    assert torch.equal(build("GlobalMean")(x), mean.expand_as(x))
    assert torch.equal(build("Activation", name="Sigmoid")(x), x.sigmoid())
    torch.testing.assert_close(excite(x), x * excite.fc2(excite.fc1(mean).relu()).sigmoid())
    torch.testing.assert_close(build("Norm", norm=dict(type="GN", num_groups=2))(x), nn.GroupNorm(2, 8)(x))
    twin = build("MultiPatchRBFKANPlus", patch="Activation")
    assert torch.equal(twin(x), twin.norm(twin.gather(nn.GELU()(twin.contrast(x)))))


def combined(parts):
    lists = st.lists(parts, min_size=1, max_size=2)
    return st.one_of(
        st.builds(dict, type=st.sampled_from(["Chain", "Sum", "Split"]), parts=lists),
        st.builds(dict, type=st.just("Gate"), value=parts, gate=parts),
        st.builds(dict, type=st.just("Projected"), mixer=parts, ratio=st.sampled_from([1, 1.5])),
    )


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.recursive(
        st.sampled_from([CONV, "Attention", "GlobalMean", dict(type=Viewing)]), combined, max_leaves=4
    )
)
def test_they_nest_freely_and_keep_a_users_part_contiguous(cfg):
    mixer, x = (
        kanmix.build_mixer(dict(type="Chain", parts=["Attention", cfg]), 17, 4),
        torch.randn(2, 17, 3, 5),
    )
    out = mixer(x)
    out.sum().backward()
    assert out.shape == x.shape and all(p.grad is not None for p in mixer.parameters())
    assert mixer.any_layout != any(isinstance(part, Viewing) for part in mixer.modules())
    torch.testing.assert_close(mixer(x.to(memory_format=torch.channels_last)), out)


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=4), st.integers(4, 40))
@settings(max_examples=30)
def test_a_split_uses_every_channel_and_leaves_no_part_empty(shares, dim):
    widths = build("Split", dim, parts=[POOL] * len(shares), shares=shares).widths
    exact = [dim * share / sum(shares) for share in shares]
    assert sum(widths) == dim and min(widths) >= 1
    assert min(exact) < 1 or widths == pytest.approx(exact, abs=1)


WINDOWS = dict(type="WindowAttention", window_size=2)
NESTED = dict(
    type="MultiPatchRBFKANPlus",
    patch=dict(
        type="Split",
        parts=[
            dict(
                type="Gate", value=POOL, gate=dict(type="Projected", mixer=dict(type="Sum", parts=[WINDOWS]))
            )
        ],
    ),
)


@pytest.mark.parametrize("cfg", [WINDOWS, NESTED])
def test_windows_shift_in_every_other_block(cfg):
    vik = kanmix.ViK(dict(preset="tiny", dims=(8, 8), depths=(2, 2)), 16, mixer=cfg)
    host = timm.create_model("vit_tiny_patch16_224", embed_dim=8, num_heads=1, depth=4, img_size=64)
    kanmix.swap_mixers(host, cfg, 64)
    for model in (vik, host):
        assert [m.shifted for m in model.modules() if isinstance(m, WindowAttention)] == [False, True] * 2


def test_a_config_may_pin_the_block_index():
    chain = build("Chain", parts=[{**WINDOWS, "block_index": index} for index in (1, 0)])
    assert [part.shifted for part in chain] == [True, False]


@pytest.mark.parametrize(
    "cfg, message",
    [
        (dict(type="Chain"), "Chain needs the argument 'parts'"),
        (dict(type="Chain", parts=[]), "parts of Chain must be a list of mixers"),
        (dict(type="Chain", parts=CONV), "parts of Chain must be a list of mixers"),
        (dict(type="Chain", parts={"forward": POOL}), "cannot be named 'forward'"),
        (dict(type="Sum", parts=POOL), "parts of Sum must be a list of mixers, not 'Pooling'"),
        (dict(type="Sum", parts=[POOL, None]), "In part 1 of Sum: Expected a name or a dict"),
        (dict(type="Split", parts=[POOL, POOL], shares=[1]), "a number for each of the 2 parts"),
        (dict(type="Split", parts=[POOL, POOL], shares=[1, 0]), "Each of shares must be a number above 0"),
        (dict(type="Split", parts=[POOL] * 9), "cannot divide a width of 8 among 9 parts"),
        (dict(type="Gate", value=POOL), "Gate needs the argument 'gate'"),
        (dict(type="Projected", mixer=POOL, ratio=-1), "ratio must be a number above 0"),
        (
            dict(type="Gate", value=POOL, gate=dict(type="Chain", parts=[POOL, "Poling"])),
            "In the gate of Gate: In part 1 of Chain: Unknown mixer type 'Poling'. Did you mean 'Pooling'",
        ),
    ],
)
def test_bad_configs_are_named(cfg, message):
    with pytest.raises(kanmix.KanmixError, match=message):
        kanmix.build_mixer(cfg, 8, 6)
