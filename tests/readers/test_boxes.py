"""Folders of boxes as people have them, and as labelling tools write them."""

import json
import shutil

import dense_data
import pytest
import torch
from dense_data import COLOURS, build_dataset, scenes, write_coco, write_files
from mmengine.config import ConfigDict
from mmengine.registry import METRICS
from mmengine.structures import InstanceData
from PIL import ExifTags, Image
from run_cases import config_for

from kanmix import KanmixError
from kanmix.checkpoints.upgrade.readings import AS_IN_0_3_0
from kanmix.data.reader import describe
from kanmix.openmmlab.dense.crowds import spare_crowds
from kanmix.recipes.data import held_out

pytest.importorskip("mmdet")


@pytest.fixture
def root(tmp_path):
    return write_coco(tmp_path / "données 1")


def pointed_at(root, config="retinanet_vik-tiny_bccd", checkpoint=None):
    cfg = dense_data.pointed_at(root, config, checkpoint)
    for loader in ["test_dataloader"] if checkpoint else ["train_dataloader", "val_dataloader"]:
        build_dataset(cfg, loader)
    return cfg


def edit(root, change, splits=("train", "val")):
    for split in splits:
        file = root / "annotations" / f"{split}.json"
        coco = json.loads(file.read_text())
        change(coco)
        file.write_text(json.dumps(coco, indent=1))


def each_box(change):
    return lambda coco: [each.update(bbox=change(*each["bbox"])) for each in coco["annotations"]]


def assert_reads_the_generated_boxes(cfg, labels=(0, 1)):
    dataset, results = build_dataset(cfg, "test_dataloader"), []
    assert len(dataset) == 4
    for index, (_, _, boxes) in enumerate(scenes(seed=1)):
        sample = dataset[index]["data_samples"]
        corners = [[x, y, x + w, y + h] for x, y, w, h in boxes]
        assert sample.gt_instances.bboxes.tensor.round(decimals=2).tolist() == corners
        assert sample.gt_instances.labels.tolist() == list(labels)
        found = dict(bboxes=torch.tensor(corners).float(), labels=torch.tensor(labels), scores=torch.ones(2))
        results.append({**sample.metainfo, "pred_instances": found})
    metric = METRICS.build(cfg.test_evaluator)
    metric.dataset_meta = dataset.metainfo
    metric.process({}, results)
    assert metric.evaluate(len(results))["coco/bbox_mAP"] == 1


def test_a_clean_folder_sets_the_classes_and_scores_true_boxes_as_perfect(root):
    cfg = pointed_at(root)
    assert cfg.model.bbox_head.num_classes == 2
    assert build_dataset(cfg, "train_dataloader").metainfo["classes"] == ("red", "blue")
    assert_reads_the_generated_boxes(cfg)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_a_clean_one(root, encoding):
    for file in list((root / "annotations").iterdir()):
        text = file.read_text().replace("day/", "day\\\\") + "\n\n"
        file.write_text(text, encoding=encoding, newline="\r\n")
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")
    assert_reads_the_generated_boxes(pointed_at(root))


def test_optional_fields_may_be_absent_and_ids_may_start_at_zero(root):
    def strip(coco):
        del coco["info"]
        for annotation in coco["annotations"]:
            annotation["id"] -= 1
            del annotation["area"], annotation["iscrowd"]

    edit(root, strip)
    assert_reads_the_generated_boxes(pointed_at(root))


@pytest.mark.parametrize("spell", [float, str])
def test_ids_may_be_floats_or_text(root, spell):
    def respell(coco):
        for entry in coco["images"] + coco["categories"] + coco["annotations"]:
            entry.update({key: spell(value) for key, value in entry.items() if key.endswith("id")})

    edit(root, respell)
    assert_reads_the_generated_boxes(pointed_at(root))


