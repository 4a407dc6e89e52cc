"""The folder of a cross-validation: a run for each fold, the options that they share, and their scores."""

import ast
import dataclasses
import json
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..checkpoints import run_folder
from ..checkpoints.file import checkpoint_classes, read_checkpoint
from ..checkpoints.settings import by_dotted_key, checkpoint_meta, nested_dicts
from ..data.description import Description
from ..data.folds import Fold
from ..data.record import RECORD_KEY, TrainedImages
from ..errors import KanmixError, check_int
from ..files import check_absent, make_output_folder, numbered_folders, write_text
from ..openmmlab.scores import Score
from ..recipes.data import own_description
from ..recipes.options import TrainOptions

#: A resumed run may differ in these.
_OF_THE_PLACE = ("work_dir", "resume", "launcher", "no_pin_memory", "no_persistent_workers")
_STEERING = ("EarlyStoppingHook", "ReduceOnPlateau")


def planned(options: TrainOptions) -> list[Fold]:
    total = check_int("--folds", options.folds, minimum=2)
    if options.data is None:
        raise KanmixError("--folds divides a folder of images. Name one with --data.")
    return [Fold(number, total) for number in range(1, total + 1)]


def choose_nothing(cfg: Config, options: TrainOptions) -> None:
    """A fold's images give its score, so they must not shape its first weights, its training or its checkpoint."""
    if not cfg.get("val_dataloader"):
        raise KanmixError(
            "--folds scores each fold, so it needs validation: no --no-validate, and a val_dataloader."
        )
    steering = [
        part["type"] for part in nested_dicts(cfg.to_dict()) if str(part.get("type")).startswith(_STEERING)
    ]
    steering += [
        key for key, value in by_dotted_key(options.cfg_options or {}).items() if "save_best" in key and value
    ]
    if steering:
        raise KanmixError(f"{steering[0]} would choose on the images that --folds scores. Leave it out.")
    for hook in nested_dicts([cfg.get("default_hooks"), cfg.get("custom_hooks")]):
        if hook.get("save_best"):
            hook["save_best"] = None
    if start := not cfg.resume and (cfg.get("init_from") or cfg.get("load_from")):
        _check_has_not_learned(start, own_description(cfg))


def _check_has_not_learned(start: str, description: Description | None) -> None:
    checkpoint = read_checkpoint(start) if os.path.isfile(start) else {}
    record = checkpoint_meta(checkpoint).get(RECORD_KEY)
    if record and description and checkpoint_classes(checkpoint):  # a swap saw its images, but no label
        trained, part = TrainedImages.unpack(record["trained"]), description.parts["train"]
        if seen := sum(digest in trained for digest in description.tree.digests(part.files)):
            raise KanmixError(
                f"{start} was trained on {seen:,} of the images that --folds scores, so the scores would be too "
                "good. Start from other weights."
            )


def has_begun(folder: str | os.PathLike[str] | None) -> bool:
    """Whether it holds a cross-validation with a checkpoint."""
    root = Path(folder or "").expanduser()
    return bool(folder and (root / run_folder.FOLDS).is_file() and any(root.glob("fold*/*.pth")))


def choose_root(options: TrainOptions, name: str) -> Path:
    """By default the last of work_dirs/NAME, NAME-2 and so on to resume, or else the first free one."""
    if options.work_dir:
        return Path(options.work_dir).expanduser()
    last = None
    for folder in numbered_folders(name):
        if not any(folder.glob("**/*.pth")):
            break
        last = folder if has_begun(folder) else last
    return last if options.resume and last else folder


def _as_text(options: TrainOptions) -> dict[str, str]:
    """Those that were given, in a form that means the same from any folder."""
    given = {}
    for field in dataclasses.fields(options):
        value = getattr(options, field.name)
        if field.name in ("config", "data", "init") and value and Path(value).expanduser().exists():
            value = str(Path(value).expanduser().resolve())
        if field.name not in _OF_THE_PLACE and value != field.default:
            given[field.name] = repr(value)
    return given


def options_for(root: Path, options: TrainOptions) -> TrainOptions:
    """A resumed cross-validation keeps its options, so that its later folds train as its first did."""
    if not has_begun(root):
        run_folder.check_usable(root, None)
        if not (root / "fold1").is_dir():
            check_absent([root / run_folder.FOLDS], "Choose another --work-dir.")
        return options
    if not options.resume:
        raise KanmixError(
            f"{root} holds earlier folds. Choose another --work-dir, or continue them with --resume."
        )
    begun = json.loads((root / run_folder.FOLDS).read_text(encoding="utf-8"))["options"]
    given, kept = _as_text(options), {}
    for name in sorted(given.keys() | begun.keys()):
        flag = name if name == "config" else f"--{name.replace('_', '-')}"
        if name not in given:
            try:
                kept[name] = ast.literal_eval(begun[name])
            except (SyntaxError, ValueError):
                raise KanmixError(
                    f"The folds in {root} began with {flag} {begun[name]}. Give it again."
                ) from None
        elif name != "data" and given[name] != begun.get(name):  # data may move, and each run checks its own
            raise KanmixError(
                f"The folds in {root} began with {flag} {begun.get(name, 'left out')}, not {given[name]}. "
                "Leave it out, or choose another --work-dir."
            )
    return dataclasses.replace(options, **kept)


def record(root: Path, options: TrainOptions, **results: Any) -> None:
    make_output_folder(root)
    write_text(
        root / run_folder.FOLDS, json.dumps({**results, "options": _as_text(options)}, indent=1) + "\n"
    )


def report(root: Path, options: TrainOptions, score: Score, scores: Sequence[float]) -> None:
    """The scores are in per cent."""
    mean, spread = statistics.mean(scores), statistics.stdev(scores)
    record(root, options, metric=score.name, mean=mean, std=spread, scores=list(scores))
    print(f"\nCross-validation finished: {score.name} (%) on each fold's own images, after the last epoch.")
    for number, value in enumerate(scores, 1):
        print(f"  {root / f'fold{number}'}: {value:.2f}")
    print(f"  mean ± standard deviation: {mean:.2f} ± {spread:.2f}, in {root / run_folder.FOLDS}", flush=True)
