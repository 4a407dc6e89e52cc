"""`kanmix predict` with a classifier, against the run's own pipeline and model on one image at a time."""

import csv
import json
import shutil
import threading

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.dataset import default_collate
from run_cases import run, write_image

from kanmix.errors import KanmixError
from kanmix.recipes.trained import Trained, TrainedOptions
from kanmix.runs.predict.predictors import Predictor, predicted

pytestmark = pytest.mark.usefixtures("scratch")


def table(path="labels.csv"):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_batches_give_what_single_images_do_in_every_form(colour_run, capsys):
    command = ["predict", colour_run.work, colour_run.data / "val", "--top", 2, "--batch-size", 4]
    capsys.readouterr()
    assert run(*command, "--json", "--out", "new/labels.csv") == 0
    printed = capsys.readouterr()
    records, trained = json.loads(printed.out), Trained(TrainedOptions(source=colour_run.work))
    assert printed.out == json.dumps(records, indent=2) + "\n" and "9/9" in printed.err
    model, pipeline, lines = trained.model(), trained.pipeline(), []
    for record, row in zip(records, table("new/labels.csv"), strict=True):
        with torch.no_grad():
            batch = default_collate([pipeline(dict(img_path=record["image"]))])
            scores = model.test_step(batch)[0].pred_score
        assert record["predictions"] == [
            {
                "class": ("blue", "green", "red")[i],
                "label": i,
                "score": pytest.approx(float(scores[i]), abs=1e-6),
            }
            for i in scores.topk(2).indices.tolist()
        ]
        first, second = record["predictions"]
        assert [row["image"], row["class"], row["class_2"]] == [
            record["image"],
            first["class"],
            second["class"],
        ]
        assert float(row["score_2"]) == pytest.approx(second["score"], abs=1e-6) and not row["error"]
        lines += [record["image"], *(f"  {p['score']:7.2%}  {p['class']}" for p in record["predictions"])]
    assert run(*command) == 0
    assert capsys.readouterr().out.splitlines() == lines


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["LoadImage", "LoadImageFromFile"])
def test_an_unreadable_image_is_named_and_costs_no_other(loader, colour_run, scratch, capsys):
    for name in ("=a.png", "c.png"):
        write_image(scratch / name, (210, 40, 40))
    (scratch / "b.png").write_bytes((scratch / "c.png").read_bytes()[:200])
    option = f"test_dataloader.dataset.pipeline.0.type={loader}"
    capsys.readouterr()
    assert run("predict", colour_run.work, ".", "--out", "labels.csv", "--json", "--cfg-options", option) == 1
    printed = capsys.readouterr()
    assert "1 of 3 images have no result" in printed.err and "b.png: image file is truncated" in printed.err
    assert [record["image"] for record in json.loads(printed.out)] == ["=a.png", "c.png"]
    rows = [(row["image"], row["class"], "truncated" in row["error"]) for row in table()]
    assert rows == [("'=a.png", "red", False), ("b.png", "", True), ("c.png", "red", False)]


@pytest.mark.slow
def test_a_table_is_replaced_only_on_request(colour_run, scratch, capsys):
    shutil.copy(colour_run.data / "val/red/0.png", scratch)
    (scratch / "labels.csv").write_text("mine")
    assert run("predict", colour_run.work, "0.png", "--out", "labels.csv") == 1
    assert "--overwrite" in capsys.readouterr().err and (scratch / "labels.csv").read_text() == "mine"
    assert run("predict", colour_run.work, "0.png", "--out", "labels.csv", "--overwrite") == 0
    assert table()[0]["class"] == "red"


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags, message",
    [
        ("--out labels.txt", "name a .csv file"),
        ("--overwrite", "is for a"),
        ("--batch-size 0", "whole number"),
    ],
)
def test_a_flag_that_cannot_take_effect_is_refused(flags, message, colour_run, capsys):
    assert run("predict", colour_run.work, colour_run.data / "val", *flags.split()) == 1
    assert message in capsys.readouterr().err


class Lengths(Predictor):
    """A file's name is the length of its tensor, and 0 is unreadable."""

    device = torch.device("cpu")

    def __init__(self):
        self.batches, self.read = [], 0

    def prepare(self, path):
        assert threading.current_thread() is not threading.main_thread()
        self.read += 1
        if path == "0":
            raise KanmixError("unreadable")
        return dict(inputs=torch.ones(()).expand(int(path)))

    def __call__(self, items):
        self.batches.append(len(items))
        return torch.stack([item["inputs"] for item in items]).sum(1)


def summed(predictor, paths, batch_size=None):
    return predicted(predictor, paths, lambda path, total: {"sum": int(total)}, batch_size)


@given(st.text("01112", max_size=40), st.integers(1, 5))
def test_every_file_has_its_own_record_in_order(names, batch_size):
    records = list(summed(predictor := Lengths(), names, batch_size))
    assert [(record["image"], record.get("sum", 0)) for record in records] == [(n, int(n)) for n in names]
    assert max(predictor.batches, default=0) <= batch_size


@pytest.mark.parametrize("length, batch", [(3, 128), (2**17, 2)])
def test_reading_keeps_about_a_batch_ahead(length, batch):
    records = summed(predictor := Lengths(), [str(length)] * 10_000)
    next(records)
    records.close()
    assert predictor.batches == [batch] and predictor.read <= 2 * batch + 17