def test_labels_follow_names_when_the_files_order_and_number_them_differently(root):
    def renumber(coco):
        coco["categories"] = [dict(id=1, name="blue"), dict(id=2, name="red")]
        for annotation in coco["annotations"]:
            annotation["category_id"] = 3 - annotation["category_id"]

    edit(root, renumber, ["val"])
    edit(root, lambda coco: coco["categories"].insert(0, dict(id=9, name="green")), ["train"])
    assert_reads_the_generated_boxes(pointed_at(root), labels=(1, 2))


def test_a_checkpoint_sets_the_labels_and_needs_no_training_split(root):
    (root / "annotations/train.json").unlink()
    checkpoint = dict(meta=dict(dataset_meta=dict(classes=("blue", "green", "red"))))
    cfg = pointed_at(root, checkpoint=checkpoint)
    assert cfg.model.bbox_head.num_classes == 3
    assert_reads_the_generated_boxes(cfg, labels=(2, 0))


@pytest.mark.parametrize(
    ("images", "file"),
    [
        ("val2017", "annotations/instances_val2017.json"),
        ("Valid", "Valid/_annotations.coco.json"),
        ("images/test", "test.JSON"),
    ],
)
def test_the_usual_layouts_are_found(root, images, file):
    (root / images).parent.mkdir(exist_ok=True)
    (root / "val").rename(root / images)
    (root / "annotations/val.json").rename(root / file)
    assert_reads_the_generated_boxes(pointed_at(root))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda coco: coco.pop("categories"), "no list of categories"),
        (lambda coco: coco["annotations"].clear(), "has no annotations"),
        (lambda coco: coco["annotations"][3].pop("bbox"), r"annotations\[3\] has no bbox"),
        (
            lambda coco: coco["annotations"][2].update(bbox=[1, 2, "3", 4]),
            r"annotations\[2\] has the invalid bbox",
        ),
        (lambda coco: coco["annotations"][0].update(category_id=7), "category_id 7, which the file lacks"),
        (lambda coco: coco["images"][1].update(id=1), "two of its images have the id 1"),
        (lambda coco: coco["images"][0].update(file_name="gone.png"), "not in .*: gone.png"),
        (lambda coco: coco["annotations"][0].update(iscrowd="0"), "iscrowd '0', not the number 0 or 1"),
        (each_box(lambda x, y, w, h: [x, y, x + w, y + h]), "leave their image or have no size"),
        (each_box(lambda *box: [side / 100 for side in box]), "8 of the 8 boxes"),
        (each_box(lambda x, y, w, h: [x + 500, y, w, h]), "8 of the 8 boxes"),
        (
            lambda coco: [each.update(iscrowd=1) for each in coco["annotations"]],
            "8 of the 8 objects are marked",
        ),
        (lambda coco: coco["images"][0].update(width=640), "1.png is 64×48, but 640×48"),
        (lambda coco: coco["categories"][0].update(name="pink"), "training data lacks: pink"),
    ],
)
def test_a_faulty_file_is_named_before_training(root, change, message):
    edit(root, change, ["val"])
    with pytest.raises(KanmixError, match=message):
        pointed_at(root)


def test_a_rotated_photo_is_read_upright_and_a_broken_one_is_named(root):
    path, exif = root / "val/day/1.png", Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(path).transpose(Image.Transpose.ROTATE_90).save(path.with_suffix(".jpg"), exif=exif)
    edit(root, lambda coco: coco["images"][0].update(file_name="day/1.jpg"), ["val"])
    assert build_dataset(pointed_at(root), "val_dataloader")[0]["data_samples"].ori_shape == (48, 64)
    (root / "train/day/2.png").write_bytes(path.read_bytes()[:200])
    with pytest.raises(KanmixError, match=r"2\.png"):
        pointed_at(root)


@pytest.mark.slow
def test_mask_rcnn_refuses_boxes_alone(root):
    edit(root, lambda coco: coco["annotations"][1].pop("segmentation"))
    with pytest.raises(KanmixError, match=r"1\.png has no segmentation"):
        pointed_at(root, "mask-rcnn_vik-small_fpn_1x_coco")


