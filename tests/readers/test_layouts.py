"""kanmix.yaml, and what a folder that is not understood is told."""

import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
from dense_data import write_files
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from kanmix import KanmixError
from kanmix.data.folders import Listed
from kanmix.data.layout import Layout, load_yaml
from kanmix.data.mask_values import training_scheme, value_names
from kanmix.data.patterns import Pattern
from kanmix.data.reader import describe
from kanmix.data.record import TrainedImages
from kanmix.data.splits import own_split, take_split
from kanmix.openmmlab.datasets import ImageFolder

SIDE = 32
DISC = 255 * (np.hypot(*np.mgrid[:SIDE, :SIDE] - 16) < 14)


def square(number, inside=255, outside=0):
    mask = np.full((SIDE, SIDE), outside)
    mask[2 + number % 7 : 12 + number % 7, 2 + 3 * (number % 6) : 12 + 3 * (number % 6)] = inside
    return mask


def people(count):
    mask = np.zeros((SIDE, SIDE), int)
    for person in range(count):
        mask[4:26, 1 + 6 * person : 6 + 6 * person] = person + 1
    return mask


def put(root, files):
    """Each name with its text, its mask, or None for a photo."""
    for name, content in files.items():
        if isinstance(content, str):
            write_files(root, {name: content})
            continue
        if content is None:
            content = np.random.default_rng(list(name.encode())).integers(0, 256, (SIDE, SIDE, 3))
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(content.astype(np.uint16 if content.max() > 255 else np.uint8)).save(root / name)
    return root


def drive():
    files = {}
    for split, numbers in dict(training=range(21, 27), test=range(1, 4)).items():
        for n in numbers:
            files[f"{split}/images/{n:02}_{split}.tif"] = None
            files[f"{split}/mask/{n:02}_{split}_mask.gif"] = DISC
            files[f"{split}/1st_manual/{n:02}_manual1.gif"] = square(n)
    return files | {f"test/2nd_manual/{n:02}_manual2.gif": square(n + 1) for n in range(1, 4)}


def ham():
    rows = [
        f"HAM_{n // 2},ISIC_{n:03},{['nv', 'mel', 'bkl'][n // 2 % 3]},histo,{30 + n}.0" for n in range(24)
    ]
    images = {f"HAM10000_images_part_{1 + n % 2}/ISIC_{n:03}.jpg": None for n in range(24)}
    return images | {"HAM10000_metadata.csv": "\n".join(["lesion_id,image_id,dx,dx_type,age", *rows])}


def penn_fudan(images="PNGImages", masks="PedMasks"):
    files = {f"{images}/FudanPed{n:05}.png": None for n in range(10)}
    return files | {f"{masks}/FudanPed{n:05}_mask.png": people(1 + n % 5) for n in range(10)}


def busi():
    names = {f"{kind}/{kind} ({n})": n for kind in ("benign", "malignant") for n in range(5)}
    files = {f"{name}.png": None for name in names} | {
        f"{name}_mask.png": square(n) for name, n in names.items()
    }
    return files | {"benign/benign (0)_mask_1.png": square(5)}


def pets(with_trimaps=True):
    files = {"annotations/trainval.txt": "", "annotations/test.txt": ""}
    for number, breed in enumerate(("Maine_Coon", "pug"), start=1):
        for n in range(8):
            files[f"images/{breed}_{n}.jpg"] = None
            if with_trimaps:
                files[f"annotations/trimaps/{breed}_{n}.png"] = np.where(DISC, square(n, 1, 2), 3)
            files[f"annotations/{'trainval' if n < 5 else 'test'}.txt"] += (
                f"{breed}_{n} {number} {number} 1\n"
            )
    return files


def sizes(description):
    return {split: len(part.samples) for split, part in description.parts.items()}


def labels_of(description, image):
    """The name of each pixel's class, as a run would learn it."""
    split, sample = next(
        (k, s) for k, part in description.parts.items() for s in part.samples if s.file == image
    )
    names = value_names(description, description.parts[split], training_scheme(description, None))
    return np.vectorize(names.get)(description.masks.read(*map(description.tree.path, sample.masks)))


