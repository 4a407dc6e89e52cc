"""From a run to an exported file to `kanmix predict`, which must give what it gives with the run."""

import copy
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from dense_data import scenes
from mmengine.config import Config
from other_device import DEVICE
from PIL import Image
from run_cases import run
from torch import nn

from kanmix import load_model
from kanmix.exporting import program_file
from kanmix.openmmlab.building import build_model
from kanmix.openmmlab.config import config_text, load_config
from kanmix.openmmlab.export import export_model
from kanmix.runs.predict.predictors import ExportedFile

onnx, _ = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
pytestmark = [pytest.mark.usefixtures("photos"), pytest.mark.slow]

ONE_BLOCK = dict(
    _delete_=True, type="ViK", mixer="Pooling", arch=dict(dims=[8], depths=[1], layer_scale=1.0), img_size=32
)
CLASSIFIER = {"model.backbone": ONE_BLOCK, "model.head": dict(in_channels=8, num_classes=3)}


@pytest.fixture
def photos(scratch):
    """Of four shapes, none of them the traced one."""
    (scratch / "photos").mkdir()
    for number, (picture, _, _) in enumerate(scenes(seed=0)):
        picture.save(scratch / f"photos/{number}.png")


def saved_run(name, *changes, **metainfo):
    cfg = load_config(name)
    for options in changes:
        cfg.merge_from_dict(copy.deepcopy(options))  # it removes their `_delete_`
    model = build_model(cfg)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    meta = dict(dataset_meta={"classes": list("abc"), **metainfo})
    torch.save(dict(state_dict=model.state_dict(), meta=meta), "weights.pth")
    with open("config.py", "w", encoding="utf-8") as file:
        file.write(config_text(Config(cfg.to_dict())))
    return "config.py", "weights.pth"


def classifier(name="vik-tiny_folder-64px", **options):
    return saved_run(name, CLASSIFIER, options)


def records(capsys, *source, out=()):
    capsys.readouterr()
    assert run("predict", *source, "photos", "--json", *(["--out", out] if out else [])) == 0
    printed = capsys.readouterr().out  # a logger from an earlier run in this process may write here too
    return json.loads(printed[printed.index("[\n  {") :])


def scores(found):
    return [[entry["score"] for entry in sorted(r["predictions"], key=lambda e: e["class"])] for r in found]


RESNET = dict(
    _delete_=True, type="ResNet", depth=18, num_stages=1, strides=[1], dilations=[1], out_indices=[0]
)
SIGMOID = dict(_delete_=True, type="MultiLabelLinearClsHead", in_channels=64, num_classes=3)


@pytest.mark.parametrize(
    "name, options, export, tolerance",
    [
        ("vik-tiny_folder-64px", {}, "m.onnx", 1e-5),
        ("vik-tiny_folder-64px", {}, "m.onnx --preprocess", 1e-4),
        ("vik-tiny_folder-64px", {}, "m.pt2 --preprocess", 1e-4),
        ("vik-tiny_folder-64px", {"model.backbone": RESNET, "model.head": SIGMOID}, "m.pt2", 1e-5),
        # Grey, and OpenCV's resize, which rounds some pixels the other way.
        ("digits", {"model.backbone": {**ONE_BLOCK, "in_channels": 1}}, "m.onnx --preprocess", 5e-3),
    ],
)
def test_a_classifiers_file_gives_its_scores(name, options, export, tolerance, capsys):
    source = classifier(name, **options)
    assert run("export", *source, "--out", *export.split()) == 0
    expected = scores(records(capsys, *source))
    np.testing.assert_allclose(scores(records(capsys, export.split()[0])), expected, atol=tolerance)