def test_a_folder_of_another_kind_is_told_what_is_expected(tmp_path):
    with pytest.raises(KanmixError, match=r"does not hold boxes\. Expected a COCO file"):
        pointed_at(write_files(tmp_path, ["a/0.png", "b/0.png"]))


def test_the_odd_box_is_cut_or_left_out_and_named(root):
    def spoil(coco):
        coco["annotations"][0]["bbox"] = [50, -1, 15, 10]
        coco["annotations"][2]["bbox"] = [5, 5, 0, 9]

    edit(root, spoil, ["train"])
    part = describe(root).parts["train"]
    assert part.samples[0].objects[0]["bbox"] == [50, 0, 14, 9] and len(part.samples[1].objects) == 1
    assert [note.rpartition(" ")[2] for note in part.notes] == ["train/day/1.png", "train/day/2.png"]


def yolo_text(size, boxes, outlines=False):
    lines = []
    for label, (x, y, w, h) in enumerate(boxes):
        numbers = [x, y, x + w, y, x + w, y + h, x, y + h] if outlines else [x + w / 2, y + h / 2, w, h]
        lines.append(" ".join([str(label), *(f"{n / size[i % 2]:.6f}" for i, n in enumerate(numbers))]))
    return "\r\n".join(lines)


def voc_text(size, boxes):
    objects = "".join(
        f"<object><name>{name}</name><difficult/><part><name>lid</name></part><bndbox><xmin>{x + w}.0</xmin>"
        f"<ymin>{y + 1}</ymin><xmax>{x + 1}</xmax><ymax>{y + h}</ymax></bndbox></object>"
        for name, (x, y, w, h) in zip(COLOURS, boxes, strict=True)
    )
    return (
        f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"
    )


def export(root, image, label, text, others, splits=("train", "val")):
    for seed, split in enumerate(splits):
        for number, (picture, _, boxes) in enumerate(scenes(seed)):
            write_files(root, {label.format(split, number): text(picture.size, boxes)})
            (root / image.format(split, number)).parent.mkdir(parents=True, exist_ok=True)
            picture.save(root / image.format(split, number))
    return write_files(root, others)


def lines(form):
    return "".join(form.format(number) + "\n" for number in range(4))


