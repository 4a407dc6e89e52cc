"""Folders of images and masks as people have them."""

import shutil

import dense_data
import numpy as np
import pytest
from dense_data import build_dataset, scenes, write_files, write_masks
from PIL import Image
from run_cases import config_for

from kanmix import KanmixError
from kanmix.data.reader import describe
from kanmix.recipes.data import held_out

pytest.importorskip("mmseg")

ADE20K = "fpn_vik-small_8xb4-40k_ade20k-512x512"


def pointed_at(root, config="fpn_vik-tiny_masks", checkpoint=None):
    cfg = dense_data.pointed_at(root, config, checkpoint)
    for loader in ["test_dataloader"] if checkpoint else ["train_dataloader", "val_dataloader"]:
        build_dataset(cfg, loader)
    return cfg


def assert_reads(cfg, classes, labels=(0, 1, 2)):
    """`labels` are those of the ground, the red box and the blue box."""
    dataset = build_dataset(cfg, "test_dataloader")
    assert dataset.metainfo["classes"] == classes
    assert (len(dataset), cfg.model.decode_head.num_classes) == (4, len(classes))
    for index, (_, mask, _) in enumerate(scenes(seed=1)):
        np.testing.assert_array_equal(
            dataset[index]["data_samples"].gt_sem_seg.data[0], np.array(labels)[mask]
        )


def with_palette(mask):
    mask.putpalette([9, 9, 9, 200, 0, 0, 0, 0, 200])
    return mask


@pytest.mark.parametrize(
    "save_as",
    [lambda m: m, with_palette, lambda m: m.convert("RGB"), lambda m: Image.fromarray(np.uint16(m))],
    ids=["grey", "palette", "grey as RGB", "16-bit"],
)
def test_every_form_of_mask_gives_the_same_labels(tmp_path, save_as):
    assert_reads(pointed_at(write_masks(tmp_path, save_as=save_as)), ("0", "1", "2"))


@pytest.mark.parametrize(
    "folders",
    [("Images/{}", "Masks/{}"), ("{}/images", "{}/labels"), ("{}_images", "{}_masks"), ("{}", "{}_labels")],
)
def test_the_usual_layouts_are_found(tmp_path, folders):
    assert_reads(pointed_at(write_masks(tmp_path, folders=folders)), ("0", "1", "2"))


def test_junk_files_are_never_images_and_suffixes_may_differ(tmp_path):
    write_masks(tmp_path)
    for folder in list(tmp_path.glob("*/*")):
        for name in (
            ".DS_Store",
            "._1.png",
            "._1.jpg",
            "Thumbs.db",
            "__MACOSX/1.png",
            ".ipynb_checkpoints/1.png",
        ):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(b"\0\5\26\7")
    (tmp_path / "img_dir/val/2.jpg").rename(tmp_path / "img_dir/val/2.JPEG")
    assert_reads(pointed_at(tmp_path), ("0", "1", "2"))


@pytest.mark.parametrize(
    ("values", "classes", "labels"),
    [
        ((0, 1, 255), ("0", "1"), (0, 1, 255)),
        ((0, 255, 255), ("0", "255"), (0, 1, 1)),
        ((0, 128, 255), ("0", "128", "255"), (0, 1, 2)),
        ((7, 26, 11), ("7", "11", "26"), (0, 2, 1)),
    ],
)
def test_255_is_void_unless_the_values_are_spread_up_to_it(tmp_path, values, classes, labels):
    assert_reads(pointed_at(write_masks(tmp_path, values)), classes, labels)


def test_names_come_from_a_text_file_also_one_saved_on_windows(tmp_path):
    (write_masks(tmp_path) / "classes.txt").write_bytes(
        "void\r\nrouge foncé\r\nblue\r\n\r\n".encode("utf-8-sig")
    )
    assert_reads(pointed_at(tmp_path), ("rouge foncé", "blue"), (255, 0, 1))


@pytest.mark.parametrize("config", ["fpn_vik-tiny_camvid", ADE20K])
@pytest.mark.slow
def test_a_config_lends_neither_names_nor_void_to_other_data(tmp_path, config):
    assert_reads(pointed_at(write_masks(tmp_path), config), ("0", "1", "2"))


@pytest.mark.parametrize(
    ("config", "count", "first", "labels"),
    [("fpn_vik-tiny_camvid", 11, "sky", (0, 1, 255)), (ADE20K, 150, "wall", (255, 0, 10))],
)
@pytest.mark.slow
def test_a_config_keeps_its_classes_on_its_own_data(tmp_path, config, count, first, labels):
    write_masks(tmp_path, (0, 1, 11))
    every_value = np.arange(48 * 64).reshape(48, 64) % (count + 1)
    Image.fromarray(every_value.astype(np.uint8)).save(tmp_path / "ann_dir/train/1.png")
    cfg = pointed_at(tmp_path, config)
    classes = cfg.test_dataloader.dataset.metainfo.classes
    assert (len(classes), classes[0]) == (count, first)
    assert_reads(cfg, classes, labels)


