"""Lists and tables of file and label."""

import pytest
from dense_data import write_files

from kanmix import KanmixError
from kanmix.data.reader import describe
from kanmix.openmmlab.datasets import ImageFolder

IMAGES = ["images/a 1.png", "images/b.png", "images/c.png"]


def labels(root, split="all", **arguments):
    dataset = ImageFolder(str(root), split, serialize_data=False, **arguments)
    return {
        each["img_path"].removeprefix(f"{root}/"): dataset.CLASSES[each["gt_label"]]
        for each in dataset.data_list
    }


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path, IMAGES)


@pytest.mark.parametrize("on_windows", [False, True])
@pytest.mark.parametrize(
    "zebra, ant, names, classes",
    [
        ("0", "1", "zebra\nant\n", ["zebra", "ant"]),
        ("2", "1", "2 zebra\n1 ant\n", ["ant", "zebra"]),
        ("10", "20", "10\n20\n", ["10", "20"]),
        ("2", "10", None, ["2", "10"]),
        ("a", "sea lion", None, ["a", "sea lion"]),
    ],
)
def test_a_list_for_each_split(root, on_windows, zebra, ant, names, classes):
    files = {
        "train.txt": f"images/a 1.png {zebra}\nimages/b.png\t{ant}\n",
        "meta/val.txt": f"images/c.png {ant}\n",
    }
    for name, text in {**files, **({"classes.txt": names} if names else {})}.items():
        windows = "\ufeff" + (text + "\n").replace("\n", "\r\n").replace("/", "\\")
        write_files(root, {name: windows if on_windows else text})
    first, second = ("zebra", "ant") if "zebra" in classes else (zebra, ant)
    assert labels(root, "train") == {IMAGES[0]: first, IMAGES[1]: second}
    assert labels(root, "val") == {IMAGES[2]: second}
    assert describe(root).classes == classes and describe(root).left_out() == []


TABLES = {
    "no header": "images/a 1.png,cat\nimages/b.png,dog\nimages/c.png,cat",
    "semicolons and a title": "sep=;\nMy set;;\n\nDatei;Klasse;\na 1.png;cat;\n;;\nb.png;dog;\nc.png;cat;\n",
    "tabs, the label first": "class\tfile\ncat\ta 1.png\ndog\tb.png\ncat\tc.png",
    "quotes": '"file","label"\r\n"a 1.png", "cat"\r\n"b.png","dog"\r\n"c.png","cat"\r\n',
    "one-hot": "filename, dog, cat\na 1.png, 0, 1\nb.png, 1, 0\nc.png, 0, 1",
    "units and floats": "filename,dog,cat\n-,-,-\na 1.png,0.0,1.0\nb.png,1.00E+00,0\nc.png,0,1",
    "pandas": ",file,breed\n0,a 1.png,cat\n1,b.png,dog\n2,c.png,cat",
    "no suffixes": "id,breed\na 1,cat\nb,dog\nc,cat",
    "number and name": "file,class_id,class_name,width\na 1.png,7,cat,8\nb.png,3,dog,8\nc.png,7,cat,8",
    "another machine": "C:\\me\\images\\a 1.png,cat\nC:\\me\\images\\b.png,dog\nC:\\me\\images\\c.png,cat",
    "Label Studio": "annotation_id,annotator,choice,id,image,lead_time\n1,1,cat,1,/data/upload/2/a 1.png,2.5\n"
    "2,1,dog,2,/data/upload/2/b.png,1.5\n3,1,cat,3,/data/upload/2/c.png,1.0",
}


@pytest.mark.parametrize("name", TABLES)
def test_every_form_of_table_gives_the_same_labels(root, name):
    write_files(root, {"export.csv": TABLES[name], "sample_submission.csv": "file,label\nb.png,cat"})
    assert labels(root) == dict(zip(IMAGES, ["cat", "dog", "cat"], strict=True))


def test_labels_that_differ_only_in_spelling_are_two_classes_only_if_named(root):
    with pytest.raises(KanmixError, match="'Cat' and 'cat' may be one class or two"):
        describe(write_files(root, {"labels.csv": "b.png,cat\nc.png,Cat"}))
    assert describe(write_files(root, {"classes.txt": "cat\nCat"})).classes == ["cat", "Cat"]


def test_a_column_may_give_the_split_and_an_image_with_no_label_is_named(root):
    text = "file,label,split\na 1.png,cat,train\nb.png,dog,train\nc.png,cat,valid\nd.png,,train"
    write_files(root, {"labels.csv": text, "images/d.png": None})
    assert labels(root, "val") == {IMAGES[2]: "cat"} and describe(root).left_out() == ["images/d.png"]


def test_roboflows_tables_go_with_the_images_beside_them(tmp_path):
    for split, rows in dict(train="0.png, 1, 0\n1.png, 0, 1", valid="0.png, 0, 1").items():
        files = {f"{row[:5]}": None for row in rows.split("\n")}
        write_files(tmp_path / split, {**files, "_classes.csv": f"filename, Early Stage, Late Stage\n{rows}"})
    assert labels(tmp_path, "val") == {"valid/0.png": "Late Stage"}


