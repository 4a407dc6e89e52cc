"""What the names of files and folders tell: the split, and which image a label file or a mask belongs to."""

import posixpath
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile

from ..errors import KanmixError
from .folders import Tree

_SPLIT_WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}
_SPLIT_OF = {word: (split, rank) for split, words in _SPLIT_WORDS.items() for rank, word in enumerate(words)}
_IMAGE_WORDS = {"image", "img", "jpeg", "rgb", "photo", "picture", "original", "input"}
_LABEL_WORDS = {"mask", "ann", "annotation", "label", "gt", "truth", "segmentation", "trimap"}
_FILLERS = {"dir", "set", "data", "instance", "class", "png", "ground", "xml", "txt"}
#: The rank of `train_set` or `val2017`. `train` alone ranks before it, and `seg_train` after.
PLAIN = 10


def normal(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores accents apart from their letters


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def stem(file: str) -> str:
    return posixpath.splitext(file.rpartition("/")[2])[0]


def shared_start(*routes: Sequence[str]) -> list[str]:
    """The names that all these paths, each a list of names, start with."""
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*routes, strict=False))]


def words(name: str) -> list[str]:
    """'JPEGImages_2' has the words jpeg, image and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]|(?:set|data)\b)|(?<=[A-Z])(?=[A-Z][a-z])", " ", normal(name))
    return [re.sub(r"(?<=[^s])(?<!sse)s$", "", word) for word in re.findall(r"[^\W\d_]+|\d+", spaced.lower())]


def _own_words(name: str) -> list[str]:
    """Those that do not just say what kind of file a folder holds."""
    return [word for word in words(name) if word not in _IMAGE_WORDS | _LABEL_WORDS | _FILLERS]


def split_named(name: str) -> tuple[str, int] | None:
    """The split that a name speaks of, with a rank that is lower the more plainly it does."""
    if name.lower() in _SPLIT_OF:
        return _SPLIT_OF[name.lower()]
    own = [word for word in _own_words(name) if not word.isdecimal()]
    splits = [_SPLIT_OF[word][0] for word in own if word in _SPLIT_OF]
    return (splits[0], PLAIN + len(own) - 1) if splits in (splits[:1], ["train", "val"]) and splits else None


@lru_cache(maxsize=4096)
def folder_split(folder: str) -> tuple[str, int] | None:
    """That of the outermost folder in a path that is named for a split, with plain names first."""
    named = filter(None, map(split_named, folder.split("/")))
    return min(named, key=lambda found: found[1] > PLAIN, default=None)


def file_split(file: str) -> tuple[str, int] | None:
    """That of a file of annotations: by its own name, or else by its folder."""
    return split_named(stem(file)) or folder_split(folder_of(file))


def by_split(named: Iterable[tuple[str, tuple[str, int] | None]]) -> dict[str, list[str]]:
    """For each split, the files or folders that are named for it most plainly."""
    groups: dict[tuple[str, int], list[str]] = {}
    for item, found in named:
        if found:
            groups.setdefault(found, []).append(item)
    return {split: groups[split, rank] for split, rank in sorted(groups, reverse=True)}


@lru_cache(maxsize=4096)
def holds_labels(folder: str) -> bool:
    """Whether the innermost folder that says what it holds, such as `images` or `ann_dir`, holds labels."""
    for name in reversed(folder.split("/")):
        is_plain = all(word in _SPLIT_OF or word.isdecimal() for word in _own_words(name))
        if is_plain and (kinds := set(words(name)) & (_IMAGE_WORDS | _LABEL_WORDS)):
            return bool(kinds & _LABEL_WORDS)
    return False


@lru_cache(maxsize=4096)
def place_of(folder: str) -> tuple[str, ...]:
    """What twin folders share: `images/train` goes with `labels/train`, and `JPEGImages` with `Annotations`."""
    return tuple(_own_words(folder))


def name_key(file: str) -> tuple[str, ...]:
    return normal(stem(file)), *place_of(folder_of(file))


def _same_name(tree: Tree, files: Iterable[str]) -> KanmixError:
    named = " and ".join(sorted(map(tree.path, files)))
    return KanmixError(f"{named} have the same name, so they cannot be paired.")


def pair(tree: Tree, images: Mapping[str, Hashable], labels: Mapping[str, Hashable]) -> dict[str, list[str]]:
    """For each image, the files of labels that have its key, if any do."""
    by_key: dict[Hashable, list[str]] = {}
    for file, key in labels.items():
        by_key.setdefault(key, []).append(file)
    owners: dict[Hashable, str] = {}
    for image, key in images.items():
        if key in by_key and owners.setdefault(key, image) != image:
            raise _same_name(tree, [owners[key], image])
    return {image: by_key[key] for key, image in owners.items()}


def only_label(tree: Tree, pairs: Mapping[str, Sequence[str]]) -> dict[str, str]:
    for files in pairs.values():
        if len(files) > 1:
            raise _same_name(tree, files)
    return {image: files[0] for image, files in pairs.items()}


def pair_by_name(tree: Tree, images: Sequence[str], labels: Sequence[str]) -> dict[str, str]:
    """The file of labels of each image that has one: of the same name, in its folder or in a twin of it."""
    if not labels:
        return {}
    photos = [image for image in images if not holds_labels(folder_of(image))] or images  # not their masks
    keys = ({file: name_key(file) for file in files} for files in (photos, labels))
    return only_label(tree, pair(tree, *keys))