@pytest.mark.slow
def test_flipped_and_scaled_tests_read_the_same_labels(tmp_path):
    cfg = pointed_at(write_masks(tmp_path, (7, 26, 11)), ADE20K)
    cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline
    for sample in build_dataset(cfg, "test_dataloader")[0]["data_samples"]:
        assert sample.gt_sem_seg.data.unique().tolist() == [0, 1, 2]


def test_a_checkpoint_sets_the_labels_and_needs_no_training_split(tmp_path):
    shutil.rmtree(write_masks(tmp_path) / "img_dir/train")
    checkpoint = dict(meta=dict(dataset_meta=dict(classes=("a", "b", "c"), class_values=(2, 0, 1))))
    assert_reads(pointed_at(tmp_path, checkpoint=checkpoint), ("a", "b", "c"), (1, 2, 0))
    (tmp_path / "classes.txt").write_text("c\nb\na\n")
    assert_reads(pointed_at(tmp_path, checkpoint=checkpoint), ("a", "b", "c"), (2, 1, 0))


def replace_mask(mode, size, value, **options):
    return lambda root: Image.new(mode, size, value).save(root / "ann_dir/val/1.png", **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: (root / "ann_dir/val/2.png").unlink(), r"no mask of the same name.*2\.jpg"),
        (lambda root: (root / "img_dir/val/2.jpg").unlink(), r"no image of the same name.*2\.png"),
        (lambda root: (root / "img_dir/val/2.jpg").write_text("text"), r"2\.jpg is not an image"),
        (lambda root: (root / "img_dir/val/2.png").touch(), "have the same name"),
        (lambda root: shutil.rmtree(root / "ann_dir"), "Expected images and masks"),
        (lambda root: shutil.copytree(root / "ann_dir", root / "masks"), "have the same name"),
        (lambda root: (root / "classes.txt").write_text("a\nb"), "none of the 2 classes .* 2 in "),
        (replace_mask("L", (64, 48), 9), r"none of the 3 classes .* 9 in .*1\.png"),
        (replace_mask("L", (32, 48), 1), "is 64×48, but 32×48"),
        (replace_mask("RGB", (64, 48), "red"), "disagree between files.*#ff0000"),
        (replace_mask("I;16", (64, 48), 257), "number instances.* up to 257"),
        (replace_mask("L", (64, 48), 1, format="JPEG"), "save the masks as PNG"),
    ],
)
def test_a_faulty_folder_is_named_before_training(tmp_path, change, message):
    change(write_masks(tmp_path))
    with pytest.raises(KanmixError, match=message):
        pointed_at(tmp_path)


def in_colour(mask):
    return with_palette(mask).convert("RGB")


@pytest.mark.parametrize("save_as", [in_colour, lambda mask: in_colour(mask).convert("RGBA"), with_palette])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nsky blue:0,0,200::\nvoid:9,9,9::\nred:200,0,0::\n",
        ),
        ("classes.csv", "b;note;g;name;r\n200.0;x;0;sky blue;0\n9;x;9;void;9\n0;x;0;red;200"),
        ("class_dict.csv", "name, r, g, b\r\nsky blue, 0, 0, 200\r\nvoid, 9, 9, 9\r\nred, 200, 0, 0"),
    ],
)
def test_colours_are_named_by_a_file(tmp_path, save_as, file, text):
    write_files(write_masks(tmp_path, save_as=save_as), {file: text})
    assert_reads(pointed_at(tmp_path), ("sky blue", "red"), (255, 1, 0))


def test_unnamed_colours_are_classes_and_a_checkpoint_keeps_their_meaning(tmp_path):
    cfg = pointed_at(write_masks(tmp_path / "a", save_as=in_colour))
    assert_reads(cfg, ("#090909", "#0000c8", "#c80000"), (0, 2, 1))
    checkpoint = dict(meta=dict(dataset_meta=build_dataset(cfg, "train_dataloader").metainfo))
    without_blue = write_masks(tmp_path / "b", (0, 1, 0), in_colour, ("images/{}", "masks/{}"))
    assert_reads(
        pointed_at(without_blue, checkpoint=checkpoint), ("#090909", "#0000c8", "#c80000"), (0, 2, 0)
    )
    with pytest.raises(KanmixError, match="does not say which class has which colour"):
        describe(write_files(tmp_path / "a", {"classes.txt": "a\nb\nc"}))


def test_palettes_that_differ_between_files_are_read_as_they_look(tmp_path):
    forms = iter([lambda m: m.convert("1"), lambda m: m, *[lambda m: m.convert("RGB").quantize()] * 6])
    write_masks(tmp_path, (0, 255, 255), lambda mask: next(forms)(mask))
    Image.new("RGB", (70, 50)).quantize().save(tmp_path / "ann_dir/train/3.png")
    assert_reads(pointed_at(tmp_path), ("0", "255"), (0, 1, 1))


