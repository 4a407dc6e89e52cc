"""The files under a user's folder."""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ..errors import KanmixError, listing
from ..files import LOCK_FILE, WORK_DIRS
from .images import IMAGE_SUFFIXES, check_image, for_each_file

#: The description of its data that a run keeps in its folder.
DESCRIPTION_FILE = "kanmix_data.json"
_JUNK = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", DESCRIPTION_FILE)
_DEFAULT_OUTPUTS = (WORK_DIRS.name, "predictions")
_CLOCK_TICK_NS = 20_000_000  # a file written twice within this may keep its time

Result = TypeVar("Result")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _is_junk(name: str) -> bool:
    """Hidden files, and what operating systems and notebooks leave in folders."""
    return name.startswith(".") or name.lower() in _JUNK


def _is_output(folder: os.DirEntry[str]) -> bool:
    """A run's folder, one of its folders of logs, or where kanmix writes by default."""
    marks = (LOCK_FILE, f"{folder.name}.log")
    return folder.name in _DEFAULT_OUTPUTS or any(os.path.exists(f"{folder.path}/{mark}") for mark in marks)


def _walk(
    folder: str | Path, start: str = "", ancestors: frozenset[str] = frozenset()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each file and folder with its path from the first folder, in a fixed order, following links."""
    real = os.path.realpath(folder)
    if real in ancestors:  # a link may lead back up
        return
    with os.scandir(folder) as listed:
        entries = sorted(
            (entry for entry in listed if not _is_junk(entry.name)), key=lambda entry: entry.name
        )
    for entry in entries:
        yield start + entry.name, entry
        if entry.is_dir() and not _is_output(entry):
            yield from _walk(entry.path, f"{start}{entry.name}/", ancestors | {real})


def list_files(folder: str | Path) -> list[str]:
    """Every file under a folder, in a fixed order, following links."""
    return [entry.path for _, entry in _walk(folder) if not entry.is_dir()]


def list_images(folder: str | Path) -> list[str]:
    return list(filter(is_image_name, list_files(folder)))


def image_files(paths: Sequence[str | os.PathLike[str]]) -> list[str]:
    """The files, with each folder replaced by the images under it."""
    files: list[str] = []
    for path in map(Path, paths):
        found = list_images(path) if path.is_dir() else [str(path)] if path.is_file() else []
        if not found:
            raise KanmixError(f"There is no image {'in' if path.is_dir() else 'file'} {path}.")
        files += (file.removeprefix(os.curdir + os.sep) for file in found)
    return files


class Tree:
    """Files by their paths from `root`. What is learned of them is kept, so that each is read once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, int] = {}  # with their sizes
        self.folders: list[str] = []
        self.outputs: list[str] = []  # the folders that kanmix wrote
        self.stamp: int | None = None  # None where a change to the files might not show in it
        self._digests: dict[str, int] = {}
        self._decoded: set[str] = set()
        self._results: dict[Hashable, Any] = {}

    @cached_property
    def images(self) -> list[str]:
        return [file for file in self.files if is_image_name(file)]

    @cached_property
    def image_folders(self) -> list[str]:
        """That of each of `images`."""
        return [sys.intern(file.rpartition("/")[0]) for file in self.images]

    @cached_property
    def _others(self) -> list[str]:
        return [file for file in self.files if not is_image_name(file)]

    def with_suffix(self, *suffixes: str) -> list[str]:
        """Among the files that are no images."""
        return [file for file in self._others if file.lower().endswith(suffixes)]

    def path(self, file: str) -> str:
        if file in self.files:  # by far the most calls, and a tenth of the time of a join
            return f"{self.root}/{file}"
        return os.path.join(self.root, file) if file else str(self.root)

    def once(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = compute()
        return self._results[key]

    def size(self, file: str) -> int:
        return self.files[file] if file in self.files else os.path.getsize(self.path(file))

    def _read(self, file: str, decode: bool = False) -> None:
        path = self.path(file)
        try:
            with open(path, "rb", buffering=0) as opened:
                content = opened.read()
        except OSError as error:
            raise KanmixError(f"Cannot read {path}: {error.strerror}") from None
        self._digests[file] = int.from_bytes(hashlib.sha256(content).digest()[:8], "big")
        if decode:
            check_image(path, content)
            self._decoded.add(file)

    def digest(self, file: str) -> int:
        """64 bits that follow from the file's content alone."""
        if file not in self._digests:
            self._read(file)
        return self._digests[file]

    def digests(self, files: Sequence[str]) -> list[int]:
        for_each_file(self._read, [file for file in files if file not in self._digests])
        return [self._digests[file] for file in files]

    def check_images(self, files: Sequence[str]) -> None:
        """Decode each, and raise an error that names those that fail."""
        for_each_file(lambda file: self._read(file, True), [f for f in files if f not in self._decoded])


class Listed(str):
    """A folder's path that brings its tree along, so that the datasets of a config need not list it again."""

    tree: Tree

    @classmethod
    def of(cls, tree: Tree) -> "Listed":
        path = cls(tree.root)
        path.tree = tree
        return path

    def __deepcopy__(self, memo: Any) -> "Listed":
        return self


_latest: Tree | None = None


def read_tree(folder: str | os.PathLike[str]) -> Tree:
    """The folder as it is now. While no file in it changes, this is the same tree, with all that it knows."""
    global _latest
    if isinstance(folder, Listed):
        return folder.tree
    tree, stamp, newest, broken = Tree(Path(folder).expanduser().resolve()), 0, 0, []
    if not tree.root.is_dir():
        raise KanmixError(f"There is no data folder {folder}. If it is elsewhere, name it with --data.")
    for name, entry in _walk(tree.root):
        if entry.is_dir():
            (tree.outputs if _is_output(entry) else tree.folders).append(name)
        elif not entry.is_file():
            if entry.is_symlink() and (is_image_name(name) or "." not in entry.name):
                broken.append(entry.path)
        else:
            status = entry.stat()
            tree.files[name], newest = status.st_size, max(newest, status.st_ctime_ns)
            stamp = hash((stamp, name, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns))
    if broken:
        raise KanmixError(f"These links lead nowhere: {listing(broken)}.")
    stamp = hash((stamp, tree.root, *tree.folders))
    if _latest is None or _latest.stamp != stamp:
        tree.stamp = stamp if abs(time.time_ns() - newest) > _CLOCK_TICK_NS else None
        _latest = tree
    _latest.outputs = tree.outputs
    return _latest
