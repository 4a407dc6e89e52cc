"""A run's folder: what it holds, choosing one, and keeping other runs and other people's files safe."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import KanmixError
from ..files import PARTIAL_SUFFIX, WORK_DIRS, check_absent, locked, numbered_folders, write_text

CONFIG, CURVES, POINTER = "config.py", "curves.png", "last_checkpoint"
#: In the folder around the runs of a cross-validation.
FOLDS = "folds.json"
#: What timm and transformers call the weights in a model's folder.
MODEL_FILE = "model.safetensors"
STAMP = "# Written by kanmix"


def is_run(path: str | os.PathLike[str]) -> bool:
    return (Path(path).expanduser() / CONFIG).is_file()


def _last_step(files: Iterable[Path], start: str) -> Path | None:
    steps = {file: re.fullmatch(start + r"(?:epoch|iter)_(\d+)", file.stem) for file in files}
    return max(((int(step[1]), file) for file, step in steps.items() if step), default=(0, None))[1]


def latest_checkpoint(folder: Path) -> Path | None:
    """The checkpoint to resume from, also in a folder that was moved or copied."""
    if (folder / POINTER).is_file():
        named = Path((folder / POINTER).read_text(encoding="utf-8").strip())
        for candidate in (folder / named.name, named):
            if candidate.is_file():
                return candidate
    return _last_step(folder.glob("*.pth"), "")  # a run may be killed before it writes its first pointer


def best_checkpoint(folder: Path) -> Path | None:
    """The one that validated best, or in a run that kept none such, the latest."""
    return _last_step(folder.glob("best_*.pth"), "best_.*_") or latest_checkpoint(folder)


def check_is_no_cross_validation(path: Path) -> None:
    if (path / FOLDS).is_file():
        raise KanmixError(f"{path} holds a run for each fold. Name one, such as {path / 'fold1'}.")


def checkpoint_file(source: str | os.PathLike[str]) -> str:
    """The absolute path of a file, or of a folder's best checkpoint. Anything else, such as a URL, stays as it is."""
    path = Path(source).expanduser()
    check_is_no_cross_validation(path)
    if path.is_dir():
        folder, path = path, best_checkpoint(path) or path / MODEL_FILE
        if not path.is_file():
            raise KanmixError(
                f"{folder} holds no checkpoint. Name the folder of a run, such as work_dirs/NAME."
            )
    return os.path.abspath(path) if path.exists() else str(source)


def _stamp(text: str) -> str:
    return f"{STAMP} ({hashlib.sha256(text.encode()).hexdigest()[:12]}). Once edited, it is never replaced."


def _config_is_ours(folder: Path) -> bool:
    if not (folder / CONFIG).is_file():
        return False
    stamp, _, text = (folder / CONFIG).read_text(encoding="utf-8", errors="replace").partition("\n")
    return stamp == _stamp(text)


def write_config(folder: Path, text: str) -> None:
    """Record the run's config, unless the file there is one that someone has edited."""
    if _config_is_ours(folder) or not (folder / CONFIG).exists():
        write_text(folder / CONFIG, f"{_stamp(text)}\n{text}")


def check_usable(folder: Path, resume_from: Path | None) -> None:
    """Refuse a folder in which a run would replace files, unless it continues from the latest checkpoint there."""
    latest = latest_checkpoint(folder)
    if resume_from and latest and resume_from.resolve() == latest.resolve():
        return
    if latest or any(folder.glob("*.pth")):
        raise KanmixError(
            f"{folder} holds an earlier run's checkpoints, which this one would replace. "
            "Choose another --work-dir, or continue that run with a bare --resume."
        )
    # A config of ours is left from a run that stopped before its first checkpoint.
    if not _config_is_ours(folder):
        advice = "A run writes its own there, so choose another --work-dir."
        check_absent((folder / name for name in (CONFIG, CURVES, POINTER)), advice)


def _is_usable(folder: Path) -> bool:
    try:
        check_usable(folder, None)
    except KanmixError:
        return False
    return True


def default_folder(name: str, resume: bool) -> Path:
    """Of work_dirs/NAME, NAME-2 and so on: the last with a checkpoint to `resume`, or else the first free one."""
    siblings = (folder for folder in WORK_DIRS.glob("*") if resume and latest_checkpoint(folder))
    runs = {folder: re.fullmatch(re.escape(name) + r"(?:-(\d+))?", folder.name) for folder in siblings}
    last = max(((int(run[1] or 1), folder) for folder, run in runs.items() if run), default=(0, None))[1]
    return last or next(filter(_is_usable, numbered_folders(name)))


@contextmanager
def claim(folder: Path, resume_from: Path | None) -> Iterator[None]:
    """Hold the folder for one run."""
    with locked(folder):
        check_usable(folder, resume_from)
        for leftover in folder.glob(f"*.pth{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield
