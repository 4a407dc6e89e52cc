import pytest
import torch
import torch.nn.functional as F
from basis_cases import every_basis, every_formula
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import kanmix
from kanmix import KAN, KANLinear, KanmixError


def trained_looking(config, inputs=3, outputs=2, **more):
    torch.manual_seed(0)
    layer = KANLinear(inputs, outputs, config, scale_spline=True, **more)
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    layer.mask[0, -1] = 0
    return layer


@every_basis
@pytest.mark.parametrize("path", ["auto", "plain"])
def test_layer_is_the_sum_of_its_edges(config, path):
    layer, x = trained_looking(config, path=path), 2 * torch.randn(5, 4, 3)
    edges = torch.zeros(5, 4, 3, 2)
    for f in range(3):
        for o in range(2):
            spline = layer.basis(x)[..., f, :] @ layer.spline_weight[f, :, o]
            curve = layer.scale_base[o, f] * F.silu(x[..., f]) + layer.scale_spline[o, f] * spline
            edges[..., f, o] = layer.mask[o, f] * curve
    torch.testing.assert_close(layer.edge_values(x), edges)
    expected, actual = edges.sum(-2) + layer.bias, layer(x)
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(out.square().mean(), layer.parameters()) for out in (actual, expected)]
    torch.testing.assert_close(*gradients)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.lists(st.integers(0, 3), max_size=3))
def test_any_widths_and_leading_dimensions(widths, leading):
    net, x = KAN(widths, path="tiled"), torch.randn(*leading, widths[0])
    assert net.widths == widths
    assert net(x).shape == (*leading, widths[-1])
    torch.testing.assert_close(net(x).reshape(-1, widths[-1]), net(x.reshape(-1, widths[0])))


@every_basis
@pytest.mark.parametrize("path", ["auto", "plain"])
@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_half_precision_stays_finite(config, path, dtype):
    layer = trained_looking(config, path=path).to(dtype)
    x = torch.tensor([[1e4, -1e4, 0.5], [-1e4, 1e4, 1e4]], dtype=dtype, requires_grad=True)
    out = layer(x)
    out.mean().backward()
    assert out.dtype == dtype
    assert all(t.isfinite().all() for t in (out, x.grad, *(p.grad for p in layer.parameters())))


@every_formula
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_scripts_and_compiles_whole_before_and_after_refining(config):
    torch.compiler.reset()
    net, x = KAN([3, 2], config), torch.randn(4, 3)
    compiled = torch.compile(net, fullgraph=True, backend="eager")
    kanmix.set_kan_path(net, "cpu")

    def check():
        torch.testing.assert_close(torch.jit.script(net)(x), net(x))
        torch.testing.assert_close(compiled(x), net(x))

    if config in (dict(type="RBF"), dict(type="BSpline")):  # refining gives the others only more terms
        check()
    kanmix.refine(net, 11, tolerance=None)
    check()


def test_patch_kan_keeps_the_published_tensors():
    keys = set(kanmix.build_mixer("PatchKAN", 4, 7).kan.state_dict())
    assert keys == {"spline_weight", "scale_base", "bias", "mask", "basis.mu", "basis.log_sigma"}


def test_each_layer_may_have_its_own_basis():
    net = KAN([2, 3, 1], ["RBF", dict(num_bases=5)])
    assert [type(layer.basis).__name__ for layer in net] == ["RBF", "BSpline"]


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: KAN([2]), "widths"),
        (lambda: KAN(2), "widths"),
        (lambda: KAN([2, 0, 1]), "widths"),
        (lambda: KAN([2, 3, 1], ["RBF"]), "each of the 2 layers"),
        (lambda: KAN([2, 1])(torch.zeros(4, 3)), r"takes \(\.\.\., 2\)"),
        (lambda: KAN.from_mlp(nn.Sequential(nn.Linear(2, 2), nn.GELU())), "not GELU"),
        (lambda: KAN.from_mlp(nn.Sequential(nn.ReLU())), "one Linear"),
        (lambda: KAN.from_mlp(nn.Sequential(nn.Linear(2, 3), nn.Linear(2, 1))), "the 3 outputs"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(KanmixError, match=cause):
        make()


@pytest.mark.parametrize(
    "make",
    [
        lambda relu: [nn.Linear(3, 5), relu, nn.Linear(5, 4), relu, nn.Dropout(), nn.Linear(4, 2)],
        lambda relu: [relu, nn.Linear(3, 4, bias=False), nn.Sequential(nn.Linear(4, 2), relu)],
        lambda relu: [nn.Linear(3, 1)],
    ],
)
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-5), (torch.float64, 1e-12)])
def test_from_mlp_computes_the_same_function(make, dtype, tolerance):
    torch.manual_seed(0)
    mlp = nn.Sequential(*make(nn.ReLU())).to(dtype).eval()
    x = 10 * torch.randn(200, 3, dtype=dtype)
    net = KAN.from_mlp(mlp)
    torch.testing.assert_close(net(x), mlp(x), atol=tolerance, rtol=tolerance)
    kanmix.refine(net, 9)
    torch.testing.assert_close(net(x), mlp(x), atol=10 * tolerance, rtol=tolerance)
