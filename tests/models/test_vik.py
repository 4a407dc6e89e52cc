import copy
import subprocess
import sys

import pytest
import timm
import torch
from mmengine.analysis import FlopAnalyzer
from reference_cases import relative_error

import kanmix
from kanmix.cost import count_multiply_adds, kept_bytes

NARROW = dict(dims=(16, 16, 16, 16), depths=(1, 1, 1, 1), layer_scale=1.0)
TWO_STAGES = dict(preset="tiny", dims=(16, 32), depths=(1, 1))


@pytest.mark.parametrize(
    "size",
    [
        (224, 224),
        (256, 256),
        (448, 448),
        (97, 131),
        pytest.param((800, 1333), marks=pytest.mark.slow),
        (12, 20),
        (3, 3),
    ],
)
def test_one_model_takes_any_size(size):
    model, x = kanmix.ViK(NARROW, out_indices=(0, 1, 2, 3)), torch.randn(1, 3, *size)
    before = copy.deepcopy(model.state_dict())
    maps = model(x)
    sum((each * torch.randn_like(each)).sum() for each in maps).backward()
    assert all(p.grad is not None and p.grad.any() for p in model.parameters())
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    with torch.no_grad():
        for actual, exact in zip(maps, model.double()(x.double()), strict=True):
            assert relative_error(actual, exact) < 1e-5
    height, width = ((side - 3) // 4 + 1 for side in size)
    assert [tuple(m.shape[2:]) for m in maps] == [(-(-height // 2**i), -(-width // 2**i)) for i in range(4)]


@pytest.mark.parametrize("channels", [1, 5])
def test_any_number_of_channels(channels):
    assert kanmix.ViK("tiny", 32, channels)(torch.randn(2, channels, 32, 32))[0].shape == (2, 128, 4, 4)


def test_mixers_by_stage_and_block():
    model = kanmix.ViK(
        dict(dims=(8, 8), depths=(1, 3)), mixer=["Pooling", [dict(type="SepConv"), "Attention"]]
    )
    names = [[type(block.mixer).__name__ for block in stage.blocks] for stage in model.stages]
    assert names == [["Pooling"], ["SepConv", "Attention", "SepConv"]]


def test_drop_path_drops_whole_branches_of_single_images():
    model = kanmix.ViK(dict(dims=(16,), depths=(3,), layer_scale=1.0), 16, drop_path_rate=0.5)
    assert [block.drop_path.drop_prob for block in model.stages[0].blocks] == [0, 0.25, 0.5]
    block, x = model.stages[0].blocks[2], torch.randn(1, 16, 4, 4)
    after_mixer = [x, x + 2 * block.mixer(block.norm1(x))]
    outcomes = torch.cat([*after_mixer, *(y + 2 * block.mlp(block.norm2(y)) for y in after_mixer)])
    distances = (block(x.expand(64, -1, -1, -1))[:, None] - outcomes).abs().amax((2, 3, 4))
    assert distances.amin(1).max() < 1e-4 and len(distances.argmin(1).unique()) == 4


def gradients(call, model, x):
    out = call(x)[0]
    weights = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return [out, *torch.autograd.grad((out * weights).sum(), list(model.parameters()))]


def test_with_cp_changes_nothing():
    plain, x = kanmix.ViK(TWO_STAGES, 16), torch.randn(2, 3, 16, 16)
    recomputing = kanmix.ViK(TWO_STAGES, 16, with_cp=True)
    kanmix.load_weights(recomputing, plain.state_dict())
    assert all(map(torch.equal, gradients(plain, plain, x), gradients(recomputing, recomputing, x)))
    assert kept_bytes(recomputing, lambda: recomputing(x)) < kept_bytes(plain, lambda: plain(x)) / 3


@pytest.mark.parametrize("path", ["auto", "tiled"])
@pytest.mark.slow
def test_compiles_as_one_graph(path):
    torch.compiler.reset()
    model, x = kanmix.ViK(dict(TWO_STAGES, dims=(16,), depths=(1,)), 16), torch.randn(2, 3, 18, 13)
    kanmix.set_kan_path(model, path)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")  # inductor would need a C++ compiler
    for actual, eager in zip(gradients(compiled, model, x), gradients(model, model, x), strict=True):
        assert relative_error(actual, eager.detach()) < 1e-4
    with torch.no_grad():
        torch.testing.assert_close(compiled.eval()(x), model(x))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_trains_under_autocast(dtype):
    model, x = kanmix.ViK(TWO_STAGES, 16), torch.randn(2, 3, 16, 16)
    out, *results = gradients(torch.autocast("cpu", dtype)(model), model, x)
    assert relative_error(out, model(x)[0].detach()) < 3e-2
    assert all(result.dtype == torch.float32 and result.isfinite().all() for result in results)


@pytest.mark.slow
def test_small_keeps_fewer_activations_than_poolformer():
    x = torch.randn(2, 3, 224, 224)
    ours, plus, theirs = map(timm.create_model, ("vik_small", "vik_plus_small", "poolformer_s12"))
    assert kept_bytes(plus, lambda: plus(x)) < 2 * 40 * 2**20
    assert kept_bytes(ours, lambda: ours(x)) < kept_bytes(theirs, lambda: theirs(x)) < 2 * 57 * 2**20


@pytest.mark.slow
def test_both_counters_count_the_kan():
    model, x = timm.create_model("vik_small").eval(), torch.randn(1, 3, 224, 224)
    by_torch, by_mmengine = count_multiply_adds(model, x), FlopAnalyzer(model, x)
    by_mmengine.unsupported_ops_warnings(False).uncalled_modules_warnings(False)
    assert round(by_torch / 1e9, 2) == 2.40
    counts = by_mmengine.by_operator()
    assert by_mmengine.total() - counts["group_norm"] - counts["adaptive_avg_pool2d"] == by_torch
    assert by_mmengine.by_module()["stages.0.blocks.0.mixer.patch"] == 64 * 64 * 49 * 9 * 49


@pytest.mark.parametrize(
    "arguments, message",
    [
        (
            dict(arch="smal"),
            "Did you mean 'small'.*base, contrast_base, .*plus_tiny, small, tiny",
        ),
        (dict(arch=dict(dims=(8,), depth=(1,))), "'depth'. Did you mean 'depths'"),
        (dict(arch=dict(dims=(8, 8), depths=(1,))), "same length"),
        (dict(img_size=2), "img_size must be a whole number of at least 3"),
        (dict(img_size=(1, 2, 3)), r"\(height, width\)"),
        (dict(in_channels=0), "in_channels"),
        (dict(mixer=["Pooling"]), "each of the 4 stages"),
        (dict(out_indices=4), "from -4 to 3"),
        (dict(frozen_stages=5), "frozen_stages"),
        (dict(drop_path_rate=1), "drop_path_rate"),
        (dict(norm_cfg=dict(type="LN")), "LN2d"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(kanmix.KanmixError, match=message):
        kanmix.ViK(**{"arch": NARROW, **arguments})


@pytest.mark.slow
def test_import_is_light_and_silent():
    heavy = {"matplotlib", "mmdet", "mmseg", "llvmlite", "sklearn", "kanmix.ops.triton.kan_kernels"}
    # Beside some releases of transformers, mmengine imports scikit-learn itself.
    code = "import sys, mmengine.optim; theirs = set(sys.modules); import kanmix; "
    code += f"print(sorted({heavy} & (sys.modules.keys() - theirs)))"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stdout == "[]\n" and "Warning" not in run.stderr


class Viewing(torch.nn.Module):
    def forward(self, x):
        return x.view(len(x), -1).view_as(x)


def test_a_replaced_mixer_gets_the_memory_format_that_it_needs():
    model, x = kanmix.ViK(TWO_STAGES, 16), torch.randn(2, 3, 16, 16)
    stage = model.stages[0]
    assert stage.any_layout and not stage(model.stem(x)).is_contiguous()
    stage.blocks[0].mixer = Viewing()
    assert not stage.any_layout and stage(model.stem(x.to(memory_format=torch.channels_last))).is_contiguous()


def test_another_device_gets_channels_last_maps_and_the_same_result(pretend_device):
    model, x = (
        kanmix.ViK(TWO_STAGES, 16, mixer=["MultiPatchRBFKANPlus", "MultiPatchRBFKAN"]),
        torch.randn(2, 3, 16, 16),
    )
    there, formats = copy.deepcopy(model).to(pretend_device), []
    there.stages[1].blocks[0].mixer.register_forward_pre_hook(
        lambda _, inputs: formats.append(inputs[0].stride(1))
    )
    assert relative_error(there(x.to(pretend_device))[0].cpu(), model(x)[0].detach()) < 1e-5
    assert formats == [1]


@pytest.mark.slow
def test_compiled_checkpointing_counts_a_batch_once():
    torch.compiler.reset()
    model = kanmix.ViK(
        dict(dims=(16,), depths=(1,)), mixer=dict(type="MultiPatchRBFKANPlus", patch=None), with_cp=True
    )
    eager, x = copy.deepcopy(model), torch.randn(2, 3, 16, 16)
    for call in (torch.compile(model, fullgraph=True, backend="aot_eager"), eager):
        call(x)[0].sum().backward()
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


def test_a_block_trains_on_a_channels_last_map_that_needs_no_gradient():
    """PyTorch's GroupNorm crashed on that before 2.14."""
    block = kanmix.ViK(TWO_STAGES, 16).stages[0].blocks[0]
    x = torch.randn(2, 16, 8, 8).to(memory_format=torch.channels_last)
    found, expected = (
        torch.autograd.grad(block(each).sum(), block.norm1.weight) for each in (x, x.contiguous())
    )
    assert relative_error(found[0], expected[0]) < 1e-4
