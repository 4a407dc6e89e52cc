"""Every host family, against the real library."""

import copy
import functools
import io

import pytest
import timm
import torch
from swap_hosts import HOSTS, MIXER, flat, images, loss_of, on_hosts
from timm.models import create_feature_extractor
from torch.utils.checkpoint import checkpoint
from torchvision.models.resnet import Bottleneck, ResNet, resnet18

import kanmix
from kanmix.swap.adapters import Adapter
from kanmix.swap.windows import WINDOWS

every_host = on_hosts()
both_ways = pytest.mark.parametrize("graft", [False, True], ids=["swap", "graft"])


def swapped(name, cfg=MIXER, **options):
    spec = HOSTS[name]
    host = spec.build()
    return host, kanmix.swap_mixers(host, cfg, spec.size, **options)


def changed(name, graft):
    """Swapped with all that it can keep, or grafted and past its silent start."""
    spec = HOSTS[name]
    if not graft:
        return swapped(name, keep_projections=spec.projections, context=True)
    host = spec.build()
    report = kanmix.graft_mixers(host, MIXER, spec.size)
    for site in report.sites:
        torch.nn.init.constant_(host.get_submodule(site.name).graft.scale, 0.5)
    return host, report


def adapters(host):
    return [module for module in host.modules() if isinstance(module, Adapter)]


def without_gradient(host, size):
    host.zero_grad()
    loss_of(host, size).backward()
    return {name for name, p in host.named_parameters() if p.requires_grad and p.grad is None}


@pytest.mark.slow
@every_host
def test_the_swapped_host_runs_trains_and_keeps_its_other_weights(name):
    for keep in {False, HOSTS[name].projections}:
        check_swapped_host(name, keep)


def check_swapped_host(name, keep):
    spec = HOSTS[name]
    original = spec.build()
    host, report = swapped(name, keep_projections=keep)
    original.eval(), host.eval()
    assert len(report.sites) == spec.sites
    assert {getattr(host.get_submodule(site.name), "prefix", 0) for site in report.sites} == {spec.prefix}

    x = images(spec.size)
    output = flat(host(x))
    assert output.shape == flat(original(x)).shape
    assert (output[0] - output[1]).abs().max() > 1e-3

    # Not plainly empty, because mmpretrain's own DeiT3 never calls its second norms.
    assert without_gradient(host, spec.size) <= without_gradient(original, spec.size)
    for site in report.sites:
        for key, parameter in host.get_submodule(site.name).named_parameters():
            assert parameter.grad.abs().max() > 0, f"{site.name}.{key}"

    gone = tuple(f"{name}." for name in [*(site.name for site in report.sites), *report.removed])
    state = host.state_dict()
    for key, value in original.state_dict().items():
        if not key.startswith(gone) or key in state:
            assert torch.equal(state[key].flatten(), value.flatten()), key
    assert report.parameters_after == sum(p.numel() for p in host.parameters())


@pytest.mark.slow
@every_host
def test_a_graft_starts_with_the_hosts_outputs_and_keys_and_learns_at_once(name):
    spec = HOSTS[name]
    original = spec.build()
    host = copy.deepcopy(original)
    report = kanmix.graft_mixers(host, MIXER, spec.size)
    assert (len(report.sites), report.removed) == (spec.sites, [])
    own = {key: value for key, value in host.state_dict().items() if ".graft." not in key}
    torch.testing.assert_close(own, original.state_dict(), rtol=0, atol=0)

    def output(model, size, training):
        model.train(training)
        torch.manual_seed(3)
        return flat(model(images(size)))

    for case in [(spec.size, False), (spec.other_size or spec.size, True)]:
        assert torch.equal(output(host, *case), output(original, *case))

    host.eval(), original.eval()
    assert without_gradient(host, spec.size) == without_gradient(original, spec.size)
    grafts = torch.nn.ModuleList(adapters(host))
    assert all(graft.scale.grad.any() for graft in grafts)
    torch.optim.Adam(grafts.parameters()).step()
    without_gradient(host, spec.size)
    assert [key for key, parameter in grafts.named_parameters() if not parameter.grad.any()] == []


@pytest.mark.slow
@every_host
@both_ways
def test_copies_and_reloads_compute_the_same(name, graft):
    spec = HOSTS[name]
    host, _ = changed(name, graft)
    with torch.no_grad():
        for parameter in host.parameters():
            parameter.mul_(1.1)
    file = io.BytesIO()
    torch.save([host.state_dict(), host], file)
    file.seek(0)
    state, unpickled = torch.load(file, weights_only=False)
    rebuilt, _ = changed(name, graft)
    rebuilt.load_state_dict(state, strict=name != "mmpretrain-swinv2")  # which drops its own buffers
    twins = [copy.deepcopy(host), unpickled, rebuilt]
    for size in filter(None, [spec.size, spec.other_size]):
        for model in [host, *twins]:
            model.eval()
        outputs = [flat(twin(images(size))) for twin in twins]  # first: they must not lean on the host's grid
        assert all(torch.equal(output, flat(host(images(size)))) for output in outputs)


def checkpoint_blocks(host, report, reentrant):
    """By the host's own switch where it has one. Otherwise as a wrapper such as FSDP's would."""
    if getattr(host, "supports_gradient_checkpointing", False) and "Segformer" not in type(host).__name__:
        return host.gradient_checkpointing_enable()
    if not reentrant and hasattr(host, "grad_checkpointing") and type(host).__name__ != "Twins":
        return host.set_grad_checkpointing()
    for site in report.sites:
        block = host.get_submodule(site.name.rpartition(".")[0])
        if reentrant and hasattr(block, "with_cp"):
            block.with_cp = True
        else:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


