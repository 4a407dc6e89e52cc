"""What the benchmark reports, never how fast anything is."""

import json

import pytest
import torch
from run_cases import run

import kanmix
from kanmix.bench.suites import BLOCK_OPS, REFINED_SPLINE, Plan, block, model
from kanmix.cost import count_parameters, kept_bytes, peak_bytes

pytestmark = pytest.mark.usefixtures("scratch")
QUICK = ["--repeats", 2, "--no-compile", "--device", "cpu"]
FLOAT32 = ["--settings", "float32"]


def test_memory_figures_against_known_sizes():
    layer, x = torch.nn.Linear(100, 300), torch.randn(50, 100)
    assert kept_bytes(layer, lambda: layer(x).relu()) == 4 * 50 * (100 + 300)
    assert (
        peak_bytes(lambda: (torch.empty(1000).numel(), [torch.empty(300), torch.empty(900)]), x.device)
        == 4800
    )


@pytest.mark.slow
def test_the_op_suite_writes_a_table_json_and_a_plot(scratch, capsys):
    assert run("bench", "op", "--names", "RBF", "--batch", 128, *QUICK, *FLOAT32, "--out", "r.json") == 0
    assert "| kanmix " in capsys.readouterr().out and (scratch / "r.png").stat().st_size > 0
    (group,) = json.loads((scratch / "r.json").read_text())["groups"]
    assert [row["name"] for row in group["rows"]] == ["kanmix", "tiled", "plain"]
    for row in group["rows"]:
        assert (row["parameters"], row["multiply_adds"]) == (22_442, 128 * 49 * 9 * 49)
        assert (
            row["training"]["quartiles_ms"][0]
            <= row["training"]["median_ms"]
            <= row["training"]["quartiles_ms"][1]
        )
    assert group["rows"][0]["kept_bytes"] < group["rows"][2]["kept_bytes"] / 5


def groups_of(scratch, *arguments):
    assert run("bench", *FLOAT32, *QUICK, *arguments) == 0
    return json.loads((scratch / "work_dirs/bench/run-1.json").read_text())["groups"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "suite, name, groups",
    [
        ("stages", "RBF", 8),
        ("mixer", "dict(type=Pooling, pool_size=5)", 4),
        ("model", "vik_tiny", 1),
        ("scaling", "vik_tiny", 1),
    ],
)
def test_the_other_suites(suite, name, groups, scratch):
    assert len(groups_of(scratch, suite, "--names", name, "--batch", 1, "--size", 32)) == groups


@pytest.mark.slow
def test_the_op_suite_takes_a_width_and_a_config(scratch):
    (group,) = groups_of(
        scratch, "op", "--names", "dict(type=BSpline, num_bases=13)", "--width", 5, "--batch", 8
    )
    assert group["title"] == "BSpline(num_bases=13) layer, 8 rows of 5"
    assert {row["multiply_adds"] for row in group["rows"]} == {8 * 5 * 14 * 5}


@pytest.mark.slow
def test_several_settings_end_in_each_models_best(scratch, capsys):
    pytest.importorskip("onnxruntime")
    settings = "--settings", "float32", "bfloat16", "onnx"
    *measured, best = groups_of(scratch, grey_run(scratch), "--batch", 2, *settings)
    assert [group["setting"] for group in measured] == ["float32", "bfloat16", "ONNX Runtime"]
    for mode, count in dict(inference=3, training=2).items():
        times = {group["setting"]: group["rows"][0][mode]["median_ms"] for group in measured[:count]}
        found = best["rows"][0][mode]
        assert found["median_ms"] == times[found["setting"]] == min(times.values())
    assert "; each at its best**" in capsys.readouterr().out


def test_the_default_refined_spline_is_what_refining_gives():
    layer = kanmix.KANLinear(2, 2, "BSpline")
    kanmix.refine(layer, 13, inputs=torch.randn(64, 2))
    assert layer.basis.outer_interval == REFINED_SPLINE["outer_interval"]


@pytest.mark.parametrize("name", BLOCK_OPS)
def test_each_block_op_is_timed_against_the_same_function(name):
    (_, subjects), *_ = block(Plan((name,), 1, 32, None, False, "cpu"))
    x, outputs = torch.randn(subjects[0].input_shape).to(memory_format=torch.channels_last), []
    for subject, fused in zip(subjects, (True, False), strict=True):
        torch.manual_seed(0)
        module = subject.build()
        assert {part.fused for part in module.modules() if hasattr(part, "fused")} == {fused}
        outputs.append(module(x))
    torch.testing.assert_close(*outputs)


def test_on_cuda_models_run_eager_and_compiled_after_poolformer():
    groups = [subjects for _, subjects in model(Plan((), None, None, None, None, "cuda"))]
    assert [{subject.compiled for subject in subjects} for subjects in groups] == [{False}, {True}]
    assert [subject.name for subject in groups[0][:2]] == ["poolformer_s12", "vik_plus_small"]
    assert groups[0][0].input_shape == (128, 3, 224, 224)


@pytest.mark.slow
def test_a_runs_folder_is_measured_at_its_own_size(colour_run, scratch):
    (group,) = groups_of(scratch, colour_run.work, "--names", "vik_tiny", "--batch", 2)
    backbone, (row, peer) = kanmix.load_model(colour_run.work).backbone, group["rows"]
    assert row["parameters"] == count_parameters(backbone)
    assert row["input_shape"] == peer["input_shape"] and row["input_shape"][-1] < 224


def grey_run(scratch):
    backbone = dict(type="ViK", arch=dict(dims=(8,), depths=(1,)), img_size=8, in_channels=1, mixer="Pooling")
    (scratch / "run").mkdir()
    (scratch / "run/config.py").write_text(f"model = {dict(type='ImageClassifier', backbone=backbone)}")
    weights = kanmix.ViK(backbone["arch"], 8, 1, "Pooling").state_dict(prefix="backbone.")
    torch.save(dict(state_dict=weights), "run/epoch_1.pth")
    return "run"


def test_a_grey_run_is_measured_on_grey_images(scratch):
    (group,) = groups_of(scratch, grey_run(scratch), "--batch", 2)
    assert group["rows"][0]["input_shape"] == [2, 1, 8, 8]


@pytest.mark.slow
def test_another_accelerator_is_timed_but_has_no_peak(pretend_device, scratch, capsys):
    arguments = "block", "--names", "residual", "--batch", 1, "--size", 32, "--device", pretend_device
    assert groups_of(scratch, *arguments)[0]["rows"][0]["peak_bytes"] is None
    assert "| unknown " in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["ops"], "Did you mean 'op'"),
        (["model", "--names", "vik_smal"], "Did you mean 'vik_small'"),
        (["op", "--repeats", 1], "--repeats"),
        (["op", "--out", "old.json"], "exists already"),
        (["op", "--names", "dict(type=RBF, bases=3)"], "Did you mean 'num_bases'"),
        (["block", "--names", "mlps"], "Did you mean 'mlp'"),
        (["model", "--width", 25], "for the op suite"),
        (["model", "--settings", "bfloat"], "Did you mean 'bfloat16'"),
        (["op", "--device", "meta"], "Cannot time work on meta"),
        (["op", "--device", "cpu", "--graphs"], "--graphs needs a CUDA device"),
        (["op", "--device", "abacus"], "Cannot use the device"),
    ],
)
def test_mistakes(arguments, message, scratch, capsys):
    (scratch / "old.json").touch()
    assert run("bench", *arguments) == 1
    assert message in capsys.readouterr().err