def test_the_metadata_and_the_command_say_all_that_a_caller_must_do(capsys):
    assert run("export", *classifier(), "--out", "m.pt2") == 0
    printed, notes = capsys.readouterr().out, {"kanmix": ""}
    assert all(fact in printed for fact in ("RGB", "short side is 72", "bicubic", "height of 64", "123.675"))
    torch.export.load("m.pt2", extra_files=notes)
    resize = dict(fit="short_side", size=72, interpolation="bicubic", antialias=True, library="pillow")
    assert json.loads(notes["kanmix"]) == dict(
        version=1,
        task="classification",
        classes=list("abc"),
        activation="softmax",
        holds_preprocessing=False,
        channel_order="RGB",
        pixel_range=[0, 255],
        steps=[dict(step="resize", **resize), dict(step="center_crop", size=[64, 64])],
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        input=dict(name="images", dtype="float32", shape=["batch", 3, "height", "width"]),
        outputs=dict(logits="(batch, classes), before the softmax"),
    )


def test_a_step_that_cannot_be_exported_is_refused_by_name(capsys, scratch):
    source = classifier(**{"test_dataloader.dataset.pipeline.2.type": "EfficientNetCenterCrop"})
    assert run("export", *source, "--out", "m.pt2", "--preprocess") == 1
    assert "EfficientNetCenterCrop cannot" in capsys.readouterr().err and not (scratch / "m.pt2").exists()
    assert run("export", *source, "--out", "m.pt2") == 0
    assert "apply EfficientNetCenterCrop(crop_size=64)" in capsys.readouterr().out
    assert run("predict", "m.pt2", "photos") == 1
    assert "EfficientNetCenterCrop cannot" in capsys.readouterr().err


def test_a_file_that_cannot_predict_says_what_to_do(capsys, scratch):
    export_model(nn.Conv2d(3, 2, 1), "old.pt2", 8, metadata=dict(classes=["a", "b"], mean=[0], std=[1]))
    assert run("export", *classifier(), "--out", "backbone.pt2", "--backbone") == 0
    (scratch / "broken.onnx").write_text("no model")
    for arguments, message in [
        ("old.pt2", "Export it again"),
        ("backbone.pt2", "Export the whole model"),
        ("broken.onnx", "Cannot open broken.onnx"),
        ("absent.onnx", "There is no file"),
        ("old.pt2 weights.pth", "takes no checkpoint"),
    ]:
        assert run("predict", *arguments.split(), "photos") == 1
        assert message in capsys.readouterr().err


def give_every_class_a_chance(config, weights):
    """Random weights may favour one class everywhere. This centres each class's logit on the first photo."""
    model, checkpoint = load_model(config, weights), torch.load(weights)
    photo = torch.from_numpy(np.array(Image.open("photos/0.png").resize((40, 30)))).permute(2, 0, 1)
    with torch.no_grad():
        logits = model((photo - model.data_preprocessor.mean)[None] / model.data_preprocessor.std)
    boundary = torch.tensor(model.decode_head.threshold or 0.5).logit()
    checkpoint["state_dict"]["decode_head.conv_seg.bias"] += boundary - logits.mean((0, 2, 3))
    torch.save(checkpoint, weights)


@pytest.mark.parametrize(
    "options, export",
    [
        ({}, "m.onnx"),
        ({"model.data_preprocessor.test_cfg": dict(size_divisor=16)}, "m.pt2 --preprocess"),
        ({"model.decode_head.out_channels": 1, "model.decode_head.threshold": 0.4}, "m.pt2"),
    ],
)
def test_a_segmenters_file_gives_its_masks(options, export, capsys):
    pytest.importorskip("mmseg")
    head = dict(in_channels=[32] * 2, in_index=[0, 1], feature_strides=[4, 8], channels=8)
    parts = dict(backbone=ONE_BLOCK, neck=dict(in_channels=[8], num_outs=2), decode_head=head)
    colours = ["#000000", "#ff0000", "#0000ff"][: 2 if "model.decode_head.threshold" in options else 3]
    metainfo = dict(classes=colours, class_colors=colours)
    parts["decode_head"]["num_classes"] = len(colours)
    small = {"model": parts, "test_dataloader.dataset.pipeline.1.scale": (40, 30)}
    source = saved_run("fpn_vik-tiny_masks", small, options, **metainfo)
    give_every_class_a_chance(*source)
    assert run("export", *source, "--out", *export.split()) == 0
    pairs = zip(records(capsys, *source, out="a"), records(capsys, export.split()[0], out="b"), strict=True)
    for expected, actual in pairs:
        wanted, got = (np.asarray(Image.open(record["mask"]).convert("RGB")) for record in (expected, actual))
        assert len(seen := {f"#{bytes(pixel).hex()}" for pixel in wanted.reshape(-1, 3)}) > 1
        assert seen <= set(colours) and (wanted == got).mean() > (0.99 if "--preprocess" in export else 0.999)


