import math

import pytest
import torch
from torch import nn

from kanmix import KanmixError, build_mixer
from kanmix.exporting import onnx_file
from kanmix.exporting.writing import export_model


class Computes(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "condition",
    [
        lambda x: x.shape[2] > 500,
        lambda x: x.shape[2] * x.shape[3] > 40_000,
        lambda x: x.shape[3] // 4 == 56,
        lambda x: x.shape[3] % 32 == 0,
        lambda x: x.shape[2] < 4,
        lambda x: x.shape[0] > 16,
    ],
)
def test_a_branch_far_from_the_traced_size_gives_no_file(condition, tmp_path):
    pytest.importorskip("onnxscript")
    with pytest.raises(KanmixError, match="branches on the size"):
        export_model(Computes(lambda x: x * (2 if condition(x) else 3)), tmp_path / "m.onnx", 8)
    assert not list(tmp_path.iterdir())


def test_a_branch_that_changes_nothing_limits_no_size(tmp_path):
    export_model(Computes(lambda x: x * 2 if 16 < x.shape[2] < 100 else x + x), tmp_path / "m.pt2", 20)
    program = torch.export.load(tmp_path / "m.pt2").module()
    for height in (1, 5, 300):
        assert torch.equal(program(x := torch.randn(1, 3, height, 7)), 2 * x)


def test_a_program_may_round_a_size(tmp_path):
    model = Computes(lambda x: x.mean() + x.new_ones(math.ceil(x.shape[2] / 14), math.floor(x.shape[3] / 3)))
    export_model(model, tmp_path / "m.pt2", 20)
    program = torch.export.load(tmp_path / "m.pt2").module()
    assert [program(torch.zeros(1, 3, side, side)).shape for side in (28, 29, 30)] == [
        (2, 9),
        (3, 9),
        (3, 10),
    ]


def test_outputs_in_a_dict_keep_their_names(tmp_path):
    model = Computes(lambda x: dict(logits=x.mean((2, 3)), loss=None, hidden_states=(x + 1, x + 2)))
    assert export_model(model, tmp_path / "m.pt2", 4).outputs == [
        "logits",
        "hidden_states_0",
        "hidden_states_1",
    ]


def test_weights_too_large_for_an_onnx_file_go_beside_it(tmp_path, monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(onnx_file, "_MOST_WEIGHT_BYTES", 2**14)
    model, x = nn.Conv2d(64, 128, 1), torch.randn(2, 64, 3, 3)
    assert "m.onnx.data" in str(export_model(model, tmp_path / "m.onnx", 4))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert (tmp_path / "m.onnx").stat().st_size < 2**14
    torch.testing.assert_close(onnx_file.read(tmp_path / "m.onnx", x.device)[0](x)[0], model(x).detach())


def test_onnx_runtime_fuses_gelu_and_a_bell_takes_four_passes(tmp_path):
    import onnx
    import onnxruntime

    model = nn.Sequential(
        nn.Conv2d(3, 8, 1), nn.GELU(), build_mixer(dict(type="PatchKAN", patch_size=2), 8, 4)
    )
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as_run.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(
        export_model(model, tmp_path / "m.onnx", 4, dynamic_size=False).path, options
    )
    steps = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert "Erf" not in steps and "Exp" in steps and steps.count("Mul") == 2