@pytest.mark.slow
@every_host
@both_ways
@pytest.mark.filterwarnings("ignore:.*use_reentrant")
def test_checkpointing_gives_the_same_gradients_after_a_pass_on_another_grid(name, graft):
    spec = HOSTS[name]
    plain, report = changed(name, graft)
    recomputing = copy.deepcopy(plain)
    checkpoint_blocks(recomputing, report, reentrant=name.startswith("mm"))
    for host in (plain, recomputing):
        host.train()
        torch.manual_seed(3)
        sum(loss_of(host, size) for size in filter(None, [spec.size, spec.other_size])).backward()
    for (key, expected), actual in zip(plain.named_parameters(), recomputing.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad, rtol=1e-4, atol=1e-4, msg=key)


@every_host
def test_the_mixer_sees_the_image_the_right_way_up(name):
    """A stripe along the top must reach the first mixer as one, on every grid."""
    spec = HOSTS[name]
    host, report = swapped(name, "Identity")
    host.eval()
    seen = []
    host.get_submodule(report.sites[0].name).mixer.register_forward_pre_hook(
        lambda _, args: seen.append(args[0])
    )
    for size in filter(None, [spec.size, spec.other_size]):
        x = torch.zeros(2, 3, *size)
        x[1, :, :2] = 5
        host(x)
        change = (seen[-1][1] - seen[-1][0]).abs().sum(0)
        assert change.shape[0] * size[1] == change.shape[1] * size[0]
        assert change[0].min() > change[-1].max()


@on_hosts([name for name, spec in HOSTS.items() if spec.projections])
def test_kept_projections_reproduce_the_attention_on_equal_tokens(name):
    """Attention over equal tokens is its value and output projections, with whatever the host adds after."""
    spec = HOSTS[name]
    original = spec.build()
    original.eval()
    host = copy.deepcopy(original)
    site = kanmix.swap_mixers(host, "Identity", spec.size, keep_projections=True).sites[-1]
    adapter = host.get_submodule(site.name)
    assert isinstance(adapter, Adapter) and site.kept_projections
    calls = []
    with adapter.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True):
        host(images(spec.size))
    args, kwargs = calls[0]
    x = args[0] if args else kwargs["hidden_states"]
    shape = [site.width if axis == "C" else 1 for axis in adapter.axes[-x.ndim :]]
    equal = torch.randn(shape).expand_as(x).contiguous()
    args = [equal if value is x else value for value in args]
    kwargs = {key: equal if value is x else value for key, value in kwargs.items()}
    block = original.get_submodule(site.name.rpartition(".")[0])
    attention = getattr(block, "_attn", None) or getattr(block, "_partition_attn", None)
    attention = attention or original.get_submodule(site.name)
    actual, expected = adapter(*args, **kwargs), attention(*args, **kwargs)
    if isinstance(expected, tuple):
        actual, expected = actual[0], expected[0]
    if windows := kwargs.get(WINDOWS):  # without the padding
        actual, expected = windows.join(actual), windows.join(expected)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@on_hosts([name for name in HOSTS if not name.startswith("torchvision")])
@both_ways
def test_the_hosts_init_weights_leaves_the_mixers_alone(name, graft):
    spec = HOSTS[name]
    host, _ = changed(name, graft)
    if not hasattr(host, "init_weights"):
        assert name.startswith("timm")
        return
    mixers = torch.nn.ModuleList(adapter.mixer for adapter in adapters(host))
    before = copy.deepcopy(mixers.state_dict())
    host.init_weights()
    torch.testing.assert_close(mixers.state_dict(), before, rtol=0, atol=0)
    assert [adapter.mixer for adapter in adapters(host)] == list(mixers)
    assert flat(host(images(spec.size))).isfinite().all()


def last_block(report):
    return report.sites[-1].name.rpartition(".")[0]


@pytest.mark.slow
@on_hosts([name for name in HOSTS if name.startswith(("timm", "torchvision"))])
@both_ways
def test_timms_fx_feature_extractor_gives_what_the_block_does(name, graft):
    spec = HOSTS[name]
    host, report = changed(name, graft)
    block, seen = last_block(report), []
    extractor = create_feature_extractor(host.eval(), [block]).eval()
    host.get_submodule(block).register_forward_hook(lambda *call: seen.append(call[-1]))
    for size in filter(None, [spec.other_size, spec.size]):
        features = extractor(images(size))[block]
        host(images(size))
        torch.testing.assert_close(features, seen[-1])


@pytest.mark.parametrize(
    ("make", "sites"),
    [
        (lambda: timm.create_model("test_resnet"), ["layer1.0", "layer2.0", "layer4.0"]),
        (lambda: ResNet(Bottleneck, [1, 2, 1, 1], width_per_group=4), ["layer1.0", "layer2.1"]),
        (resnet18, [f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)]),
    ],
    ids=["timm", "torchvision-bottleneck", "torchvision-basic"],
)
def test_a_resnets_sites_are_the_second_convolutions_that_keep_the_shape(make, sites):
    host = make().eval()
    before = host(images())
    report = kanmix.graft_mixers(host, "DepthwiseConv", (32, 64), sites[0])
    assert torch.equal(host(images()), before)
    report.sites.extend(kanmix.swap_mixers(host, "DepthwiseConv", (32, 64)).sites)
    assert [site.name for site in report.sites] == [f"{block}.conv2" for block in sites]
    assert without_gradient(host, (32, 64)) == set()