def offered(root, task=None):
    """The description by the kanmix.yaml that the refusal offers, and the refusal."""
    with pytest.raises(KanmixError) as error:
        training_scheme(describe(root, task), None)
    text = re.search(r"save \w+ as .*kanmix.yaml:\n\n((?:    .*\n)+)", str(error.value))
    assert text, error.value
    return describe(put(root, {"kanmix.yaml": textwrap.dedent(text[1])})), str(error.value)


def from_the_docs(heading):
    page = (Path(__file__).parents[2] / "docs/data.md").read_text("utf-8")
    return re.search(rf"```yaml\n# {heading}.*\n([^`]*)```", page)[1]


@pytest.mark.parametrize(
    "pattern, file, fields",
    [
        ("{class}_{id}.jpg", "great_dane_12.JPG", {"class": "great_dane", "id": "12"}),
        ("*/{id}_*.png", "a/case_01_left.png", {"id": "case_01"}),
        ("*_{id}.png", "img_case_01.png", {"id": "case_01"}),
        ("{split}/{id}_{split}.tif", "test/1_training.tif", None),
        ("*/{id}.png", "a/b/1.png", None),
        ("HAM/{id}.png", "ham/1.png", None),
        ("**/{id}.png", "1.png", {"id": "1"}),
        ("a (1)+[x]/{group}/**", "a (1)+[x]/p/q/r.png", {"group": "p"}),
    ],
)
def test_what_a_pattern_matches(pattern, file, fields):
    assert Pattern(pattern).match(file) == fields


@given(st.lists(st.text("ab é\"'#:,[]{}*\\-", min_size=1), min_size=2, max_size=4))
def test_a_printed_layout_reads_back_as_it_was(tmp_path_factory, names):
    layout, file = (
        Layout({"images": "{id}.png", "classes": names}),
        tmp_path_factory.getbasetemp() / "printed.yaml",
    )
    file.write_text(str(layout), "utf-8")
    assert load_yaml(file) == layout.settings


@pytest.mark.parametrize("task", [None, "masks"])
def test_drive_is_offered_its_vessels_and_not_the_cameras_disc(task, tmp_path):
    found, message = offered(put(tmp_path, drive()), task)
    assert "training/1st_manual" in message and "--data-format" not in message
    for description in (found, describe(put(tmp_path, {"kanmix.yaml": from_the_docs("DRIVE")}))):
        assert sizes(description) == dict(train=6, test=3)
        marked = (
            labels_of(description, "test/images/02_test.tif") == training_scheme(description, None).classes[1]
        )
        np.testing.assert_array_equal(marked, square(2) > 0)


def test_ham_is_offered_its_diagnoses_and_keeps_each_lesion_in_one_split(tmp_path):
    found, message = offered(put(tmp_path, ham()))
    assert "HAM10000_metadata.csv" in message and "--data-format" not in message
    for description in (found, describe(put(tmp_path, {"kanmix.yaml": from_the_docs("HAM10000")}))):
        assert description.classes == ["bkl", "mel", "nv"] and description.samples[1].label == "mel"
        splits = [
            own_split(description, name, 0).samples for name in ("val", "tune", "inner_tune", "inner_fit")
        ]
        groups = [{sample.group for sample in samples} for samples in splits]
        assert sum(map(len, groups)) == len(set().union(*groups)) == 12 and list(map(len, splits)) == [6] * 4


def test_a_new_image_of_a_trained_group_is_not_scored(tmp_path):
    description = describe(put(tmp_path, ham() | {"kanmix.yaml": from_the_docs("HAM10000")}))
    first, *others = own_split(description, "train", 0).files
    scored = take_split(description, "all", trained_on=TrainedImages(description.tree.digests(others)))
    assert first not in scored.files and sorted(scored.files) == own_split(description, "val", 0).files


@pytest.mark.parametrize("folders", [("PNGImages", "PedMasks"), ("images", "masks")])
def test_masks_that_number_people_are_said_to_and_can_be_merged(folders, tmp_path):
    found, message = offered(put(tmp_path, penn_fudan(*folders)))
    assert "instances" in message and "--data-format" not in message
    np.testing.assert_array_equal(
        labels_of(found, f"{folders[0]}/FudanPed00003.png") == "object", people(4) > 0
    )


