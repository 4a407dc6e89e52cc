"""Exported files, run at sizes that the export never saw."""

import json

import pytest
import timm
import torch
from mmengine.config import Config
from torch import nn

from kanmix import KanmixError
from kanmix.cli import main
from kanmix.openmmlab.building import build_model
from kanmix.openmmlab.config import config_text, load_config
from kanmix.openmmlab.export import export_model

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

VIK = dict(type="ViK", arch=dict(dims=(8, 16), depths=(1, 1), layer_scale=1.0), img_size=56)
# The built size, whose last map is one patch; sizes of no whole patches; and one with a 1×1 last map.
SHAPES = [(1, 3, 56, 56), (5, 3, 112, 168), (2, 3, 61, 33), (1, 3, 200, 75), (1, 3, 5, 6)]


def classifier(backbone, neck=None):
    head = dict(type="LinearClsHead", in_channels=16, num_classes=3)
    model = dict(type="ImageClassifier", backbone=backbone, neck=neck, head=head)
    return dict(model=model, data_preprocessor=dict(mean=[1, 2, 3], std=[4, 5, 6]))


def prepared(cfg, folder):
    """The model, and the command that exports it."""
    torch.manual_seed(0)
    model = build_model(Config(cfg)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    meta = dict(dataset_meta=dict(classes=["a", "b", "c"]))
    torch.save(dict(state_dict=model.state_dict(), meta=meta), folder / "weights.pth")
    (folder / "config.py").write_text(config_text(Config(cfg)))
    return model, ["export", str(folder / "config.py"), str(folder / "weights.pth")]


def assert_matches(path, model, shapes):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)

        def run(images):
            return [torch.from_numpy(output) for output in session.run(None, {"images": images.numpy()})]
    else:
        run = torch.export.load(path).module()
    for shape in shapes:
        images = torch.randn(shape)
        outputs = [[out] if torch.is_tensor(out) else list(out) for out in (run(images), model(images))]
        torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


@pytest.mark.slow
def test_a_classifier_runs_in_onnxruntime_at_any_batch_and_size(tmp_path, capsys):
    model, command = prepared(classifier(VIK, dict(type="GlobalAveragePooling")), tmp_path)
    assert main([*command, "--out", str(tmp_path / "model.onnx")]) == 0
    assert "differs from PyTorch by" in capsys.readouterr().out
    assert_matches(tmp_path / "model.onnx", model, SHAPES)
    proto = onnx.load(tmp_path / "model.onnx")
    assert all(onnx.defs.has(node.op_type) and not node.domain for node in proto.graph.node)
    assert not proto.functions
    axes = [axis.dim_param or axis.dim_value for axis in proto.graph.input[0].type.tensor_type.shape.dim]
    assert axes == ["batch", 3, "height", "width"]
    metadata = json.loads(proto.metadata_props[0].value)
    assert [metadata[key] for key in ("classes", "mean", "std")] == [list("abc"), [1, 2, 3], [4, 5, 6]]
    assert [output.name for output in proto.graph.output] == list(metadata["outputs"]) == ["logits"]


@pytest.mark.slow
def test_a_bare_backbone_runs_as_a_program_at_any_batch_and_size(tmp_path):
    model, command = prepared(dict(model={**VIK, "out_indices": (0, 1)}), tmp_path)
    assert main([*command, "--out", str(tmp_path / "model.pt2")]) == 0
    assert_matches(tmp_path / "model.pt2", model, SHAPES)


@pytest.mark.slow
def test_a_detectors_backbone_exports_on_request(tmp_path, capsys):
    pytest.importorskip("mmdet")
    mixers = ["Pooling", "SepConv", dict(type="PatchKAN", patch_size=3, basis="BSpline")]
    options = {"model.backbone.mixer": mixers, "model.backbone.arch.depths": (1, 1, 1)}
    options["model.test_cfg.nms.type"] = "soft_nms"
    model, command = prepared(load_config("retinanet_vik-tiny_bccd", options).to_dict(), tmp_path)
    command += ["--out", str(tmp_path / "backbone.onnx")]
    assert main(command) == 1
    assert "add --backbone" in capsys.readouterr().err
    assert main([*command, "--backbone"]) == 0
    assert_matches(tmp_path / "backbone.onnx", model.backbone, SHAPES)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_a_swapped_classifier_exports_at_its_size_for_any_batch(tmp_path, suffix):
    arch = dict(embed_dims=16, num_layers=1, num_heads=2, feedforward_channels=16)
    host = dict(type="VisionTransformer", arch=arch, img_size=(32, 40), patch_size=4)
    cfg = classifier(dict(type="SwapMixers", backbone=host, input_size=(32, 40)))
    model, command = prepared(cfg, tmp_path)
    assert main([*command, "--out", str(tmp_path / f"model{suffix}")]) == 0
    assert_matches(tmp_path / f"model{suffix}", model, [(1, 3, 32, 40), (5, 3, 32, 40)])


class DependsOnSize(nn.Module):
    def forward(self, x):
        return x.mean((2, 3)) + (1 if x.shape[2] > 10 else 0)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_an_export_that_computes_something_else_is_not_written(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    path.write_text("earlier")
    with pytest.raises(KanmixError, match="failed its check"):
        export_model(DependsOnSize(), path, 8, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
    export_model(DependsOnSize(), path, 8, dynamic_size=False, overwrite=True)
    assert_matches(path, DependsOnSize(), [(4, 3, 8, 8)])


@pytest.mark.parametrize(
    ("name", "message"), [("model.tflite", "Allowed: .onnx, .pt2"), ("taken.onnx", "--overwrite")]
)
def test_a_bad_out_is_refused_first(tmp_path, capsys, name, message):
    (tmp_path / "taken.onnx").write_text("earlier")
    assert main(["export", "digits", "absent.pth", "--out", str(tmp_path / name)]) == 1
    assert message in capsys.readouterr().err
    assert (tmp_path / "taken.onnx").read_text() == "earlier"


@pytest.mark.slow
def test_a_program_runs_on_another_device(tmp_path):
    class MakesItsOwn(nn.Module):
        def forward(self, x):
            return x.mean((2, 3)).float() * torch.arange(3, device=x.device)

    export_model(MakesItsOwn(), tmp_path / "model.pt2", 8)
    program = torch.export.load(tmp_path / "model.pt2").module().to("meta")
    assert program(torch.zeros(4, 3, 9, 7, device="meta")).is_meta


def test_a_model_of_one_size_is_told_to_fix_it(tmp_path):
    with pytest.raises(KanmixError, match=r"does not run at 7×13. It runs at 8×8: fix that with --size 8 8"):
        export_model(nn.Sequential(nn.Flatten(), nn.Linear(192, 2)), tmp_path / "model.pt2", 8)


def test_a_failed_write_is_an_error_and_keeps_the_earlier_file(tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "model.pt2").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, limits[1]))
    try:
        with pytest.raises(KanmixError, match="File too large"):
            export_model(nn.Conv2d(1024, 1024, 1), tmp_path / "model.pt2", 2, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.slow
def test_a_program_with_channels_last_convolutions_takes_a_single_image(tmp_path):
    model = timm.create_model("test_convnext", depths=(1, 1, 1, 1)).eval()
    export_model(model, tmp_path / "model.pt2", 64, dynamic_size=False)
    assert_matches(tmp_path / "model.pt2", model, [(1, 3, 64, 64), (5, 3, 64, 64)])
