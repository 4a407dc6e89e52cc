"""Recipes that are derived from the data, and the U-shaped segmenter."""

import json

import numpy as np
import pytest
import timm
import torch
from dense_data import write_masks
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from run_cases import config_for, predictor_of, run, same_weights, write_image

import kanmix
from kanmix.data.measuring import Images
from kanmix.data.reader import describe
from kanmix.models.windows import in_windows
from kanmix.openmmlab.building import build_model
from kanmix.runs.predict.predictors import ExportedFile

pytest.importorskip("mmdet"), pytest.importorskip("mmseg")
QUIET = {"default_hooks.checkpoint.interval": 20, "train_cfg.val_interval": 20}


def write_shapes(root, side, draw):
    for split, number in [("train", 0), ("train", 1), ("val", 2)]:
        write_image(root / split / "images" / f"{number}.jpg", (90, 90, 90), number, (side, side))
        draw(ImageDraw.Draw(mask := Image.new("L", (side, side))))
        (root / split / "masks").mkdir(exist_ok=True)
        mask.save(root / split / "masks" / f"{number}.png")
    return root


def stripe(width):
    return lambda canvas: canvas.rectangle((20, 0, 19 + width, 9999), fill=1)


def write_boxes(root, sides):
    for split, number in [("train", 0), ("train", 1), ("val", 2)]:
        write_image(root / "images" / split / f"{number}.jpg", (90, 90, 90), number, (800, 400))
        (root / "labels" / split).mkdir(parents=True, exist_ok=True)
        rows = (f"{label} 0.5 0.5 {side / 800} {side / 400}" for label, side in enumerate(sides))
        (root / "labels" / split / f"{number}.txt").write_text("\n".join(rows))
    return root


def test_a_stripes_thickness_is_its_width(tmp_path):
    data = describe(write_shapes(tmp_path, 100, stripe(7)))
    regions = Images.of(data, data.parts["train"].samples).regions({0: "ground", 1: "stripe"})
    assert regions["stripe"] == pytest.approx((0.07, 7))


@pytest.mark.parametrize(
    "side, width, finest, deepest, resized",
    [(200, 2, 1, 4, None), (200, 6, 2, 8, None), (200, 48, 4, 16, None), (800, 256, 4, 16, 200)],
)
def test_the_regions_decide_the_strides_and_the_scale(
    side, width, finest, deepest, resized, tmp_path, capsys
):
    cfg = config_for(data=write_shapes(tmp_path, side, stripe(width)))
    strides = build_model(cfg).backbone.strides
    assert (cfg.model.finest_stride, strides[0], strides[-1]) == (finest, finest, deepest)
    scales = [step.scale[0] for step in cfg.val_dataloader.dataset.pipeline if step.type == "Resize"]
    assert scales == ([resized] if resized else [])
    assert f"{width:.1f} px thick" in capsys.readouterr().out


@pytest.mark.parametrize("host", [None, "test_convnext"])
@pytest.mark.parametrize(
    "sides, size, stride", [((200, 300), 256, 8), ((40, 300), 416, 8), ((8, 380), 800, 4)]
)
def test_small_objects_keep_their_pixels_and_get_anchors(sides, size, stride, host, tmp_path):
    cfg = config_for(data=write_boxes(tmp_path, sides), host=host)
    assert cfg.val_dataloader.dataset.pipeline[1].scale == (size, size)
    model = build_model(cfg)
    anchors = model.bbox_head.prior_generator
    assert [64 // x.shape[2] for x in model.extract_feat(torch.zeros(2, 3, 64, 64))[:2]] == [
        stride,
        2 * stride,
    ]
    assert anchors.strides[0] == (stride, stride)
    own = torch.cat([each[:, 2:] - each[:, :2] for each in anchors.base_anchors]).prod(1).sqrt()
    for side in sides:
        assert (own / (side * size / 800)).log().abs().min() < np.log(1.3)


@pytest.mark.parametrize("task", ["classes", "boxes", "masks"])
def test_size_and_epochs_override_the_plan(task, colour_run, tmp_path):
    writers = dict(boxes=lambda: write_boxes(tmp_path, (40, 90)), masks=lambda: write_masks(tmp_path))
    cfg = config_for(data=colour_run.data if task == "classes" else writers[task](), size=96, epochs=3)
    scale = next(step.scale for step in cfg.val_dataloader.dataset.pipeline if "scale" in step)
    assert np.max(scale) == 96 and cfg.train_cfg.max_epochs == 3
    assert task != "classes" or cfg.model.backbone.img_size == 96


@settings(max_examples=25)
@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from([(32, 4), (64, 2), (96, 24)]), st.booleans())
def test_windows_give_what_the_whole_image_would(height, width, plan, local):
    sizes, layer = [], torch.nn.Conv2d(1, 2, 5, padding=2)
    layer.register_forward_pre_hook(lambda _, inputs: sizes.extend(inputs[0].shape[2:]))
    images = torch.randn(2, 1, height, width)
    result = in_windows(layer, images, *plan, local)
    assert max(sizes) <= plan[0] and (local or len(set(sizes[::2])) == len(set(sizes[1::2])) == 1)
    torch.testing.assert_close(result, layer(images))


