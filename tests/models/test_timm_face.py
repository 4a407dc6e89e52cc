"""What timm asks of its own models, asked of ViK."""

import copy

import pytest
import timm
import torch
from mmpretrain.registry import MODELS
from timm.models import FeatureGraphNet, group_parameters
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import nn

import kanmix

DIMS, REDUCTIONS = [32, 64, 128], [2, 4, 8]


def tiny(**options):
    torch.manual_seed(0)
    return timm.create_model("vik_tiny", **options).eval()


@pytest.fixture
def x():
    return torch.randn(2, 3, 32, 48, generator=torch.Generator().manual_seed(1))


def test_timm_lists_the_variants_and_none_as_pretrained():
    sizes = ("base", "small", "tiny")
    assert set(timm.list_models("vik_*")) == {
        f"vik_{kind}{size}" for kind in ("", "plus_", "contrast_") for size in sizes
    }
    assert timm.list_models("vik_*", pretrained=True) == []


@pytest.mark.parametrize("name", ["vik_tiny", "vik_small", "vik_base"])
@torch.no_grad()
def test_pretrained_cfg_describes_the_model(name):
    model = timm.create_model(name).eval()
    cfg = model.pretrained_cfg
    features = model.forward_features(torch.randn(1, *cfg["input_size"]))
    assert features.shape == (1, model.num_features, *cfg["pool_size"])
    assert model.stages[-1].blocks[0].mixer.global_map.p.shape[1:] == cfg["pool_size"]
    assert model.forward_head(features).shape == (1, cfg["num_classes"])
    assert model.get_submodule(cfg["classifier"]) is model.get_classifier()
    assert model.get_submodule(cfg["first_conv"]).in_channels == 3
    data = timm.data.resolve_model_data_config(model)
    assert (data["crop_pct"], data["interpolation"]) == (0.9, "bicubic")


def test_the_head_pools_then_classifies(x):
    model = tiny(num_classes=7)
    features = model.forward_features(x)
    pooled = model.forward_head(features, pre_logits=True)
    assert pooled.shape == (2, model.head_hidden_size)
    torch.testing.assert_close(pooled, features.mean((2, 3)))
    torch.testing.assert_close(model(x), model.get_classifier()(pooled))


@pytest.mark.parametrize("by_reset", [False, True])
@pytest.mark.parametrize(
    ("pool", "reduce"),
    [("avg", lambda f: f.mean((2, 3))), ("max", lambda f: f.amax((2, 3))), ("", lambda f: f)],
)
def test_no_classes_leaves_the_pooled_features(pool, reduce, by_reset, x):
    model = tiny() if by_reset else tiny(num_classes=0, global_pool=pool)
    if by_reset:
        model.reset_classifier(0, pool)
    assert model.num_classes == 0 and isinstance(model.get_classifier(), nn.Identity)
    torch.testing.assert_close(model(x), reduce(model.forward_features(x)))


def test_a_new_classifier_follows_the_models_dtype(x):
    model = tiny(dtype=torch.float64)
    model.reset_classifier(3, "catavgmax")
    assert model(x.double()).shape == (2, 3) and model.num_classes == 3
    assert not any(module.training for module in model.modules())


def test_in_chans():
    assert tiny(in_chans=5, num_classes=4)(torch.randn(1, 5, 32, 32)).shape == (1, 4)


@pytest.mark.parametrize("feature_cls", [None, "hook", "getter", "fx"])
@pytest.mark.parametrize(
    ("indices", "stages"), [(None, [0, 1, 2]), ((0, 1), [0, 1]), ((-3,), [0]), (2, [1, 2]), ((1, 0), [0, 1])]
)
def test_features_only(indices, stages, feature_cls, x):
    model = tiny(features_only=True, out_indices=indices, feature_cls=feature_cls)
    maps = model(x)
    assert model.feature_info.channels() == [m.shape[1] for m in maps] == [DIMS[s] for s in stages]
    assert (
        model.feature_info.reduction() == [48 // m.shape[3] for m in maps] == [REDUCTIONS[s] for s in stages]
    )
    torch.testing.assert_close(list(maps), tiny().forward_intermediates(x, stages, intermediates_only=True))
    sum(m.sum() for m in maps).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None] == []  # no later stage is kept


