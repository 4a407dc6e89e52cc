"""Every fast path against the plain formula, in float64. Triton runs on a GPU, or else in its interpreter."""

import copy

import pytest
import torch
from basis_cases import every_basis
from hypothesis import given, settings
from hypothesis import strategies as st
from kan_cases import (
    FAST_PATHS,
    HAS_GPU,
    KERNELS,
    NEEDS_TRITON,
    assert_matches_plain,
    device_for,
    on_path,
    output_and_gradients,
    shaken,
)
from reference_cases import relative_error
from torch.utils.flop_counter import FlopCounterMode

import kanmix
from kanmix.cost import kept_bytes, peak_bytes
from kanmix.ops.cpu import kan as cpu_kan
from kanmix.ops.cpu import llvm_writer
from kanmix.ops.tracing import trace

BASES = {
    "rbf": dict(type="RBF"),
    "mexican_hat": dict(type="Wavelet"),
    "morlet": dict(type="Wavelet", wavelet="morlet"),
    "cubic": dict(type="BSpline"),
}


@pytest.fixture(autouse=True)
def poisoned_memory():
    """Fills new tensors with NaN, so that a value which a kernel fails to write shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def patch_kan(patch_size=7, basis="rbf", num_bases=8):
    cfg = dict(type="PatchKAN", patch_size=patch_size, basis={**BASES[basis], "num_bases": num_bases})
    return shaken(kanmix.build_mixer(cfg, dim=1, grid_size=1))


@pytest.mark.slow
@pytest.mark.parametrize("path", KERNELS)
@every_basis
def test_every_basis_is_fused(path, config):
    layer = shaken(kanmix.KANLinear(2, 17, {**config, "num_bases": 6}))
    on_knots = torch.tensor([[0.0, 2], [-2, 1], [1e3, -1e3]])
    assert_matches_plain(layer, torch.cat([2 * torch.randn(19, 2), on_knots]), path)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Chebyshev", "Fourier"])
def test_many_bases(family):
    assert_matches_plain(kanmix.KANLinear(2, 3, dict(type=family, num_bases=40)), torch.randn(50, 2), "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("path", FAST_PATHS)
@pytest.mark.parametrize(
    "shape, patch_size, basis, num_bases",
    [
        ((1, 35, 8, 6), 7, "rbf", 2),
        ((2, 3, 1, 2), 3, "rbf", 1),
        ((1, 5, 3, 4), 2, "cubic", 4),
        ((1, 2, 9, 9), 9, "rbf", 1),
    ],
)
def test_patches_at_awkward_shapes(path, shape, patch_size, basis, num_bases):
    x = torch.randn(shape).contiguous(memory_format=torch.channels_last)
    assert_matches_plain(patch_kan(patch_size, basis, num_bases), x, path)


@pytest.mark.slow
@pytest.mark.parametrize("path", FAST_PATHS)
@pytest.mark.parametrize("shape, outputs", [((1,), 1), ((3, 23, 2), 3), ((67, 70), 67)])
def test_rows_and_wide_layers(path, shape, outputs):
    layer = shaken(kanmix.KANLinear(shape[-1], outputs, dict(num_bases=1), bias=outputs > 1))
    assert_matches_plain(layer, torch.randn(shape), path)


@NEEDS_TRITON
@pytest.mark.slow
@pytest.mark.parametrize("patch_size, shape", [(1, (2, 16, 8, 8)), (4, (1, 33, 16, 13))])
def test_triton_programs_share_the_rows(patch_size, shape):
    assert_matches_plain(patch_kan(patch_size, "rbf", 1), torch.randn(shape), "triton")


@NEEDS_TRITON
@pytest.mark.slow
@pytest.mark.parametrize("outputs", [2, 17])
def test_every_launch_setting_gives_the_same(outputs, monkeypatch):
    from kanmix.ops.triton import kan as triton_kan

    layer, x = kanmix.KANLinear(2, outputs, dict(num_bases=1)), torch.randn(9000 if HAS_GPU else 70, 2)
    tuned, results = triton_kan.tuned, []
    for index in (0, 1, -1):
        monkeypatch.setattr(
            triton_kan, "tuned", lambda kernel, all, *key, i=index: tuned(kernel, (all[i % len(all)],), *key)
        )
        results.append(output_and_gradients(layer, x, "triton", torch.bfloat16))
    # The interpreter's products are NumPy's, whose order of sums depends on the shape.
    exactly = dict(rtol=0, atol=0) if HAS_GPU or outputs == 2 else {}
    torch.testing.assert_close(results[1:], [results[0]] * 2, **exactly)


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.tuples(st.integers(1, 3), st.integers(1, 140), st.integers(1, 9), st.integers(1, 9)),
    st.permutations(range(4)),
)
def test_any_shape_and_strides(shape, order):
    torch.manual_seed(0)
    stored = torch.randn([2 * shape[axis] for axis in order]).permute(
        [order.index(axis) for axis in range(4)]
    )
    assert_matches_plain(patch_kan(3, "rbf", 5), stored[::2, : shape[1], 1::2, : shape[3]], "cpu")


@pytest.mark.parametrize("path", FAST_PATHS)
def test_sliced_and_expanded_input(path):
    assert_matches_plain(
        patch_kan(4, "rbf", 1), torch.randn(1, 1, 8, 9)[..., ::2, 1::2].expand(2, 9, 4, 4), path
    )


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [4, 16])
def test_other_vector_widths(lanes, monkeypatch):
    monkeypatch.setattr(cpu_kan, "host_lanes", lambda: lanes)
    assert_matches_plain(patch_kan(), torch.randn(1, 70, 8, 7).to(memory_format=torch.channels_last), "cpu")
    assert_matches_plain(kanmix.KANLinear(19, 17, "Legendre"), torch.randn(70, 19), "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("has_openmp", [True, False])
def test_threads_agree_and_repeat_exactly(three_threads, has_openmp, monkeypatch):
    if not has_openmp:
        monkeypatch.setattr(llvm_writer, "_openmp_parallel", lambda: None)
    module, x = patch_kan(), torch.randn(2, 70, 15, 15)
    assert_matches_plain(module, x, "cpu")
    first, second = (output_and_gradients(module, x, "cpu") for _ in range(2))
    assert all(map(torch.equal, first, second))


@NEEDS_TRITON
@pytest.mark.slow
@pytest.mark.parametrize("patch_size", [2, 7] if HAS_GPU else [4])
def test_triton_gradients_repeat_exactly(patch_size):
    module, x = patch_kan(patch_size, "rbf", 2), torch.randn((32, 64, 56, 56) if HAS_GPU else (1, 2, 4, 4))
    first, second = (output_and_gradients(module, x, "triton", torch.bfloat16) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("path", FAST_PATHS)
def test_bfloat16_autocast(path):
    cases = [(patch_kan(4, "rbf", 1), (1, 9, 4, 5)), (kanmix.KANLinear(2, 3, dict(num_bases=4)), (70, 2))]
    for module, shape in cases:
        x = torch.randn(shape)
        assert_matches_plain(module, x, path, torch.bfloat16, tolerance=2e-2)  # 8 bits: 4e-3 a rounding
        ours, plain = (output_and_gradients(module, x, way, torch.bfloat16)[0] for way in (path, "plain"))
        assert ours.dtype == plain.dtype


@pytest.mark.parametrize("path", [*FAST_PATHS, "plain"])
@pytest.mark.parametrize(
    "basis, dtype",
    [("rbf", torch.half), ("mexican_hat", torch.half), ("morlet", torch.bfloat16), ("cubic", torch.half)],
)
@pytest.mark.slow
def test_huge_inputs_and_narrow_widths_stay_finite(path, dtype, basis):
    module = patch_kan(1, basis, 4)
    if basis != "cubic":
        module.kan.basis.log_sigma.data.fill_(-30)
    module.kan.scale_base.data.mul_(0.1)  # or the true result would pass float16's 65,504
    x = torch.tensor([1e4, -1e4, 0.3, -0.7, 2.5, 1.0, -1e4, 0.0, 1e4]).view(1, 1, 3, 3)
    results = output_and_gradients(module, x, path, dtype) + output_and_gradients(
        module.to(dtype), x.to(dtype), path
    )
    assert all(result.isfinite().all() for result in results)


@pytest.mark.parametrize("path", FAST_PATHS)
def test_nan_is_passed_on(path):
    x = torch.randn(2, 5)
    x[0, 1] = torch.nan
    out = on_path(kanmix.KANLinear(5, 3, "RBF"), path)(x.to(device_for(path)))
    assert out[0].isnan().all() and out[1].isfinite().all()


@pytest.mark.parametrize("path", [*FAST_PATHS, "plain"])
def test_empty_batch(path):
    for module, shape, result in [
        (patch_kan(), (0, 3, 8, 8), (0, 3, 8, 8)),
        (kanmix.KANLinear(5, 3), (0, 5), (0, 3)),
    ]:
        out, dx, *gradients = output_and_gradients(module, torch.zeros(shape), path)
        assert (out.shape, dx.shape) == (result, shape)
        assert not any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize("path", KERNELS)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_offsets_past_two_to_the_31(path, axis):
    torch.use_deterministic_algorithms(False)  # untouched, the 8 GiB are never really allocated
    strides = [27, 9, 3, 1]
    strides[axis] = 2**30 + 81
    x = torch.empty_strided((3, 3, 3, 3), strides, device=device_for(path)).copy_(torch.randn(3, 3, 3, 3))
    assert_matches_plain(patch_kan(4, "rbf", 1), x, path)


@pytest.mark.parametrize("path", FAST_PATHS)
def test_second_derivative_of_a_layer_used_twice(path):
    layer, x = shaken(kanmix.KANLinear(2, 2, dict(num_bases=2))), torch.randn(6, 2)

    def penalty_gradients(layer, x):
        (slope,) = torch.autograd.grad(layer(layer(x.requires_grad_())).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [x, *layer.parameters()])

    expected = penalty_gradients(on_path(layer, "plain").double(), x.double())
    for actual, wanted in zip(
        penalty_gradients(on_path(layer, path), x.to(device_for(path))), expected, strict=True
    ):
        assert relative_error(actual, wanted) < 1e-5


def test_plain_formula_passes_gradcheck():
    module = on_path(patch_kan(2, "rbf", 3), "plain").double()
    names, values = zip(*module.named_parameters(), strict=True)

    def call(x, *values):
        return torch.func.functional_call(module, dict(zip(names, values, strict=True)), x)

    assert torch.autograd.gradcheck(
        call, (torch.randn(1, 1, 3, 2, dtype=torch.float64, requires_grad=True), *values)
    )


@pytest.mark.parametrize("path", ["auto", "tiled"])
def test_function_transforms(path):
    layer, x = on_path(kanmix.KANLinear(5, 3, "RBF"), path), torch.randn(5)
    jacobian = torch.autograd.functional.jacobian(layer, x)
    assert relative_error(torch.func.jacrev(layer)(x), jacobian) < 1e-5
    with torch.autograd.forward_ad.dual_level():
        out = layer(torch.autograd.forward_ad.make_dual(x, torch.ones(5)))
        assert relative_error(torch.autograd.forward_ad.unpack_dual(out).tangent, jacobian.sum(1)) < 1e-5
    other = shaken(copy.deepcopy(layer))
    out = torch.func.functional_call(layer, dict(other.named_parameters()), x)
    (borrowed,), (own,) = (torch.autograd.grad(y.sum(), other.basis.mu) for y in (out, other(x)))
    assert relative_error(borrowed, own) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("path", ["cpu", "tiled"])
def test_the_expansion_is_never_held(path):
    layer, x = on_path(kanmix.KANLinear(49, 49, "RBF"), path), torch.randn(16384, 49, requires_grad=True)
    assert kept_bytes(layer, lambda: layer(x)) < 1.1 * x.nbytes
    assert peak_bytes(lambda: layer(x).sum().backward(), x.device) < 8 * x.nbytes


@pytest.mark.parametrize("path", KERNELS)
def test_flop_counter_sees_what_the_plain_formula_has(path):
    def count(way):
        with FlopCounterMode(display=False) as counter:
            on_path(module, way)(x.to(device_for(way)).requires_grad_()).sum().backward()
        return counter.get_total_flops()

    module, x = patch_kan(3, "rbf", 5), torch.randn(1, 2, 4, 5)
    assert count(path) == count("plain") == 3 * 2 * 8 * 9 * 6 * 9


@pytest.mark.slow
def test_the_op_is_registered_soundly():
    key, table = trace(kanmix.bases.RBF(9, 5), 9, torch.device("cpu"))
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(2, 3, 4, 5), (9, 6, 9), (9,)])
    tensors = x, table.detach().requires_grad_(), weight, bias
    results = torch.library.opcheck(torch.ops.kanmix.kan, (*tensors, key, 3, "cpu", torch.float32))
    assert set(results.values()) == {"SUCCESS"}


def test_parts_that_do_not_fit_never_reach_a_kernel():
    layer = kanmix.KANLinear(4, 4)
    with pytest.raises(kanmix.KanmixError, match="cannot mix patches of size 3"):
        layer(torch.zeros(1, 1, 3, 3), 3)
    with pytest.raises(kanmix.KanmixError, match=r"takes \(B, C, H, W\)"):
        layer(torch.zeros(3, 4), 2)
    layer.basis = kanmix.bases.RBF(4, 9)
    with pytest.raises(kanmix.KanmixError, match="do not fit: 9 bases"):
        layer(torch.zeros(3, 4))


@pytest.mark.parametrize("path", FAST_PATHS)
@pytest.mark.parametrize("create_graph", [False, True])
def test_a_batch_of_gradients(path, create_graph):
    module, x = patch_kan(2, "rbf", 1), torch.randn(1, 1, 1, 2)

    def jacobians(way):
        mixer, at = on_path(module, way), x.to(device_for(way)).requires_grad_()
        seeds = torch.eye(x.numel()).view(-1, *x.shape).to(at)
        inputs = [at, *mixer.parameters()]
        return torch.autograd.grad(mixer(at), inputs, seeds, is_grads_batched=True, create_graph=create_graph)

    for actual, wanted in zip(jacobians(path), jacobians("plain"), strict=True):
        assert relative_error(actual, wanted.detach()) < 1e-5


def test_the_path_is_visible_and_can_be_forced():
    x, layer = torch.zeros(1, 5), kanmix.KANLinear(5, 3, "RBF")
    assert (layer.path_for(x), layer.path_for(x.double())) == ("cpu", "tiled")
    assert on_path(layer, "plain").path_for(x) == "plain"
    with pytest.raises(kanmix.KanmixError, match=r"'cpu' path cannot run.*float64"):
        on_path(layer, "cpu").double()(x.double())
    with pytest.raises(kanmix.KanmixError, match="Did you mean 'tiled'"):
        kanmix.set_kan_path(layer, "tile")


def test_a_formula_too_long_to_compile_takes_tiles():
    layer, x = kanmix.KANLinear(1, 1, dict(type="BSpline", num_bases=400)), torch.zeros(1, 1)
    assert layer.path_for(x) == "tiled"
    with pytest.raises(kanmix.KanmixError, match="at most 5000"):
        on_path(layer, "cpu")(x)


def test_plain_also_turns_off_the_other_fused_operations():
    model = torch.nn.Sequential(kanmix.KANLinear(2, 2), torch.nn.Identity())
    model[1].fused = True
    assert [on_path(model, path)[1].fused for path in ("plain", "tiled")] == [False, True]
    assert on_path(on_path(model, "plain"), "auto")[1].fused
