import pytest
import torch

from kanmix.openmmlab.timm_backbone import TimmBackbone, has_idle_parameters


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("patch", [14, 16])
def test_each_cell_of_a_resampled_map_comes_from_its_own_place(patch, padded):
    strides, sizes = [4, 8, 32], dict(dynamic_img_size=True, dynamic_img_pad=padded)
    host = TimmBackbone("test_vit", 112, strides=strides, aligned=True, patch_size=patch, **sizes)
    rows, columns = (-(-side // patch) if padded else side // patch for side in (160, 256))
    y, x = torch.meshgrid(*((torch.arange(n) + 0.5) * patch for n in (rows, columns)), indexing="ij")
    # Each token holds its patch's centre, beside values so large that the norm only divides it by them.
    large = torch.full_like(x, 1e5)
    host.forward_intermediates = lambda *_, **__: [torch.stack([y, x, -y, -x, large, -large])[None]]
    for stride, found in zip(strides, host(torch.zeros(1, 3, 160, 256)), strict=True):
        places = found[0, :2] / found[0, 4] * 1e5
        for seen, side, centres in [(places[0, :, 0], 160, y), (places[1, 0], 256, x)]:
            own = (torch.arange(side // stride) + 0.5) * stride
            torch.testing.assert_close(seen, own.clamp(centres.min(), centres.max()), atol=0.01, rtol=0)


def test_layers_that_feed_no_map_are_noticed():
    host = TimmBackbone("test_resnet", 32, strides=[8, 16])
    assert not has_idle_parameters(host)
    host.layer1.add_module("spare", torch.nn.Identity())
    host.layer1.spare.weight = torch.nn.Parameter(torch.ones(1))
    assert has_idle_parameters(torch.nn.Sequential(host))
    assert all(parameter.grad is None for parameter in host.parameters())