def test_one_table_means_the_training_images_where_test_images_have_the_same_names(tmp_path):
    write_files(
        tmp_path, [f"{split}_images/{number}.png" for split in ("train", "test") for number in (0, 1)]
    )
    write_files(tmp_path, {"labels.csv": "id,breed\n0,cat\n1,dog"})
    assert [sample[:2] for sample in describe(tmp_path).samples] == [
        ("train_images/0.png", "cat"),
        ("train_images/1.png", "dog"),
    ]


def test_a_list_counts_for_more_than_the_batch_folders_of_its_images(tmp_path):
    for split in ("train", "val"):
        listed = {f"batch{day}/{name}.png": name for day in (1, 2) for name in ("cat", "dog")}
        write_files(tmp_path / split, list(listed))
        write_files(tmp_path, {f"{split}.txt": "\n".join(f"{file} {name}" for file, name in listed.items())})
    assert labels(tmp_path, "val") == {f"val/{file}": name for file, name in listed.items()}


def test_bare_names_are_found_in_batch_folders_but_a_missing_image_takes_no_namesake(tmp_path):
    write_files(tmp_path, {"x/a.png": None, "y/b.png": None, "labels.csv": "a.png,cat\nb.png,dog"})
    assert labels(tmp_path) == {"x/a.png": "cat", "y/b.png": "dog"}
    with pytest.raises(KanmixError, match=r"line 3: there is no image 'x/b\.png'"):
        describe(write_files(tmp_path, {"labels.csv": "x/a.png,cat\ny/b.png,dog\nx/b.png,cat"}))


@pytest.mark.parametrize(
    "names, others",
    [
        (["dog", "cat", "bird"], {"classes.txt": "dog\ncat\nbird"}),
        ([str(number) for number in range(12)], {}),
        (["bird", "cat", "dog"], {}),
        (["dog", "cat", "bird"], {"train.txt": "dog/0.png 0\ncat/0.png 1\nbird/0.png 2"}),
    ],
)
def test_the_numbers_of_a_list_beside_class_folders(names, others, tmp_path):
    write_files(tmp_path, [file for name in names for file in (f"train/{name}/0.png", f"val/{name}.png")])
    write_files(tmp_path, {"val.txt": "".join(f"{name}.png {k}\n" for k, name in enumerate(names)), **others})
    assert labels(tmp_path, "val") == {f"val/{name}.png": name for name in names}
    assert describe(tmp_path).classes == sorted(names)


@pytest.mark.parametrize(
    "names, meant", [({"classes.txt": "red\nblue"}, ["red", "blue"]), ({}, ["blue", "red"])]
)
def test_numbers_mean_what_the_folder_says_before_what_a_checkpoint_does(root, names, meant):
    write_files(root, {"val.txt": "images/b.png 0\nimages/c.png 1", **names})
    assert labels(root, classes=["blue", "red"]) == dict(zip(IMAGES[1:], meant, strict=True))


def test_a_table_that_agrees_with_the_class_folders_is_no_second_reading(tmp_path):
    write_files(tmp_path, ["cat/0.png", "cat/1.png", "dog/0.png"])
    write_files(tmp_path, {"labels.csv": "cat/0.png,cat\ncat/1.png,cat\ndog/0.png,dog"})
    assert describe(tmp_path).classes == ["cat", "dog"]
    write_files(tmp_path, {"labels.csv": "cat/0.png,cat\ncat/1.png,dog\ndog/0.png,dog"})
    with pytest.raises(KanmixError, match=r"(?s)--data-format folders.*--data-format lists"):
        describe(tmp_path)
    assert [labels(tmp_path, data_format=name)["cat/1.png"] for name in ("folders", "lists")] == [
        "cat",
        "dog",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "b.png 0\nc.png 0 1",
        "b.png,cat\nc.png,cat,dog",
        "b.png,cat\nc.png,dog\nb.png,dog",
        "file,label\nb.png,cat|dog\nc.png,cat",
        'file,label\nb.png,"cat, dog"\nc.png,cat\na 1.png,dog',
        "file,tags\nb.png,clear primary\nc.png,haze primary",
        "file,cat,dog\nb.png,1,1\nc.png,1,0",
        "file,label\nb.png,\"['cat', 'dog']\"\nc.png,['cat']",
    ],
)
def test_a_multi_label_list_is_told_so(root, text):
    with pytest.raises(KanmixError, match="multi-label"):
        describe(write_files(root, {"train.txt": text}))


@pytest.mark.parametrize(
    "text, message",
    [
        ("images/b.png\nimages/c.png", "no train folder or list with labels.*Not used: .*train.txt"),
        ("images/b.png;0\nimages/c.png,1\nimages/a 1.png,0", "line 1: there is no image 'images/b.png;0'"),
        ("images/b.png 0\n\nimages/z.png 0\n", "line 3: there is no image 'images/z.png'"),
        ("images/b.png 2\n", "line 1: label 2 is not among 0 to 1"),
        ("images/b.png c\n", "classes.txt lacks these classes of the list: c"),
        ("file,colour,shape\nb.png,a,b\n", "any of the columns colour, shape"),
        ("images/b.png 0".encode("utf-16"), "is not UTF-8"),
    ],
)
def test_faults_in_a_list_name_the_line(root, text, message):
    with pytest.raises(KanmixError, match=message):
        labels(
            write_files(root, {"classes.txt": "a\nb\n", "train.txt": text, "val.txt": "a 1.png 0"}), "train"
        )
