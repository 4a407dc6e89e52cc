from pathlib import Path

import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from mmpretrain import FeatureExtractor, ImageClassificationInferencer
from PIL import Image
from run_cases import model_input, predictor_of

from kanmix import KanmixError
from kanmix.data.folders import image_files
from kanmix.data.images import check_images, read_image, upright_size
from kanmix.openmmlab.config import CONFIG_ROOT, load_config, nested_dicts
from kanmix.runs.predict.predictors import predicted

RANDOM = np.random.default_rng(0)
PALETTE = RANDOM.integers(0, 256, (16, 3), dtype=np.uint8)
INDICES = RANDOM.integers(0, 16, (40, 50), dtype=np.uint8)
GREY = RANDOM.integers(0, 256, (40, 50), dtype=np.uint8)


def colour_forms(folder):
    picture, paletted = Image.fromarray(PALETTE[INDICES]), Image.fromarray(INDICES)
    paletted.putpalette(PALETTE.tobytes())
    turned = Image.Exif()
    turned[0x0112] = 6
    forms = {
        "a.png": (picture, {}),
        "b.BMP": (picture, {}),
        "c.WebP": (picture, dict(lossless=True)),
        "d.TIF": (picture, dict(compression="tiff_lzw")),
        "palette.png": (paletted, {}),
        "rgba.png": (picture.convert("RGBA"), {}),
        "cmyk.tiff": (picture.convert("CMYK"), {}),
        "turned.png": (picture.rotate(90, expand=True), dict(exif=turned)),
        "turned.tiff": (picture.rotate(90, expand=True), dict(exif=turned)),
        "été 写真 1.png": (picture, {}),
        "really a png.jpg": (picture, dict(format="PNG")),
    }
    for name, (image, options) in forms.items():
        image.save(folder / name, **options)
    return [folder / name for name in forms]


def grey_forms(folder):
    deep = GREY.astype(np.uint16) * 257
    forms = {
        "grey.png": Image.fromarray(GREY),
        "grey as rgb.png": Image.fromarray(GREY).convert("RGB"),
        "grey with alpha.png": Image.fromarray(GREY).convert("LA"),
        "deep.png": Image.fromarray(deep),
        "deep.pgm": Image.fromarray(deep),
        "deep.tiff": Image.fromarray(deep),
        "big endian.tiff": Image.frombytes("I;16B", (50, 40), deep.astype(">u2").tobytes()),
    }
    for name, image in forms.items():
        image.save(folder / name)
    return [folder / name for name in forms]


@pytest.mark.parametrize(
    "forms, pixels", [(colour_forms, PALETTE[INDICES]), (grey_forms, GREY[..., None].repeat(3, 2))]
)
def test_every_lossless_form_is_the_same_picture(forms, pixels, tmp_path):
    for file in forms(tmp_path):
        assert np.array_equal(read_image(file), pixels), file.name
        assert upright_size(file) == (50, 40), file.name
        loaded = LoadImageFromFile(backend_args=dict(backend="kanmix"))(dict(img_path=str(file)))
        assert np.array_equal(loaded["img"][..., ::-1], pixels), file.name


@pytest.mark.slow
@pytest.mark.parametrize("forms", [colour_forms, grey_forms])
def test_every_lossless_form_gets_the_same_prediction(forms, tmp_path, colour_run):
    files = forms(tmp_path)
    records = list(
        predicted(
            predictor_of(colour_run.work),
            image_files([tmp_path]),
            lambda _, scores: dict(predictions=scores.tolist()),
        )
    )
    assert len(records) == len(files)
    assert all(record["predictions"] == records[0]["predictions"] for record in records)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_with_rotation(mode, tmp_path):
    upright = np.zeros((32, 48, 3), np.uint8)
    upright[:16], upright[16:] = (200, 30, 30), (30, 30, 200)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(upright).rotate(90, expand=True).convert(mode).save(
        tmp_path / "a.JPG", exif=exif, quality=95
    )
    assert np.abs(np.asarray(read_image(tmp_path / "a.JPG"), int) - upright).mean() < 4


def test_what_is_transparent_is_white(tmp_path):
    Image.new("RGBA", (4, 4), (9, 99, 199, 0)).save(tmp_path / "a.png")
    assert (np.asarray(read_image(tmp_path / "a.png")) == 255).all()


def test_every_bad_file_is_named(tmp_path):
    Image.fromarray(PALETTE[INDICES]).save(tmp_path / "good.jpg")
    whole = (tmp_path / "good.jpg").read_bytes()
    (tmp_path / "cut.jpg").write_bytes(whole[: len(whole) * 3 // 4])
    (tmp_path / "empty.png").touch()
    (tmp_path / "gone.png").symlink_to(tmp_path / "nowhere")
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    Image.new("RGB", (40_000, 1)).save(tmp_path / "strip.png")
    (tmp_path / "cut.tif").write_bytes(b"II*\0\x08\0\0\0\x09")
    with pytest.raises(KanmixError) as error:
        check_images([str(file) for file in tmp_path.iterdir()])
    for part in ["cut.jpg: image file is truncated", "empty.png is not an image", "gone.png: No such file"]:
        assert part in str(error.value)
    assert "huge.png has more than the limit of 80,000,000 pixels" in str(error.value)
    assert "strip.png: at 40000×1, one side is over 200 times the other" in str(error.value)
    assert "cut.tif: " in str(error.value) and "good.jpg" not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detection", "segmentation"])
def test_every_dense_config_decodes_our_way_and_spares_the_bases_from_decay(task):
    pytest.importorskip({"detection": "mmdet", "segmentation": "mmseg"}[task])
    for cfg in map(load_config, (CONFIG_ROOT / task).glob("*.py")):
        loaders = [cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader, cfg.get("tta_pipeline")]
        steps = [step for step in nested_dicts(loaders) if step.get("type") == "LoadImageFromFile"]
        assert len(steps) >= 3 and all(step.backend_args == dict(backend="kanmix") for step in steps)
        assert cfg.runner_type == "KanmixRunner"
        assert cfg.optim_wrapper.paramwise_cfg.custom_keys[".basis."].decay_mult == 0
        mirrors = any(step.get("type") == "RandomFlip" for step in nested_dicts(cfg.train_dataloader))
        assert mirrors != cfg.filename.endswith(("_boxes.py", "_masks.py")), cfg.filename


@pytest.mark.slow
@pytest.mark.parametrize("run", ["format_1", "runs_0_2_0/classifier/run"])
def test_mmpretrains_inferencers_agree_with_predict(run):
    folder = Path(__file__).parents[1] / "data"
    config, checkpoint, image = (
        str(folder / name) for name in (f"{run}/config.py", f"{run}/epoch_1.pth", "format_1/image.png")
    )
    ours = predictor_of(config, checkpoint)
    for given in (image, np.asarray(read_image(image))[..., ::-1]):
        (theirs,) = ImageClassificationInferencer(config, checkpoint, device="cpu")(given)
        np.testing.assert_allclose(
            theirs["pred_scores"], ours([ours.prepare(str(image))])[0].detach(), atol=1e-6
        )
    ((features,),) = FeatureExtractor(config, checkpoint, device="cpu")(image)
    np.testing.assert_allclose(
        features, ours.model.extract_feat(model_input(ours, image))[0][0].detach(), atol=1e-5
    )