EXPORTS = {
    "Ultralytics": (
        "images/{}/{}.png",
        "labels/{}/{}.txt",
        yolo_text,
        {
            "set.yaml": "path: /home/me/set\ntrain: images/train\nval: [images/val]\ntest:\nnames:\n  1: blue\n  0: red"
        },
    ),
    "Roboflow's YOLO outlines": (
        "{}/images/{}_png.rf.a1.png",
        "{}/labels/{}_png.rf.a1.txt",
        lambda size, boxes: yolo_text(size, boxes, outlines=True),
        {
            "data.yaml": "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnames: ['red', 'blue']",
            "README.roboflow.txt": "Exported",
        },
    ),
    "CVAT's Ultralytics": (
        "images/{}/{}.png",
        "labels/{}/{}.txt",
        yolo_text,
        {
            "data.yaml": "path: ./\ntrain: train.txt\nval: val.txt\nnames: {0: red, 1: blue}",
            "train.txt": lines("data/images/train/{}.png"),
            "val.txt": lines("data/images/val/{}.png"),
        },
    ),
    "Darknet": (
        "obj_{}_data/{}.png",
        "obj_{}_data/{}.txt",
        yolo_text,
        {
            "obj.names": "red\nblue\n",
            "train.txt": lines("data/obj_train_data/{}.png"),
            "valid.txt": lines("data/obj_val_data/{}.png"),
        },
    ),
    "Pascal VOC": (
        "VOC2012/JPEGImages/{}{}.png",
        "VOC2012/Annotations/{}{}.xml",
        voc_text,
        {
            "VOC2012/ImageSets/Main/train.txt": lines("train{}"),
            "VOC2012/ImageSets/Main/val.txt": lines("val{}"),
            "VOC2012/ImageSets/Main/trainval.txt": lines("train{}") + lines("val{}"),
            "VOC2012/ImageSets/Main/red_val.txt": lines("val{} 1"),
            "VOC2012/ImageSets/Layout/val.txt": "train0",
            "VOC2012/labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nred:9,0,0::\nblue:0,0,9::",
        },
    ),
    "Roboflow's VOC": ("{}/{}.png", "{}/{}.xml", voc_text, {"classes.txt": "red\nblue"}),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_gives_the_same_boxes(name, tmp_path):
    export(tmp_path, *EXPORTS[name])
    description = describe(tmp_path)
    assert (description.task, description.classes) == ("boxes", ["red", "blue"])
    assert [len(description.parts[split].samples) for split in ("train", "val")] == [4, 4]
    assert_reads_the_generated_boxes(pointed_at(tmp_path))


def test_labelmes_voc_leaves_its_pictures_out_and_gets_a_held_out_part(tmp_path):
    others = {"class_names.txt": "_background_\nred\nblue", "AnnotationsVisualization/a0.png": None}
    export(tmp_path, "JPEGImages/{}{}.png", "Annotations/{}{}.xml", voc_text, others, splits="ab")
    cfg = pointed_at(tmp_path)
    train, val = (build_dataset(cfg, f"{split}_dataloader").part.files for split in ("train", "val"))
    assert (len(train), len(val), len({*train, *val})) == (6, 2, 8)
    assert describe(tmp_path).left_out() == ["AnnotationsVisualization/a0.png"]


def test_cvats_one_file_gets_a_held_out_part_that_is_scored_alone(root):
    shutil.rmtree(root / "val")
    (root / "annotations/val.json").unlink()
    (root / "annotations/train.json").rename(root / "annotations/instances_default.json")
    (root / "images").mkdir()
    (root / "train").rename(root / "images/default")
    assert config_for(data=root).filename.endswith("retinanet_vik-contrast_boxes.py")
    cfg = pointed_at(root)
    train, val = (build_dataset(cfg, f"{split}_dataloader") for split in ("train", "val"))
    assert len(train) == 3 and not set(train.part.files) & set(val.part.files)
    assert len(json.loads(val.metainfo["coco_json"])["annotations"]) == 2


@pytest.mark.parametrize("with_data", [True, False])
def test_tuning_divides_the_training_images(root, with_data):
    cfg = pointed_at(root)
    if not with_data:
        source = dict(type="CocoFile", ann_file="annotations/train.json", data_prefix=dict(img="train"))
        cfg.train_dataloader.dataset = dict(**source, data_root=str(root), pipeline=[])
    fit, tune = (build_dataset(held_out(cfg), f"{split}_dataloader") for split in ("train", "val"))
    assert (len(fit), len(tune)) == (3, 1) and "train/day" in tune.get_data_info(0)["img_path"]
    assert not set(fit.part.files) & set(tune.part.files) and "coco_json" in tune.metainfo


def test_in_yolo_an_image_without_a_text_file_shows_nothing_and_one_folder_is_no_two_splits(tmp_path):
    others = {
        "data.yaml": "train: images/train\nval: images/train\nnames: [yes, no]",
        "images/train/z.png": None,
    }
    description = describe(
        export(tmp_path, "images/{}/{}.png", "labels/{}/{}.txt", yolo_text, others, ["train"])
    )
    assert description.classes == ["yes", "no"] and list(description.parts) == ["train"]
    assert description.samples[-1].objects == [] and "images/train/z.png" in description.notes[0]


@pytest.mark.parametrize(
    ("name", "file", "text", "message"),
    [
        (
            "Ultralytics",
            "labels/val/0.txt",
            "2 0.5 0.5 0.1 0.1",
            "0.txt, line 1: class 2 is not among 0 to 1",
        ),
        ("Ultralytics", "labels/val/0.txt", "\n0 0.5 0.5 0.1 0.1 0.93", "0.txt, line 2: expected"),
        ("Ultralytics", "labels/val/0.txt", lines("0 3{} 20 9 9"), "4 of the 10 boxes leave their image"),
        ("Ultralytics", "data.yaml", "train: [images/train, images/night]\nnc: 2", "names images/night"),
        ("Ultralytics", "data.yaml", "nc: 3\nnames: [a, b]", "nc is 3, but 2"),
        ("Ultralytics", "data.yaml", "names: [a", "Cannot read .*data.yaml"),
        ("Roboflow's VOC", "val/0.xml", "<annotation>", "0.xml is not XML"),
        ("Roboflow's VOC", "val/9.xml", "<annotation/>", "no image of the same name.*9.xml"),
        ("Roboflow's VOC", "val/0.xml", "<annotation><object/></annotation>", "lacks a number"),
        ("Roboflow's VOC", "val/0.txt", "0 0.5 0.5 0.1 0.1", "(?s)several ways .voc, yolo.*format voc"),
    ],
)
def test_a_faulty_export_is_named(name, file, text, message, tmp_path):
    write_files(export(tmp_path, *EXPORTS[name]), {file: text})
    with pytest.raises(KanmixError, match=message):
        describe(tmp_path)


def test_a_classifier_does_not_take_the_folders_of_boxes_for_classes(tmp_path):
    write_files(write_coco(tmp_path), ["train/night/1.png", "val/night/1.png"])
    with pytest.raises(KanmixError, match="It holds boxes"):
        describe(tmp_path, "classes")
    assert describe(tmp_path, "classes", "folders").classes == ["day", "night"]


def test_a_classifier_is_offered_the_class_folders_that_boxes_lie_in(tmp_path):
    export(tmp_path, "{}/{}.png", "{}/{}.txt", yolo_text, {}, splits=["cats", "dogs"])
    assert describe(tmp_path).classes == ["0", "1"]
    with pytest.raises(KanmixError, match=r"--data-format folders.*cats, dogs"):
        describe(tmp_path, "classes")


@pytest.mark.parametrize(
    "file, text, counts",
    [
        ("set/data.yaml", "train: images/a\nvalidation: images/b\nnc: 2", dict(train=4, val=4)),
        ("data.yaml", "path: set\ntrain: [images/a, images/b]\nval: images/c\nnc: 2", dict(train=8, val=4)),
        ("set/data.yaml", "path: ../datasets/x\ntrain: images/a\nval: images/c\nnc: 2", dict(train=4, val=4)),
        ("cfg/my.yaml", "path: ../set\ntrain: images/a\nval: images/b\nnc: 2", dict(train=4, val=4)),
        ("set/data.yaml", "train: images/a\nval: images/b\ntest: images/b\nnc: 2", dict(train=4, test=4)),
    ],
)
def test_a_data_yaml_is_read_as_ultralytics_reads_it(file, text, counts, tmp_path):
    def twice(size, boxes):
        return yolo_text(size, boxes) + "\n" + yolo_text(size, boxes)

    export(tmp_path, "set/images/{}/{}.png", "set/labels/{}/{}.txt", twice, {file: text}, splits="abc")
    given = describe(tmp_path / file)
    for found in (
        given,
        describe((tmp_path / file).parent),
        describe(given.tree.root, "boxes", given.format),
    ):
        assert {split: len(part.samples) for split, part in found.parts.items()} == counts
        assert found.classes == ["class_0", "class_1"] and {len(s.objects) for s in found.samples} == {2}


def test_every_year_of_voc_has_its_lists_and_its_masks_are_no_images(tmp_path):
    lists = {"2007": dict(train="0", val="1", test="2\n3"), "2012": dict(trainval="0\n1\n2", val="2")}
    files = {
        f"VOC{y}/ImageSets/Main/{split}.txt": text for y, own in lists.items() for split, text in own.items()
    }
    files["VOC2012/SegmentationClass/0.png"] = None
    export(tmp_path, "VOC{}/JPEGImages/{}.png", "VOC{}/Annotations/{}.xml", voc_text, files, splits=lists)
    found = {k: [f[3:7] + f[-5] for f in part.files] for k, part in describe(tmp_path, "boxes").parts.items()}
    assert found == dict(train=["20070", "20120", "20121"], val=["20071", "20122"], test=["20072", "20073"])


@pytest.mark.parametrize("name", ["Ultralytics", "Roboflow's VOC", "COCO"])
def test_a_kanmix_yaml_names_boxes_of_each_kind(name, tmp_path):
    if name == "COCO":
        write_coco(tmp_path)
        images, boxes = "{split}/day/*", "annotations/{split}.json"
    else:
        export(tmp_path, *EXPORTS[name])
        images, boxes = (pattern.format("{split}", "{id}") for pattern in EXPORTS[name][:2])
    write_files(tmp_path, {"kanmix.yaml": f'images: "{images}"\nboxes: "{boxes}"\nclasses: [red, blue]'})
    assert_reads_the_generated_boxes(pointed_at(tmp_path))


def test_a_run_of_0_3_0_keeps_its_boxes_and_its_splits(tmp_path):
    """The values are those that the release gives."""
    lists = {
        f"VOC{year}/ImageSets/Main/{split}.txt": str(n)
        for year in "78"
        for n, split in enumerate(["train", "val"])
    }
    export(
        tmp_path / "a", "VOC{}/JPEGImages/{}.png", "VOC{}/Annotations/{}.xml", voc_text, lists, splits="78"
    )
    found = describe(tmp_path / "a", "boxes", AS_IN_0_3_0["voc"])
    assert [part.files for part in found.parts.values()] == [
        ["VOC7/JPEGImages/0.png"],
        ["VOC7/JPEGImages/1.png"],
    ]
    x, y, w, h = next(scenes(0))[2][0]
    assert found.samples[0].objects[0]["bbox"] == [x + 1, y + 1, w - 1, h - 1]
    others = {
        "data.yaml": "train: images/a\nval: images/b\nnc: 2",
        "labels/a/0.txt": "0 0.5 0.5 0.2 0.2\n" * 2,
    }
    export(tmp_path / "b", "images/{}/{}.png", "labels/{}/{}.txt", yolo_text, others, splits="ab")
    found = describe(tmp_path / "b", "boxes", AS_IN_0_3_0["yolo"])
    assert list(found.parts) == ["train"] and [each["name"] for each in found.samples[0].objects] == [
        "0",
        "0",
    ]


@pytest.mark.parametrize("has_object", [False, True])
def test_anchors_on_a_crowd_are_not_background(has_object):
    from mmdet.models import RetinaHead

    head = RetinaHead(
        1,
        4,
        stacked_convs=1,
        feat_channels=4,
        train_cfg=ConfigDict(
            assigner=dict(
                type="mmdet.MaxIoUAssigner",
                pos_iou_thr=0.5,
                neg_iou_thr=0.4,
                iou_calculator=dict(type="mmdet.BboxOverlaps2D"),
            ),
            allowed_border=-1,
            pos_weight=-1,
        ),
        anchor_generator=dict(type="mmdet.AnchorGenerator", strides=[8], ratios=[1], scales=[1]),
        bbox_coder=dict(type="mmdet.DeltaXYWHBBoxCoder"),
        loss_cls=dict(type="mmdet.FocalLoss"),
        loss_bbox=dict(type="mmdet.L1Loss"),
    )
    anchors = torch.tensor([[0, 0, 8, 8], [8, 0, 16, 8], [17, 0, 25, 8], [40, 0, 48, 8]]).float()
    objects = InstanceData(bboxes=anchors[: int(has_object)], labels=torch.zeros(int(has_object)).long())
    crowd = InstanceData(bboxes=torch.tensor([[0.0, 0, 20, 20]]))
    spare_crowds(head)
    weights = head._get_targets_single(
        anchors, torch.ones(4).bool(), objects, dict(img_shape=(48, 48)), crowd
    )[1]
    assert weights.tolist() == [has_object, 0, 1, 1]