def softened(mask):
    return mask.resize((mask.width * 3 // 2, mask.height * 3 // 2), Image.NEAREST).resize(
        mask.size, Image.BILINEAR
    )


@pytest.mark.parametrize("names", [None, "ground\nthing"])
def test_soft_edges_between_black_and_white_are_two_classes(tmp_path, names):
    write_files(write_masks(tmp_path, (0, 255, 255), softened), {"classes.txt": names} if names else {})
    dataset = build_dataset(pointed_at(tmp_path), "test_dataloader")
    assert dataset.metainfo["classes"] == tuple((names or "0 255").split())
    greys = np.asarray(Image.open(tmp_path / "ann_dir/val/1.png"))
    assert len(np.unique(greys)) > 3
    np.testing.assert_array_equal(dataset[0]["data_samples"].gt_sem_seg.data[0], greys >= 128)


@pytest.mark.parametrize(
    ("values", "save_as", "message"),
    [
        ((0, 100, 200), softened, "look smoothed or resized"),
        ((0, 1, 2), lambda mask: softened(in_colour(mask)), "look smoothed or resized"),
        ((0, 1, 1), lambda m: m.point(lambda v: v * 255) if m.width == 70 else m, "disagree between files"),
        ((0, 1, 2), lambda m: m.point(lambda v: v * 127.5) if m.width == 70 else m, "disagree between files"),
        ((0, 0, 0), lambda mask: mask, "needs 2 to 255 distinct classes"),
    ],
)
def test_masks_that_make_no_sense_are_refused(tmp_path, values, save_as, message):
    with pytest.raises(KanmixError, match=message):
        pointed_at(write_masks(tmp_path, values, save_as))


def test_named_classes_need_a_second_one_in_the_masks(tmp_path):
    with pytest.raises(KanmixError, match="no second class to learn: ground"):
        pointed_at(write_files(write_masks(tmp_path, (0, 0, 0)), {"classes.txt": "ground\nthing"}))


def test_a_checkpoint_of_0_and_1_scores_masks_of_0_and_255(tmp_path):
    checkpoint = dict(meta=dict(dataset_meta=dict(classes=("a", "b"), class_values=(0, 1))))
    assert_reads(
        pointed_at(write_masks(tmp_path, (0, 255, 255)), checkpoint=checkpoint), ("a", "b"), (0, 1, 1)
    )


def test_roboflows_masks_lie_beside_their_images(tmp_path):
    write_masks(tmp_path, (0, 7, 3), folders=("{}", "masks of {}"))
    for split in ("train", "val"):
        for mask in list((tmp_path / f"masks of {split}").iterdir()):
            mask.rename(tmp_path / split / f"{mask.stem}_mask.png")
        write_files(tmp_path, {f"{split}/_classes.csv": "Pixel Value, Class\n0, background\n3, blue\n7, red"})
    assert config_for(data=tmp_path).filename.endswith("unet_vik-contrast_masks.py")
    assert_reads(pointed_at(tmp_path), ("background", "blue", "red"), (0, 2, 1))
    assert describe(tmp_path).left_out() == []


@pytest.mark.parametrize("masks", ["SegmentationClass", "SegmentationClassPNG"])
def test_labelmes_voc_gets_a_held_out_part_and_a_tuning_part(tmp_path, masks):
    write_masks(tmp_path, save_as=with_palette, folders=("JPEGImages/{}", masks + "/{}"))
    for folder in list(tmp_path.glob("*/*")):
        folder.rename(folder.with_name({"train": "day", "val": "night"}[folder.name]))
    others = [
        "SegmentationClassVisualization/day/1.jpg",
        "SegmentationObject/day/1.png",
        "JPEGImages/day/9.jpg",
    ]
    write_files(tmp_path, {"class_names.txt": "_background_\nred\nblue", **dict.fromkeys(others)})
    cfg = pointed_at(tmp_path)
    train, val, fit, tune = (
        set(build_dataset(each, f"{split}_dataloader").part.files)
        for each in (cfg, held_out(cfg))
        for split in ("train", "val")
    )
    assert (len(train), len(val), len(tune)) == (6, 2, 1) and fit | tune == train and not train & val
    assert describe(tmp_path).classes == ["_background_", "red", "blue"]
    assert sorted(describe(tmp_path).left_out()) == sorted(others)


def test_a_classifier_does_not_take_images_and_masks_for_classes(tmp_path):
    with pytest.raises(KanmixError, match="It holds masks"):
        describe(write_masks(tmp_path, folders=("{}/images", "{}/masks")), "classes")


def test_the_summary_says_what_each_value_means(tmp_path):
    write_files(write_masks(tmp_path, (0, 255, 1)), {"classes.txt": "ground\nblue"})
    dataset = build_dataset(pointed_at(tmp_path), "train_dataloader")
    summary = dataset.description.summary({"train": dataset.part}, dataset.metainfo["classes"])
    assert "Labels: 255 is void, 0 is ground, 1 is blue" in summary and "Not used here: 4 images" in summary