def detector():
    pytest.importorskip("mmdet")
    parts = dict(
        backbone=ONE_BLOCK,
        neck=dict(in_channels=[8], out_channels=8, num_outs=2),
        bbox_head=dict(in_channels=8, feat_channels=8, stacked_convs=1, norm_cfg=None),
        test_cfg=dict(nms_pre=2000, score_thr=0.6, max_per_img=30),
    )
    parts["bbox_head"]["anchor_generator"] = dict(strides=[4, 8])
    return saved_run(
        "retinanet_vik-tiny_bccd", dict(model=parts), {"test_dataloader.dataset.pipeline.1.scale": (56, 42)}
    )


@pytest.mark.parametrize("export", ["m.onnx", "m.pt2"])
def test_a_retinanets_file_gives_its_boxes(export, capsys):
    source = detector()
    assert run("export", *source, "--out", export) == 0
    for expected, actual in zip(
        records(capsys, *source, out="a"), records(capsys, export, out="b"), strict=True
    ):
        wanted, got = (
            [[entry["label"], entry["score"], *entry["box"]] for entry in record["predictions"]]
            for record in (expected, actual)
        )
        assert wanted
        np.testing.assert_allclose(got, wanted, atol=1e-3)


def test_a_retinanet_with_its_preprocessing_may_find_nothing(capsys):
    options = ["--preprocess", "--cfg-options", "model.test_cfg.score_thr=1"]
    assert run("export", *detector(), "--out", "m.onnx", *options) == 0
    assert [record["predictions"] for record in records(capsys, "m.onnx", out="b")] == [[]] * 4


@pytest.mark.parametrize("flags", [[], ["--preprocess"]])
def test_a_file_quantised_to_int8_predicts_as_the_run_does(flags, colour_run, capsys):
    from onnxruntime import quantization

    shutil.rmtree("photos")
    shutil.copytree(colour_run.data / "val", "photos")
    assert run("export", colour_run.work, "--out", "m.onnx", *flags) == 0
    # The quantiser names its copy of a constant by adding a number.
    assert not any(each.name[-1].isdigit() for each in onnx.load("m.onnx").graph.initializer)
    prepare = ExportedFile(Path("m.onnx")).prepare
    feeds = ({"images": prepare(path)["inputs"][None].numpy()} for path in colour_run.data.glob("train/*/*"))
    quantization.quant_pre_process("m.onnx", "ready.onnx")
    quantization.quantize_static(
        "ready.onnx", "int8.onnx", SimpleNamespace(get_next=lambda: next(feeds, None))
    )
    assert "QuantizeLinear" in {node.op_type for node in onnx.load("int8.onnx").graph.node}
    expected = scores(records(capsys, colour_run.work))
    np.testing.assert_allclose(scores(records(capsys, "int8.onnx")), expected, atol=0.03)


def test_a_programs_constants_follow_the_images(pretend_device):
    class Shifted(nn.Conv2d):
        def forward(self, x):
            return super().forward(x) + self.levels

    model = Shifted(3, 2, 1)
    model.levels = torch.tensor([1.0, 2]).view(2, 1, 1)  # neither a parameter nor a buffer
    export_model(model, "m.pt2", 8)
    x = torch.randn(1, 3, 8, 8)
    (found,) = program_file.read(Path("m.pt2"), DEVICE)[0](x)
    torch.testing.assert_close(found.cpu(), model(x))
