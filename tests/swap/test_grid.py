"""A token mixer gets the grid of its own pass, whatever else has run since."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from swap_hosts import HOSTS, MIXER, VIT, WIDE, images
from torch.utils.checkpoint import checkpoint

import kanmix

SAME_AREA = [(32, 64), (64, 32), (16, 128)]


def swapped_vit(mixer=MIXER):
    host = HOSTS["timm-vit"].build()
    kanmix.swap_mixers(host, mixer, WIDE)
    return host


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:None of the inputs")
@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.lists(st.sampled_from(SAME_AREA), min_size=2, max_size=4),
    reentrant=st.booleans(),
    whole_model=st.booleans(),
    one_loss=st.booleans(),
)
def test_recomputation_finds_its_own_grid(sizes, reentrant, whole_model, one_loss):
    plain = swapped_vit()
    host = copy.deepcopy(plain)

    def run(x):
        if whole_model:
            return checkpoint(host, x.requires_grad_(), use_reentrant=reentrant)
        tokens = checkpoint(host.blocks, host._pos_embed(host.patch_embed(x)), use_reentrant=reentrant)
        return host.forward_head(host.norm(tokens))

    losses = [run(images(size)).square().sum() for size in sizes]
    with torch.no_grad():
        host(images((128, 16)))
    for loss in [sum(losses)] if one_loss else losses:
        loss.backward()
    for size in sizes:
        plain(images(size)).square().sum().backward()
    gradients = [[p.grad for p in model.parameters()] for model in (host, plain)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_threads_serving_different_shapes_do_not_mix_them_up():
    host = swapped_vit().eval()
    expected = [host(images(size)) for size in SAME_AREA]
    all_embedded = threading.Barrier(len(SAME_AREA), timeout=120)

    def wait(*_):
        all_embedded.wait()

    host.blocks.register_forward_pre_hook(wait)
    with ThreadPoolExecutor(len(SAME_AREA)) as pool:
        torch.testing.assert_close(list(pool.map(lambda size: host(images(size)), SAME_AREA)), expected)


@pytest.mark.slow
def test_compile_and_export_follow_the_grid():
    host = swapped_vit(dict(MIXER, patch=dict(patch_size=2, path="plain"))).eval()
    compiled = torch.compile(copy.deepcopy(host), backend="eager", fullgraph=True, dynamic=False)
    for size in SAME_AREA[:2]:
        torch.testing.assert_close(compiled(images(size)), host(images(size)))
    exported = torch.export.export(host, (images(),)).module()
    torch.testing.assert_close(exported(images()), host(images()))


def test_the_grid_follows_a_new_patch_size():
    def model(patch_size):
        host = timm.create_model("vit_tiny_patch16_224", **VIT | dict(patch_size=patch_size)).eval()
        kanmix.swap_mixers(host, "DepthwiseConv", WIDE)
        return host

    resized, built = copy.deepcopy(model(16)), model(8)
    resized.set_input_size(img_size=WIDE, patch_size=8)
    built.load_state_dict(resized.state_dict())
    assert torch.equal(resized(images()), built(images()))


def test_a_graft_that_was_copied_by_itself_still_follows_the_grid():
    host = HOSTS["timm-vit"].build().eval()
    kanmix.graft_mixers(host, "DepthwiseConv", WIDE)
    torch.nn.init.ones_(host.blocks[0].attn.graft.scale)
    expected = copy.deepcopy(host)(images(WIDE[::-1]))
    host.blocks[0].attn.graft = copy.deepcopy(host.blocks[0].attn.graft)
    assert torch.equal(host(images(WIDE[::-1])), expected)
