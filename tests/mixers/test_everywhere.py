"""All our mixers, at any width and precision, in every kind of host and of export."""

import onnxruntime
import pytest
import torch
from reference_cases import relative_error
from swap_hosts import HOSTS, loss_of
from torch import nn

import kanmix
from kanmix.openmmlab.export import export_model

VARIANTS = [
    dict(type="WindowAttention", window_size=3, block_index=1),
    dict(type="Attention", position_bias=True),
]
COMBINED = dict(
    type="Projected",
    mixer=dict(type="Gate", value="Norm", gate=dict(type="Split", parts=["Pooling", "Attention"])),
    ratio=2,
)
CONFIGS = [*kanmix.mixers.__all__, *VARIANTS, COMBINED]
ALL_AT_ONCE = dict(type="Sum", parts=CONFIGS)

every_config = pytest.mark.parametrize("cfg", CONFIGS, ids=lambda cfg: str(cfg)[:30])


@every_config
@pytest.mark.parametrize("dim", [1, 2, 7, 20, pytest.param(192, marks=pytest.mark.slow)])
def test_any_width_in_both_memory_formats_and_under_autocast(cfg, dim):
    mixer, x = kanmix.build_mixer(cfg, dim, (4, 5)).eval(), torch.randn(2, dim, 5, 7)
    expected, last = mixer(x), x.to(memory_format=torch.channels_last).requires_grad_()
    assert expected.shape == x.shape and relative_error(mixer(last), expected) < 1e-5
    with torch.autocast("cpu"):
        out = mixer(last)
    out.sum().backward()
    assert relative_error(out, expected) < 0.1
    assert all(p.grad.isfinite().all() for p in (last, *mixer.parameters()))


@every_config
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_other_precisions(cfg, dtype):
    mixer = kanmix.build_mixer(cfg, 8, (4, 5)).eval()
    maps = torch.randn(2, 8, 4, 5), torch.randn(2, 8, 5, 7)
    for x, expected in zip(maps, [mixer(x) for x in maps], strict=True):
        out = mixer.to(dtype)(x.to(dtype))
        assert out.dtype == dtype and relative_error(out, expected) < max(1e-5, 8 * torch.finfo(dtype).eps)


@pytest.mark.slow
def test_another_device(pretend_device):
    mixer = kanmix.build_mixer(ALL_AT_ONCE, 8, (4, 5)).to(pretend_device)
    for training, size in ((True, (4, 5)), (False, (5, 7))):
        assert mixer.train(training)(torch.randn(2, 8, *size).to(pretend_device)).device == pretend_device


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "timm-vit",
        "timm-swin",
        "timm-poolformer",
        "timm-convnext",
        "torchvision-vit",
        "mmdet-pvt",
        "mmseg-mit",
    ],
)
def test_every_kind_of_host(name):
    host, size = HOSTS[name].build(), HOSTS[name].size
    sites = kanmix.swap_mixers(host, ALL_AT_ONCE, size).sites
    loss_of(host, size).backward()
    assert all(p.grad.isfinite().all() for site in sites for p in host.get_submodule(site.name).parameters())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
def test_torchscript():
    mixer = kanmix.build_mixer(ALL_AT_ONCE, 8, (4, 5)).eval()
    scripted = torch.jit.script(mixer)
    for x in (torch.randn(2, 8, 4, 5), torch.randn(1, 8, 7, 3)):
        assert relative_error(scripted(x), mixer(x)) < 1e-5


@pytest.mark.slow
def test_one_onnx_file_serves_every_size(tmp_path):
    """test_contract.py does the same for each mixer's .pt2 file, and ViK's own exports cover the patches."""
    # Other parts hold the first five, and test_near_far.py covers the last.
    left_out = ("Attention", "WindowAttention", "KANConv", "ContrastConv", "Pooling", "NearFarAttention")
    parts = [cfg for cfg in CONFIGS if "Patch" not in str(cfg) and cfg not in left_out]
    mixer = kanmix.build_mixer(dict(type="Sum", parts=parts), 16, 14)
    model = nn.Sequential(nn.Conv2d(3, 16, 1), mixer).eval()
    session = onnxruntime.InferenceSession(export_model(model, tmp_path / "model.onnx", 14).path)
    for size in ((1, 1), (1, 4), (3, 3), (7, 7), (30, 17)):
        x = torch.randn(2, 3, *size)
        (found,) = session.run(None, {"images": x.numpy()})
        assert relative_error(torch.from_numpy(found), model(x)) < 1e-5
