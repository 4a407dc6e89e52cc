"""Both forms of the preprocessing, against OpenMMLab's own pipeline and data preprocessor."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from mmengine.dataset import Compose
from mmengine.registry import MODELS, DefaultScope
from PIL import Image

import kanmix.openmmlab  # noqa: F401  (registers LoadImage)
from kanmix import KanmixError
from kanmix.openmmlab.export.preprocessing import Preprocessing

SIDES = st.integers(8, 40)
FITS = st.one_of(
    st.builds(
        dict,
        type=st.just("ResizeEdge"),
        scale=SIDES,
        edge=st.sampled_from(["short", "long", "height", "width"]),
    ),
    st.builds(dict, type=st.just("Resize"), scale=st.tuples(SIDES, SIDES), keep_ratio=st.booleans()),
)


@pytest.mark.slow
@settings(max_examples=150)
@given(
    FITS,
    st.sampled_from(["cv2", "pillow"]),
    st.sampled_from(["bilinear", "bicubic"]),
    st.none() | SIDES | st.tuples(SIDES, SIDES),
    st.sampled_from(["bgr", "rgb", "grey"]),
    st.booleans(),
    st.tuples(st.integers(12, 90), st.integers(12, 90)),
)
def test_it_gives_the_pipelines_input(fit, backend, interpolation, crop, channels, to_rgb, size):
    resize = dict(**fit, backend=backend, interpolation=interpolation)
    crops = [dict(type="CenterCrop", crop_size=crop)] * bool(crop)
    pipeline = [dict(type="LoadImage", channels=channels), resize, *crops, dict(type="PackInputs")]
    count = 1 if channels == "grey" else 3
    preprocessor = dict(mean=[10.0, 20.0, 30.0][:count], std=[2.0, 3.0, 4.0][:count], to_rgb=to_rgb)
    noise = np.random.default_rng(0).integers(60, 200, (9, 9, 3), dtype=np.uint8)
    photo = np.array(Image.fromarray(noise).resize(size))
    if fit.get("keep_ratio"):  # at an exact half, mmcv rounds as its floats happen to fall
        ratios = zip(sorted(fit["scale"]), sorted(size), strict=True)
        assume(all(2 * goal * side % (2 * now) != now for goal, now in ratios for side in size))
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        inputs = Compose(pipeline)(dict(img=photo[..., ::-1]))["inputs"]
        theirs = MODELS.build(dict(type="ClsDataPreprocessor", **preprocessor))
    expected = theirs(dict(inputs=inputs[None]))["inputs"]
    stored = json.dumps(asdict(Preprocessing.from_config(pipeline, preprocessor)))
    ours = Preprocessing(**json.loads(stored))
    assert torch.equal(ours.with_libraries(photo), expected[0])
    one_level = 1 / min(preprocessor["std"]) + 1e-4
    torch.testing.assert_close(ours.in_graph(torch.from_numpy(photo)[None]), expected, atol=one_level, rtol=0)
    assert ours.fixed_size in (None, expected.shape[2:])


@settings(max_examples=30)
@given(st.sampled_from(["cover", "inside"]), *[st.tuples(SIDES, SIDES)] * 3, st.booleans())
def test_it_pads_as_the_pipeline_does(fit, scale, crop, size, to_rgb):
    pipeline = [
        dict(type="LoadImage"),
        dict(type="ResizeToBox", scale=scale, fit=fit),
        dict(type="CenterCropOrPad", crop_size=crop, pad_val=[10, 20, 30]),
    ]
    assume(
        all(
            2 * side * goal % (2 * now) != now for goal, now in zip(scale, size, strict=True) for side in size
        )
    )  # a tie
    photo = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
    expected = torch.from_numpy(Compose(pipeline)(dict(img=photo[..., ::-1]))["img"]).permute(2, 0, 1).float()
    expected = expected.flip(0) if to_rgb else expected
    ours = Preprocessing.from_config(pipeline, dict(to_rgb=to_rgb))
    assert torch.equal(ours.with_libraries(photo), expected)
    torch.testing.assert_close(ours.in_graph(torch.from_numpy(photo)[None])[0], expected, atol=1, rtol=0)


def test_pillows_resize_is_met_in_nearly_every_pixel():
    steps = [dict(type="ResizeEdge", scale=72, backend="pillow", interpolation="bicubic")]
    photo, ours = torch.randint(256, (150, 221, 3), dtype=torch.uint8), Preprocessing.from_config(steps, {})
    assert (ours.in_graph(photo[None])[0] != ours.with_libraries(photo.numpy())).float().mean() < 0.002


def test_a_fixed_size_replaces_only_steps_that_give_another():
    steps = [dict(type="ResizeEdge", scale=36, backend="pillow"), dict(type="CenterCrop", crop_size=32)]
    ours = Preprocessing.from_config(steps, {})
    assert ours.ending_at((32, 32)) is ours
    (step,) = ours.ending_at((20, 30)).steps
    assert step["antialias"] and ours.ending_at((20, 30)).fixed_size == (20, 30)


@pytest.mark.parametrize(
    "step, preprocessor, name",
    [
        (dict(type="mmpretrain.Posterize", bits=4), {}, "Posterize"),
        (dict(type="CenterCrop", crop_size=8, auto_pad=True), {}, "CenterCrop"),
        (dict(type="Resize", scale=8, interpolation="lanczos"), {}, "lanczos"),
        (dict(type="PackInputs"), dict(type="TwoNormDataPreprocessor"), "TwoNorm"),
    ],
)
def test_what_cannot_be_exported_is_named(step, preprocessor, name):
    ours = Preprocessing.from_config([step], preprocessor)
    assert name in " ".join(ours.described())
    with pytest.raises(KanmixError, match=name):
        ours.check_known("", in_graph=True)