def test_penn_fudan_as_the_docs_describe_it_even_with_hundreds_of_people(tmp_path):
    files = penn_fudan() | {"PedMasks/FudanPed00000_mask.png": 255 * people(3)}
    found = describe(put(tmp_path, files | {"kanmix.yaml": from_the_docs("Penn-Fudan")}))
    assert found.classes == ["background", "person"]
    np.testing.assert_array_equal(labels_of(found, "PNGImages/FudanPed00000.png") == "person", people(3) > 0)


@pytest.mark.parametrize("has_file", [False, True])
def test_several_masks_of_an_image_are_one(has_file, tmp_path):
    found = describe(put(tmp_path, busi() | ({"kanmix.yaml": from_the_docs("BUSI")} if has_file else {})))
    marked = labels_of(found, "benign/benign (0).png") == training_scheme(found, None).classes[1]
    np.testing.assert_array_equal(marked, square(0) + square(5) > 0)
    assert sizes(found) == dict(train=10) and found.left_out() == []
    if has_file:
        assert describe(tmp_path, "classes").classes == ["benign", "malignant"]
        assert sizes(describe(tmp_path, "classes")) == dict(train=10)


def test_a_mask_for_each_class(tmp_path):
    files = {f"eyes/{n}.png": None for n in range(3)} | {
        f"truth/exudate/{n}.png": square(n) for n in range(3)
    }
    files |= {
        "truth/bleed/0.png": square(5, 1),
        "kanmix.yaml": "images: eyes/*\nmasks: truth/{class}/{id}.png",
    }
    expected = np.where(square(0), "exudate", np.where(square(5), "bleed", "background"))
    np.testing.assert_array_equal(labels_of(describe(put(tmp_path, files)), "eyes/0.png"), expected)


def test_pets_have_trimaps_and_lists_with_extra_columns(tmp_path):
    assert sizes(describe(put(tmp_path, pets()))) == dict(train=10, test=6)
    found = describe(put(tmp_path, {"kanmix.yaml": from_the_docs("Oxford-IIIT Pet")}))
    expected = np.where(DISC, np.where(square(1), "pet", "background"), "void")
    np.testing.assert_array_equal(labels_of(found, "images/pug_1.jpg"), expected)
    assert sizes(found) == dict(train=10, test=6)
    assert describe(tmp_path, "classes").classes == ["Maine_Coon", "pug"]


def test_a_list_of_several_numbers_is_offered_its_first(tmp_path):
    found, _ = offered(put(tmp_path, pets(with_trimaps=False)))
    assert sizes(found) == dict(train=10, test=6) and found.classes == ["1", "2"]


@pytest.mark.parametrize("separator", ["\t", " "])
def test_tiny_imagenet_has_a_box_after_each_class(separator, tmp_path):
    files = {f"train/{c}/images/{c}_{n}.JPEG": None for c in ("n01", "n02") for n in range(3)}
    for c in ("n01", "n02"):
        files[f"train/{c}/{c}_boxes.txt"] = "".join(f"{c}_{n}.JPEG\t{n}\t2\t20\t30\n" for n in range(3))
    files |= {f"{split}/images/{split}_{n}.JPEG": None for split in ("val", "test") for n in range(2)}
    files["val/val_annotations.txt"] = "val_0.JPEG n02 1 2 9 9\nval_1.JPEG n01 0 0 7 8".replace(
        " ", separator
    )
    found = describe(put(tmp_path, files))
    assert sizes(found) == dict(train=6, val=2) and [s.label for s in found.parts["val"].samples] == [
        "n02",
        "n01",
    ]


@pytest.mark.parametrize(
    "image, mask",
    [
        ("photos/{}.png", "outlines/{}.png"),
        ("scans/img_{}.png", "manual/seg_{}.png"),
        ("eye{}L.jpg", "eye{}L_1stHO.png"),
        ("case{}/flair.png", "case{}/seg.png"),
        ("Training_Input/ISIC_{}.jpg", "Training_GroundTruth/ISIC_{}_segmentation.png"),
        ("a/{}.png", "b/{}.jpg"),
    ],
)
def test_masks_of_any_name_are_never_a_class(image, mask, tmp_path):
    files = {image.format(n): None for n in range(6)} | {mask.format(n): square(n) for n in range(6)}
    assert sorted(describe(put(tmp_path, files), "images").parts["train"].files) == sorted(
        files.keys() - {mask.format(n) for n in range(6)}
    )
    found, message = offered(tmp_path)
    assert [(s.file, *s.masks) for s in found.samples] == [
        (image.format(n), mask.format(n)) for n in range(6)
    ]
    assert "--data-format" not in message