@pytest.mark.parametrize("indices", [(3,), (-4,), 0, 4, ()])
def test_an_index_out_of_range_raises(indices, x):
    model = tiny()
    for call in (
        lambda: tiny(features_only=True, out_indices=indices),
        lambda: model.forward_intermediates(x, indices),
        lambda: model.prune_intermediate_layers(indices),
    ):
        with pytest.raises(kanmix.KanmixError, match="out of range"):
            call()
    assert len(model.stages) == 3


def test_forward_intermediates(x):
    model = tiny()
    final, maps = model.forward_intermediates(x)
    assert torch.equal(final, model.forward_features(x))
    assert torch.equal(maps[0], model.stages[0](model.stem(x)))
    assert torch.equal(model.forward_intermediates(x, 1, norm=True, intermediates_only=True)[0], final)
    model.stages[2].register_forward_hook(lambda *_: pytest.fail("ran a stage past the last one asked for"))
    _, early = model.forward_intermediates(x, [1], stop_early=True)
    assert torch.equal(early[0], maps[1])
    with pytest.raises(kanmix.KanmixError, match="output_fmt"):
        model.forward_intermediates(x, output_fmt="NLC")


def test_pruning_keeps_only_what_the_indices_need(x):
    model = tiny()
    expected = model.forward_intermediates(x, [0, 1], intermediates_only=True)
    taken = model.prune_intermediate_layers([0, -2])
    assert taken == [0, 1]
    maps = model.forward_intermediates(x, taken, intermediates_only=True)
    torch.testing.assert_close(maps, expected, rtol=0, atol=0)
    maps[-1].sum().backward()
    assert all(p.grad is not None for p in model.parameters())


def test_checkpointing_recomputes_and_gives_the_same_gradients(x):
    plain = tiny(drop_path_rate=0.2).train()
    recomputing = copy.deepcopy(plain)
    recomputing.set_grad_checkpointing()
    calls = []
    recomputing.stages[0].blocks[0].norm1.register_forward_hook(lambda *_: calls.append(1))
    for model in (plain, recomputing):
        torch.manual_seed(2)
        model(x).square().sum().backward()
    assert len(calls) == 2
    torch.testing.assert_close(
        [p.grad for p in recomputing.parameters()], [p.grad for p in plain.parameters()]
    )


@pytest.mark.parametrize(("coarse", "count"), [(True, 1 + 3), (False, 1 + 6)])
def test_group_matcher_orders_the_parameters_by_depth(coarse, count):
    model = tiny()
    groups = group_parameters(model, model.group_matcher(coarse))
    names = [name for _, group in sorted(groups.items()) for name in group]
    assert names == [name for name, _ in model.named_parameters()]
    assert len(groups) == count + 1 and groups[count] == ["head.fc.weight", "head.fc.bias"]
    assert min(group["lr_scale"] for group in param_groups_layer_decay(model, layer_decay=0.5)) == 0.5**7


def test_no_weight_decay_spares_the_bases_but_not_the_spline_weights():
    model = tiny()
    assert model.no_weight_decay() <= dict(model.named_parameters()).keys()
    spared = next(
        g
        for g in param_groups_weight_decay(model, no_weight_decay_list=model.no_weight_decay())
        if not g["weight_decay"]
    )
    kan = model.stages[0].blocks[0].mixer.patch.kan
    assert {kan.basis.mu, kan.basis.log_sigma} <= set(spared["params"])
    assert kan.spline_weight not in set(spared["params"])


MIXERS = [name for name in kanmix.mixers.__all__] + [
    dict(type="PatchKAN", basis=b) for b in ("BSpline", "Wavelet")
]


@pytest.mark.slow
@pytest.mark.parametrize("mixer", MIXERS, ids=str)
def test_fx_traces_it(mixer, x):
    model = tiny(mixer=mixer)
    traced = torch.fx.symbolic_trace(model)
    for batch in (x, x[:1, :, :, :32]):
        assert torch.equal(traced(batch), model(batch))
    traced(x).sum().backward()
    assert all(p.grad is not None for p in model.parameters())


