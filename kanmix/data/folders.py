"""Finding the classes, splits and images in a user's folder."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import KanmixError, listing
from .images import IMAGE_SUFFIXES
from .label_lists import read_label_list, read_lines

SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation", "test")}
SPLITS = ("train", "val", "all", "fit", "tune")
HELD_OUT_SHARE = 0.2
_JUNK = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__")

#: The image files of each class, by its name.
ImagesByClass = dict[str, list[str]]


def is_junk(name: str) -> bool:
    """Hidden files, and what operating systems and notebooks leave in folders."""
    return name.startswith(".") or name.lower() in _JUNK


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES) and not is_junk(name)


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted((entry for entry in entries if not is_junk(entry.name)), key=lambda entry: entry.name)


def _walk(folder: str | Path, ancestors: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real not in ancestors:  # a link may lead back up
        for entry in _entries(folder):
            if entry.is_dir():
                yield from _walk(entry.path, ancestors | {real})
            else:
                yield entry.path


def list_images(folder: str | Path) -> list[str]:
    """Every image file under a folder, in a fixed order, following links."""
    return [path for path in _walk(folder) if is_image_name(os.path.basename(path))]


def _child(folder: Path, names: Sequence[str]) -> Path | None:
    """The first of `names` that the folder holds, in any letter case."""
    entries = _entries(folder)
    for name in names:
        found = [entry.path for entry in entries if entry.name.lower() == name]
        if len(found) > 1:
            raise KanmixError(f"{' and '.join(found)} differ only in letter case. Keep one of them.")
        if found:
            return Path(found[0])
    return None


def _holds_classes(folder: Path) -> bool:
    """Tells a split from a class that happens to be called 'train' or 'test'."""
    return folder.is_dir() and any(entry.is_dir() for entry in _entries(folder))


@dataclass(frozen=True)
class Split:
    """The images of one split, with a line that tells the user where they come from."""

    images: ImagesByClass
    origin: str


class LabelledFolder:
    """A folder of labelled images: split folders of class folders, label lists, or class folders alone."""

    def __init__(self, root: str | Path, split_seed: int = 0) -> None:
        self.root, self.split_seed = Path(root).expanduser(), split_seed
        if not self.root.is_dir():
            raise KanmixError(f"There is no data folder {self.root}.")
        self.sources: dict[str, Path | None] = {}
        for split, names in SPLIT_NAMES.items():
            self.sources[split] = self._source(names)

    def _text_file(self, stems: Sequence[str]) -> Path | None:
        names, meta = [f"{stem}.txt" for stem in stems], _child(self.root, ["meta"])
        return _child(self.root, names) or (_child(meta, names) if meta and meta.is_dir() else None)

    def _source(self, names: Sequence[str]) -> Path | None:
        for name in names:
            folder = _child(self.root, [name])
            if folder and _holds_classes(folder):
                return folder
            if label_list := self._text_file([name]):
                return label_list
            # Passed over, it would leave the user believing that these images were used.
            if folder and name.startswith("val") and self.sources["train"]:
                raise KanmixError(f"{folder} has no class folders, and there is no label list {name}.txt.")
        return None

    def classes(self) -> list[str]:
        """The classes of the training data, in the order of their labels."""
        source = self.sources["train"]
        if source is None and self.sources["val"]:
            raise KanmixError(
                f"{self.root} has {self.sources['val'].name}, but no train folder with classes."
            )
        if source is None or source.is_dir():
            names = list(_class_folders(source or self.root))
        elif names_file := self._text_file(["classes"]):
            names = [line for _, line in read_lines(names_file)]
        else:
            names = sorted(self._read(source, None).images, key=lambda n: (len(n) if n.isdecimal() else 0, n))
        if len(set(names)) < max(2, len(names)):
            raise KanmixError(f"{source or self.root} must hold two or more distinct classes, not {names}.")
        return names

    def split(self, name: str, classes: Sequence[str]) -> Split:
        """'train' or 'val'; or 'all', which is 'val' where there are splits, and else every image.

        'fit' and 'tune' divide 'train', for choices that must not see 'val'.
        """
        if name in ("fit", "tune"):
            return self._part(self.split("train", classes), name == "tune", "tuning")
        train, val = self.sources["train"], self.sources["val"]
        if val and name != "train":
            return self._read(val, classes)
        whole = self._read(train or self.root, classes)
        if val or (name == "all" and not train):
            return whole
        return self._part(whole, name != "train", "no validation folder")

    def _part(self, whole: Split, held_out: bool, reason: str) -> Split:
        parts = {label: self._hold_out(paths)[held_out] for label, paths in whole.images.items()}
        if not any(parts.values()):
            raise KanmixError(f"No class in {self.root} has an image to spare for holding out ({reason}).")
        share = HELD_OUT_SHARE if held_out else 1 - HELD_OUT_SHARE
        how = f"{reason}, so {share:.0%} of each class, chosen with seed {self.split_seed}"
        return Split(parts, f"{whole.origin} ({how})")

    def _hold_out(self, paths: list[str]) -> tuple[list[str], list[str]]:
        # By a hash of the name, so that moving the folder or adding images barely changes the split.
        def draw(path: str) -> bytes:
            name = _normal(path.removeprefix(str(self.root)).replace(os.sep, "/"))
            return hashlib.sha256(f"{self.split_seed}{name}".encode(errors="replace")).digest()

        count = max(1, round(HELD_OUT_SHARE * len(paths))) if len(paths) > 1 else 0
        ordered = sorted(paths, key=draw)
        return sorted(ordered[count:]), sorted(ordered[:count])

    def _read(self, source: Path, classes: Sequence[str] | None) -> Split:
        if source.is_dir():
            found = _read_class_folders(source)
        else:
            folder = _child(self.root, [source.stem.lower()])
            numbered = self._text_file(["classes"]) or (self.sources["train"] or self.root).is_dir()
            images = read_label_list(source, [folder or self.root, self.root], classes if numbered else None)
            found = Split(images, str(source))
        if classes is not None and (strangers := found.images.keys() - set(classes)):
            raise KanmixError(
                f"{source} has classes that the training data lacks: {listing(strangers)}. "
                f"The known classes: {listing(classes)}."
            )
        return found


def _normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters


def _class_folders(folder: Path) -> dict[str, str]:
    entries = _entries(folder)
    if broken := [entry.path for entry in entries if entry.is_symlink() and not os.path.exists(entry)]:
        raise KanmixError(f"These links lead nowhere: {listing(broken)}.")
    subfolders = [entry for entry in entries if entry.is_dir()]
    classes = dict(sorted((_normal(entry.name), entry.path) for entry in subfolders))
    if len(classes) < len(subfolders):
        raise KanmixError(f"Two folders in {folder} have the same name, with its accents stored differently.")
    split_names = {name for names in SPLIT_NAMES.values() for name in names}
    if all(name.lower() in split_names for name in classes) and folder.name.lower() not in split_names:
        raise KanmixError(f"{folder} has no class folders. Expected train/<class>/*.jpg, or <class>/*.jpg.")
    return classes


def _read_class_folders(folder: Path) -> Split:
    images, others = {}, [entry.path for entry in _entries(folder) if not entry.is_dir()]
    classes = _class_folders(folder)
    for name, path in classes.items():
        files = list(_walk(path, frozenset([os.path.realpath(folder)])))
        images[name] = [file for file in files if is_image_name(os.path.basename(file))]
        others += [file for file in files if not is_image_name(os.path.basename(file))]
    if empty := [classes[name] for name, paths in images.items() if not paths]:
        raise KanmixError(
            f"These class folders hold no images ({', '.join(IMAGE_SUFFIXES)}): {listing(empty)}."
        )
    skipped = f", leaving out {len(others)} other files such as {others[0]}" if others else ""
    return Split(images, f"{folder}{skipped}")