CLASS_FOLDERS = {f"{name}/{name}{n}.png": None for name in "ab" for n in range(4)}
MASKS = {f"images/{n}x.png": None for n in range(5)} | {f"masks/{n}x.png": square(n) for n in range(5)}


def flagged(heading, held, kept):
    rows = (f"{file},{file[0]},{held if '3' in file else kept}" for file in CLASS_FOLDERS)
    return "\n".join([f"path,label,{heading}", *rows])


@pytest.mark.parametrize(
    "files, held_out",
    [
        (CLASS_FOLDERS | {"labels.csv": flagged("is_valid", True, False)}, ["a/a3.png", "b/b3.png"]),
        (
            CLASS_FOLDERS | {"labels.csv": flagged("Usage", "PublicTest", "Training")},
            ["a/a3.png", "b/b3.png"],
        ),
        (CLASS_FOLDERS | {"holdout.txt": "a3.png\nb1.png"}, ["a/a3.png", "b/b1.png"]),
        (CLASS_FOLDERS | {"testing_list.txt": "a/a3.png\nb/b1.png"}, ["a/a3.png", "b/b1.png"]),
        ({f"train/{f}": None for f in CLASS_FOLDERS} | {"holdout/a/9.png": None}, ["holdout/a/9.png"]),
        (
            MASKS | {"folds.csv": "id,split\n0x,train\n1x,train\n2x,train\n3x,test\n4x,train"},
            ["images/3x.png"],
        ),
        (
            {f"{'holdout' if '3' in file else 'train'}/{file}": content for file, content in MASKS.items()},
            ["holdout/images/3x.png"],
        ),
    ],
)
def test_a_split_that_is_stated_in_another_way_is_offered(files, held_out, tmp_path):
    found, _ = offered(put(tmp_path, files))
    assert own_split(found, "val", 0).files == held_out


@pytest.mark.parametrize(
    "files, named",
    [
        (CLASS_FOLDERS | {"splits.json": '{"train": ["a0", "b0", "a1"], "val": ["a2"]}'}, "splits.json"),
        (CLASS_FOLDERS | {"train_list.mat": "?"}, "train_list.mat"),
        (CLASS_FOLDERS | {f"notes/{name}{n}.json": "{}" for name in "ab" for n in range(4)}, "notes/a0.json"),
        (CLASS_FOLDERS | {"sizes.csv": "file,width,height\na0.png,8,8\nb0.png,8,9"}, "sizes.csv"),
        (MASKS | {f"infrared/{n}x.png": None for n in range(5)}, "infrared/0x.png"),
        (MASKS | {"val/images/9.png": None}, "val/images/9.png"),
        (
            {re.sub("/(?=[0-2])", "/train_", f).replace("/3", "/test_3"): c for f, c in MASKS.items()},
            "test_3x",
        ),
    ],
)
def test_what_is_left_over_stops_the_run(files, named, tmp_path):
    with pytest.raises(KanmixError, match=rf"(?s){named}.*kanmix\.yaml"):
        describe(put(tmp_path, files))


def test_food_101_repeats_its_lists_as_json(tmp_path):
    lists = {"meta/train.txt": "a/a0\na/a1\nb/b0", "meta/test.txt": "a/a2\nb/b2"}
    lists["meta/train.json"] = '{"a": ["a/a0", "a/a1"], "b": ["b/b0"]}'
    put(tmp_path, lists | {f"images/{file}": None for file in CLASS_FOLDERS})
    assert sizes(describe(tmp_path)) == dict(train=3, test=2)


def test_a_list_of_images_and_their_masks_is_a_split(tmp_path):
    lists = {"train.txt": (0, 1, 2), "val.txt": (3, 4)}
    texts = {file: "".join(f"images/{n}x.png masks/{n}x.png\n" for n in own) for file, own in lists.items()}
    assert sizes(describe(put(tmp_path, MASKS | texts))) == dict(train=3, val=2)