@pytest.mark.parametrize("name", ["ContrastConv", "AxisMixer", "DepthwiseConv"])
def test_fx_traces_a_mixer_by_itself(name):
    mixer, x = kanmix.build_mixer(name, 16, 4), torch.randn(2, 16, 4, 4)
    torch.testing.assert_close(torch.fx.symbolic_trace(mixer)(x), mixer(x))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_an_fx_graph_scripts_and_runs_a_hook_once(x):
    model = tiny(arch=dict(preset="tiny", dims=(16,), depths=(1,)), mixer="AxisMixer")
    torch.testing.assert_close(torch.jit.script(torch.fx.symbolic_trace(model))(x), model(x))
    model.stages[0].blocks[0].register_forward_hook(lambda block, inputs, out: out.sin())
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), model(x))


def test_timms_tracer_reaches_a_blocks_output(x):
    model = tiny().train()
    extractor = timm.models.create_feature_extractor(model, ["stages.0.blocks.0", "head.fc"])
    block = model.stages[0].blocks[0]
    torch.testing.assert_close(list(extractor(x).values()), [block(model.stem(x)), model(x)])
    assert [m.shape[1] for m in FeatureGraphNet(model, (0, 2))(x)] == [32, 128]


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
@pytest.mark.parametrize(
    "options", [dict(), dict(features_only=True), dict(mixer=[MIXERS[:4], MIXERS[4:8], MIXERS[8:]])], ids=str
)
@pytest.mark.slow
def test_torchscript_compiles_it(options, x, tmp_path):
    model = tiny(
        arch=dict(preset="tiny", dims=(8, 8, 8), depths=(4, 4, 4) if "mixer" in options else (1, 1, 1)),
        **options,
    )
    torch.jit.script(model).save(str(tmp_path / "model.pt"))
    torch.testing.assert_close(torch.jit.load(tmp_path / "model.pt")(x), model(x))


@pytest.mark.parametrize(
    "options", [{}, dict(pretrained_cfg_overlay=dict(crop_pct=1.0)), dict(features_only=True)]
)
def test_pretrained_says_that_no_weights_are_published(options):
    with pytest.raises(kanmix.KanmixError, match="No weights are published for vik_tiny"):
        tiny(pretrained=True, **options)


def test_timm_loads_a_users_file_and_adapts_it(tmp_path):
    source = tiny()
    nn.init.normal_(source.norm.weight)
    torch.save(source.state_dict(), tmp_path / "mine.pth")
    model = tiny(
        pretrained=True,
        pretrained_cfg_overlay=dict(file=str(tmp_path / "mine.pth")),
        in_chans=1,
        num_classes=2,
    )
    assert torch.equal(model.norm.weight, source.norm.weight)
    torch.testing.assert_close(model.stem.weight, source.stem.weight.sum(1, keepdim=True))


@pytest.mark.parametrize("options", [dict(mixr="Pooling"), dict(out_indices=(0,)), dict(feature_cls="fx")])
def test_no_argument_is_swallowed(options):
    with pytest.raises(kanmix.KanmixError, match=next(iter(options))):
        tiny(**options)


def test_weights_move_between_the_faces(x):
    classifier = MODELS.build(
        dict(
            type="mmpretrain.ImageClassifier",
            backbone=dict(type="ViK", arch="tiny", img_size=32),
            neck=dict(type="GlobalAveragePooling"),
            head=dict(type="LinearClsHead", in_channels=128, num_classes=1000),
        )
    ).eval()
    source = tiny()
    kanmix.load_weights(classifier, source.state_dict())
    torch.testing.assert_close(classifier(x), source(x))
    back = timm.create_model("vik_tiny").eval()
    kanmix.load_weights(back, classifier.state_dict())
    assert torch.equal(back(x), source(x))
    features = timm.create_model("vik_tiny", features_only=True, out_indices=(1,))
    kanmix.load_weights(features, classifier.state_dict())
    assert torch.equal(features(x)[0], source.forward_intermediates(x, [1])[1][0])