def test_a_local_models_last_windows_are_no_larger_than_they_need_be():
    widths = []
    in_windows(lambda x: (widths.append(x.shape[3]), x)[1], torch.zeros(1, 1, 32, 1080), 1024, 96, local=True)
    assert widths == [1024, 256]


def test_a_centred_crop_shows_a_rare_class_and_keeps_its_size():
    from kanmix.openmmlab.dense.u_shaped import BalancedCrop

    mask = np.zeros((300, 200), np.uint8)
    mask[299, 3], mask[:50] = 1, 255
    np.random.seed(0)
    crop = BalancedCrop(32, centred=1)
    masks = [
        crop(dict(img=mask[..., None], gt_seg_map=mask, seg_fields=["gt_seg_map"]))["gt_seg_map"]
        for _ in range(60)
    ]
    assert {each.shape for each in masks} == {(32, 32)}
    assert 20 < sum((each == 1).any() for each in masks) < 40


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_masks(tmp_path_factory.mktemp("scenes"))


@pytest.mark.slow
def test_the_default_learns_masks_alike_from_memory_and_from_files(scenes, scratch):
    first = kanmix.train(data=scenes, epochs=20, work_dir="held", cfg_options=QUIET)
    kanmix.train(data=scenes, epochs=20, work_dir="read", cfg_options={**QUIET, "memory_for_images": 0})
    assert same_weights("held/epoch_20.pth", "read/epoch_20.pth")
    assert run("test", first, "--out", "scores.json", "--out-item", "metrics") == 0
    assert json.loads((scratch / "scores.json").read_text())["mIoU"] > 60


@pytest.mark.parametrize(
    "options, is_local",
    [
        ({}, True),
        (dict(mixer="Attention"), False),
        (dict(mixer="LowRankGlobal"), False),
        (dict(host="test_convnext"), True),
        (dict(host="test_vit"), False),
    ],
)
def test_a_model_knows_whether_it_looks_at_all_of_its_input(options, is_local, scenes):
    model = build_model(config_for(data=scenes, **options))
    assert model.is_local == is_local
    assert (
        model.extract_feat(torch.zeros(2, 3, 64, 64))[0].shape[2]
        == 64 // config_for(data=scenes).model.finest_stride
    )


@pytest.mark.slow
def test_a_file_of_a_global_model_predicts_large_images_as_its_run_does(scenes, scratch, capsys):
    arch = {
        "model.backbone.arch.dims": (8,),
        "model.backbone.arch.depths": (1,),
        "model.backbone.out_indices": 0,
    }
    folder = kanmix.train(data=scenes, epochs=20, mixer="LowRankGlobal", cfg_options={**arch, **QUIET})
    assert run("export", folder, "--out", "photos.pt2", "--preprocess") == 1
    assert "windows" in capsys.readouterr().err
    assert run("export", folder, "--out", "model.pt2") == 0
    Image.open(scenes / "img_dir/val/1.jpg").resize((150, 101)).save(photo := str(scratch / "large.png"))
    with torch.no_grad():
        own, exported = (
            each([each.prepare(photo)])[0]
            for each in (predictor_of(folder), ExportedFile(scratch / "model.pt2"))
        )
    assert own.shape == (101, 150) and len(own.unique()) > 1 and (own == exported).float().mean() > 0.999


@pytest.mark.slow
def test_both_halves_are_explained_and_a_new_run_keeps_the_decoder(scenes, scratch):
    first = kanmix.train(data=scenes, epochs=1, work_dir="first")
    assert run("explain", first, "--out", "page") == 0
    assert "Taps" in next((scratch / "page").glob("*.html")).read_text("utf-8")
    kanmix.train(
        data=scenes, epochs=1, init=first, work_dir="next", cfg_options={"optim_wrapper.optimizer.lr": 0}
    )
    before, after = (dict(kanmix.load_model(each).named_parameters()) for each in (first, "next"))
    assert before.keys() == after.keys()
    assert all(torch.equal(before[name], after[name]) for name in before if "conv_seg" not in name)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["boxes", "masks"])
def test_a_run_on_a_host_is_fine_tuned_on_data_that_would_get_another_shape(task, scratch):
    if task == "boxes":
        first, second = write_boxes(scratch / "a", (200, 300)), write_boxes(scratch / "b", (8, 380))
    else:
        first, second = (
            write_shapes(scratch / "a", 64, stripe(2)),
            write_shapes(scratch / "b", 96, stripe(40)),
        )
    torch.save(timm.create_model("test_convnext").state_dict(), "host.pth")
    start = kanmix.train(data=first, host="test_convnext", init="host.pth", epochs=1, no_validate=True)
    cfg = config_for(data=second, init=start)
    assert cfg.init_from
    kanmix.load_weights(build_model(cfg), cfg.init_from)