def test_a_file_that_overlooks_a_split_is_told_so_and_may_pool_it(tmp_path):
    put(tmp_path, {f"{split}/{file}": None for split in ("train", "test") for file in CLASS_FOLDERS})
    with pytest.raises(KanmixError, match="names no split"):
        describe(put(tmp_path, {"kanmix.yaml": 'images: "*/{class}/*"'}))
    assert sizes(describe(put(tmp_path, {"kanmix.yaml": 'images: {train: "*/{class}/*"}'}))) == dict(train=16)


@pytest.mark.parametrize(
    "place", ["data/kanmix.yaml", "data/other.yml", "data/about/it.yaml", "project/it.yaml"]
)
def test_a_file_anywhere_survives_the_trip_through_a_config(place, tmp_path):
    start = {"data/about": "../", "project": "../data/"}.get(place.rpartition("/")[0], "")
    put(tmp_path / "data", ham())
    text = (
        f"images: '{start}*/*.jpg'\ntable: {start}HAM10000_metadata.csv\ncolumns: {{id: image_id, class: dx}}"
    )
    found = describe(put(tmp_path, {place: text}) / place)
    for root in (Listed.of(found.tree), str(found.tree.root)):
        dataset = ImageFolder(root, "all", data_format=found.format)
        assert len(dataset) == 24 and dataset.CLASSES == ("bkl", "mel", "nv")
    if not start:
        moved = shutil.copytree(tmp_path / "data", tmp_path / "moved")
        assert describe(moved, "classes", None, found.classes, found.format).samples == found.samples
    other = put(tmp_path / "other", {"nv/0.png": None, "mel/0.png": None})
    assert describe(other, "classes", None, found.classes, found.format).format == "folders"


@pytest.mark.parametrize(
    "text, table",
    [
        (
            "columns: {id: Name, class: kind}",
            "\ufeffMy set;;\r\nage;name;KIND\r\n-;-;-\r\n1,5;007;cat\r\n2;8;dog\r\n",
        ),
        ("columns: {id: 1, class: 3}", "# name size kind\n007.png  9 cat\nC:\\me\\8.png 9 dog"),
        ("columns: {id: 1, class: 2}\nclasses: [dog, cat]", "file,kind\n7,1.0\n8,0"),
        ('columns: {id: 1, class: 2}\nclasses: {tabby: cat, "*": dog}', "007\ttabby\n8\tpug"),
        ("columns: {id: id, class: [cat, dog]}", "id,cat,dog,fat\n007,1.0,0,1\n8,0,1,1"),
        ("columns: {id: 1, class: 2}\nunpaired: skip", "007,cat\n8,dog\n9,bird"),
        ("", "file,label\n007.png,cat\n8.png,dog"),
    ],
)
def test_every_form_of_table_gives_the_same_labels(text, table, tmp_path):
    files = {
        "x/007.png": None,
        "x/8.png": None,
        "t.csv": table,
        "kanmix.yaml": f"images: x/*\ntable: t.csv\n{text}",
    }
    assert [sample[:2] for sample in describe(put(tmp_path, files)).samples] == [
        ("x/007.png", "cat"),
        ("x/8.png", "dog"),
    ]


