"""The options of the command, and showing its results as they come."""

import json
import sys
import textwrap
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from torch import Tensor

from ...data.folders import image_files
from ...errors import KanmixError, check_int, listing
from ...exporting.formats import is_exported
from ...files import check_absent
from ...recipes.trained import Trained, TrainedOptions
from ...tables import write_csv
from .pictures import draw_to_files
from .predictors import ExportedFile, Predictor, Record, RunPredictor, predicted

DEFAULT_TOP = 5


def _classified(
    predictor: Predictor, images: Sequence[str], top: int, batch_size: int | None = None
) -> Iterator[Record]:
    classes = predictor.facts["classes"]

    def ranking(image: str, scores: Tensor) -> Record:
        best = zip(*(column.tolist() for column in scores.topk(top)), strict=True)
        return {
            "predictions": [
                {"class": classes[label], "label": label, "score": score} for score, label in best
            ]
        }

    return predicted(predictor, images, ranking, batch_size)


@dataclass(kw_only=True)
class PredictOptions(TrainedOptions):
    """`source` may also be an exported file."""

    images: Sequence[str]
    top: int | None = None
    batch_size: int | None = None
    out: Path | None = None
    overwrite: bool = False
    json: bool = False
    device: str | None = None

    @property
    def table(self) -> Path | None:
        return self.out if self.out and self.out.suffix.lower() == ".csv" else None

    def __post_init__(self) -> None:
        for flag, value in (("--top", self.top), ("--batch-size", self.batch_size)):
            if value is not None:
                check_int(flag, value)
        if self.overwrite and not self.table:
            raise KanmixError("--overwrite is for a classifier's --out FILE.csv.")


def predict(options: PredictOptions) -> None:
    """Print or write the results as they come. Unreadable images raise an error once all others are done."""
    if options.table and not options.overwrite:
        check_absent([options.table], "Choose another --out, or add --overwrite.")
    images, out = image_files(options.images), sys.stdout
    with redirect_stdout(sys.stderr):  # OpenMMLab logs to stdout
        predictor = _opened(options)
        if predictor.task == "classification":
            if options.out and not options.table:
                raise KanmixError(f"A classifier's --out is a table: name a .csv file, not {options.out}.")
            top = min(options.top or DEFAULT_TOP, len(predictor.facts["classes"]))
            records = _classified(predictor, images, top, options.batch_size)
        else:
            if options.top or options.batch_size or options.table:
                raise KanmixError("--top, --batch-size and --out FILE.csv are for classifiers.")
            images, top = list(dict.fromkeys(images)), 0
            records = draw_to_files(predictor, images, options.out or Path("predictions"))
        skipped = _deliver(records, len(images), top, options, out)
    if skipped:
        raise KanmixError(f"{len(skipped):,} of {len(images):,} images have no result: {listing(skipped)}.")


def _opened(options: PredictOptions) -> Predictor:
    if not is_exported(options.source):
        return RunPredictor(Trained(options), options.device)
    if options.checkpoint or options.cfg_options or options.other_size:
        raise KanmixError("An exported file takes no checkpoint, --cfg-options or --other-size.")
    return ExportedFile(Path(options.source).expanduser(), options.device)


def _deliver(
    records: Iterator[Record], total: int, top: int, options: PredictOptions, out: TextIO
) -> list[str]:
    """Returns the images that could not be read."""
    skipped: list[str] = []
    prints = options.json or not options.table
    has_bar = total > 1 and not (prints and out.isatty())  # there, results and a bar would garble each other
    with closing(_with_progress(records, total, has_bar, skipped)) as records:
        if prints:
            records = (_printed_as_json if options.json else _printed_as_text)(records, out)
        if options.table:
            options.table.parent.mkdir(parents=True, exist_ok=True)
            write_csv(options.table, _as_rows(records, top))
            print(f"Wrote {options.table}, with {total:,} images.", file=sys.stderr if prints else out)
        else:
            deque(records, maxlen=0)
    return skipped


def _with_progress(
    records: Iterable[Record], total: int, has_bar: bool, skipped: list[str]
) -> Generator[Record, None, None]:
    """On stderr: a bar, and the cause for each unreadable image, whose path goes into `skipped`."""
    columns = "Predicting", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    with Progress(*columns, console=Console(stderr=True), disable=not has_bar, refresh_per_second=4) as bar:
        task = bar.add_task("", total=total)
        for record in records:
            if "error" in record:
                skipped.append(record["image"])
                print(f"Skipped: {record['error']}", file=sys.stderr)
            bar.advance(task)
            yield record


def _printed_as_text(records: Iterable[Record], out: TextIO) -> Iterator[Record]:
    for record in records:
        if "output" in record:
            print(f"{record['image']} -> {record['output']}", file=out)
        elif "error" not in record:
            ranking = (f"  {entry['score']:7.2%}  {entry['class']}" for entry in record["predictions"])
            print(record["image"], *ranking, sep="\n", file=out)
        yield record


def _printed_as_json(records: Iterable[Record], out: TextIO) -> Iterator[Record]:
    before = "[\n"
    for record in records:
        if "error" not in record:
            out.write(before + textwrap.indent(json.dumps(record, indent=2), "  "))
            before = ",\n"
        yield record
    print("[]" if before == "[\n" else "\n]", file=out)


def _as_rows(records: Iterable[Record], top: int) -> Iterator[list[object]]:
    """A classifier's records for a table, after a header."""
    ranks = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    yield ["image", *(key + rank for rank in ranks for key in ("class", "score")), "error"]
    for record in records:
        cells = []
        for entry in record.get("predictions", ()):
            cells += [entry["class"], round(entry["score"], 6)]
        yield [record["image"], *(cells or [None] * 2 * top), record.get("error")]