def test_tables_are_joined_by_id(tmp_path):
    text = """
        images: "{group}/*"
        table: [images.txt, split.txt, labels.csv]
        columns: [{file: 2, id: 1}, {id: 1, split: 2}, {id: nr, class: sick}]
        splits: {train: 1, test: 0}"""
    files = dict.fromkeys(["p/a.png", "p/b.png", "q/a.png", "r/a.png"])
    files["images.txt"] = "\n".join(f"{number} {file}" for number, file in enumerate(files, start=1))
    files |= {
        "kanmix.yaml": textwrap.dedent(text),
        "labels.csv": "nr,sick\n1,no\n2,no\n3,yes\n4,no\n,4 in all",
    }
    found = describe(put(tmp_path, files | {"split.txt": "1 1\n2 1\n3 1\n4 0"}))
    assert [s.label for s in found.parts["train"].samples] == ["no", "no", "yes"] and found.parts[
        "test"
    ].files == ["r/a.png"]
    with pytest.raises(KanmixError, match=r"1 groups have images in both test and train.*: p"):
        describe(put(tmp_path, {"split.txt": "1 1\n2 0\n3 1\n4 0"}))


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "must hold lines"),
        ("images: {class}/*.png", "Put quotes around"),
        ("images: {id}", "needs quotes"),
        ('image: "*/*"', "Did you mean 'images'"),
        ('images: "{clas}/*"', "Did you mean 'class'"),
        ('images: "{class}/*.jpg"', r"No image matches '\{class\}/\*.jpg'.*a/a0.png"),
        ('images: "*/*"', "gives no image a label"),
        ('images: "/{class}/*"', "paths start at this file"),
        ('images: "{split}/*"', "'[ab]' is no known name of a split"),
        ('images: "{split}/*"\nsplits: {train: a, val: c}', "No image has the split 'c'"),
        ('images: "{class}/*"\nsplits: {train: a}', "splits needs"),
        ('images: "{class}/*"\ncolumns: {id: 1, class: 2}', "columns needs a table"),
        ('images: "{class}/*"\nclasses: [a, c]', "'b' is none of the classes"),
        ('images: "a/*"\nmasks: "b/*"', "no mask of the same name.*a0.png"),
        ('images: "*/*"\ntable: t.csv\ncolumns: {id: file, class: knd}', "Did you mean 'kind'"),
        ('images: "a/*"\ntable: t.csv\ncolumns: {id: file, class: kind}', "line 3: no image has the id 'b0'"),
        (
            'images: "{class}/*"\ntable: t.csv\ncolumns: {id: file, class: kind}',
            "line 2 gives a/a0.png the class",
        ),
    ],
)
def test_a_faulty_file_is_named(text, message, tmp_path):
    put(tmp_path, CLASS_FOLDERS | {"t.csv": "file,kind\na0,x\nb0,y", "kanmix.yaml": text})
    with pytest.raises(KanmixError, match=rf"(?s)kanmix\.yaml.*{message}"):
        describe(tmp_path)


@pytest.mark.parametrize(
    "tone, value", [((255, 255, 255), 255), ((128, 128, 128), 128), ((255, 0, 0), 0x1FF0000)]
)
def test_two_tones_are_restored_from_jpeg(tone, value, tmp_path):
    files = {f"images/{n}.png": None for n in range(3)}
    files |= {f"masks/{n}.jpg": square(n, 1)[..., None] * tone for n in range(3)}
    found = describe(put(tmp_path, files))
    read = found.masks.read(str(tmp_path / "masks/2.jpg"))
    assert found.samples[0].values == {0, value}
    assert (read != square(2, value)).sum() <= (
        0 if len(set(tone)) == 1 else 44
    )  # JPEG halves colours' resolution


def test_three_tones_are_not_restored_from_jpeg_and_its_noise_is_no_class_in_a_png(tmp_path):
    with pytest.raises(KanmixError, match="unless it is black and white"):
        describe(put(tmp_path / "a", {"images/0.png": None, "masks/0.jpg": square(0) + square(5, 128)}))
    noise = np.random.default_rng(0).integers(0, 9, (SIDE, SIDE))
    found = describe(put(tmp_path / "b", {"images/0.png": None, "masks/0.png": abs(square(0) - noise)}))
    np.testing.assert_array_equal(found.masks.read(str(tmp_path / "b/masks/0.png")), square(0))


@pytest.mark.parametrize("heading", ["patient", "Patient ID", "lesion_id", "subjectId"])
def test_a_tables_patients_are_held_out_whole_with_no_yaml(heading, tmp_path):
    rows = [f"img/{number}.png,{'ab'[number // 4 % 2]},p{number // 4}" for number in range(40)]
    table = "\n".join([f"file,label,{heading}", *rows])
    root = write_files(tmp_path, {"labels.csv": table, **{f"img/{number}.png": None for number in range(40)}})

    def patients(data_format, split):
        return {
            int(Path(file).stem) // 4
            for file in own_split(describe(root, data_format=data_format), split, 0).files
        }

    assert len(patients(None, "val")) == 2 and not patients(None, "val") & patients(None, "train")
    assert patients("lists 0.3.0", "val") & patients("lists 0.3.0", "train")  # its runs keep their splits


def test_images_with_no_labels_do_not_lose_a_stated_split_either(tmp_path):
    write_files(tmp_path, [f"{split}_{number}.png" for split in ("train", "val") for number in range(4)])
    with pytest.raises(KanmixError, match="state a split"):
        describe(tmp_path, "images")
