"""A folder for each class: alone, inside split folders, or with split folders inside."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from ...errors import KanmixError, listing
from ..description import Description
from ..folders import Tree
from ..images import IMAGE_SUFFIXES
from ..layout import Layout
from ..names import PLAIN, by_split, folder_of, split_named, words
from ..patterns import literal
from . import patterned

_UNREAD_PICTURES = (".avif", ".dcm", ".heic", ".heif", ".jp2", ".jxl", ".svg")

#: For each folder that holds images, the names on the way to it.
Routes = list[list[str]]


def _tops(routes: Routes) -> list[str]:
    return list(dict.fromkeys(route[0] for route in routes if route))


def _seconds(routes: Routes) -> Counter[str]:
    """The names at the second level, each with the number of top folders that have it."""
    return Counter(name for _, name in {(route[0], route[1]) for route in routes if route[1:]})


def _inside(routes: Routes, tops: Iterable[str]) -> Routes:
    return [route[1:] for route in routes if route and route[0] in tops]


def _unwrapped(tree: Tree) -> tuple[str, Routes]:
    """The folders that wrap everything, as unpacking an archive leaves them, and the routes from there."""
    wrapper, routes = "", [folder.split("/") for folder in dict.fromkeys(tree.image_folders) if folder]
    while len(tops := _tops(routes)) == 1 and _seconds(routes):
        if (named := split_named(tops[0])) and named[1] <= PLAIN:
            break
        wrapper, routes = f"{wrapper}{tops[0]}/", _inside(routes, tops)
    return wrapper, routes


def _above_classes(routes: Routes, tops: list[str]) -> tuple[str, Routes]:
    """What lies between a split's folder and its classes, as in `train/train/` or `train/images/`."""
    between, inner = "", _inside(routes, tops)
    while (
        len(names := _tops(inner)) == 1
        and _seconds(inner)
        and (names == tops or words(names[0]) == ["image"])
    ):
        between, inner, tops = f"{between}{names[0]}/", _inside(inner, names), names
    return between, inner


def _split_folders(routes: Routes) -> dict[str, list[str]]:
    """Empty where the top folders are classes, which may be called 'train' or 'test' too."""
    named = {top: split_named(top) for top in _tops(routes)}
    splits = by_split(named.items())
    plain = {split[0] for split in named.values() if split and split[1] <= PLAIN}
    holds_classes = any(named[route[0]] for route in routes if route[1:])
    only_splits = all(named.values()) and (len(splits) > 1 or bool(plain))
    return splits if holds_classes or only_splits or plain >= {"train", "val"} else {}


def _check_none_is_empty(tree: Tree, parents: Iterable[str]) -> None:
    """Beside the class folders, one with nothing in it, or with only pictures that cannot be read, is a lost class."""
    routes = {*tree.image_folders, *tree.outputs}
    routes.update(folder_of(f) for f in tree.with_suffix("") if not f.lower().endswith(_UNREAD_PICTURES))
    for parent in parents:
        folders = {folder for folder in tree.folders if folder_of(folder) == parent.rstrip("/")}
        held = {parent + each[len(parent) :].partition("/")[0] for each in routes if each.startswith(parent)}
        if folders & held and (lost := folders - held):
            raise KanmixError(
                f"These class folders hold no images ({', '.join(IMAGE_SUFFIXES)}): "
                f"{listing(map(tree.path, lost))}."
            )


def _read(tree: Tree, images: object) -> Description | None:
    return patterned.read(tree, Layout({"images": images})) if tree.images else None


def _in_split_folders(tree: Tree, wrapper: str, routes: Routes, splits: dict[str, list[str]]) -> Description:
    patterns: dict[str, list[str]] = {}
    for split, tops in splits.items():
        parents = [f"{wrapper}{top}/{_above_classes(routes, tops)[0]}" for top in tops]
        if split == "train":
            _check_none_is_empty(tree, parents)
        patterns[split] = [literal(parent) + "{class}/**" for parent in parents]
        patterns[split] += [literal(wrapper + top) + "/**" for top in tops]  # images that have no class
    result = patterned.read(tree, Layout({"images": patterns}))
    others = [top for top in _tops(routes) if not split_named(top)]
    inside = [_above_classes(routes, tops)[1] for tops in splits.values()] + [_inside(routes, others)]
    counts = Counter(name for each in inside for name in _tops(each) if not split_named(name))
    if others and "val" not in splits and max(counts.values(), default=0) < 2:  # as in bus/ and train/steam/
        result.rivals = ("top-folders",)
    return result


def read(tree: Tree) -> Description | None:
    wrapper, routes = _unwrapped(tree)
    if splits := _split_folders(routes):
        return _in_split_folders(tree, wrapper, routes, splits)
    _check_none_is_empty(tree, [wrapper])
    classes, seconds = literal(wrapper) + "{class}/", _seconds(routes)
    named = {name: split_named(name) for name in sorted(seconds)}
    if len(splits := by_split(named.items())) > 1 and all(named.values()):
        return _read(
            tree, {split: [f"{classes}{literal(n)}/**" for n in names] for split, names in splits.items()}
        )
    result = _read(tree, [f"{classes}**", "**"])
    shared = [name for name, count in seconds.items() if count > 1 and not named[name]]
    if result and len(shared) >= max(
        2, len(seconds) / 2
    ):  # the top folders may be batches, or splits of any name
        result.rivals = ("subfolders",)
    return result


def read_top(tree: Tree) -> Description | None:
    result = _read(tree, {"train": [literal(_unwrapped(tree)[0]) + "{class}/**", "**"]})
    return result and replace(result, has_splits=False)


def read_second(tree: Tree) -> Description | None:
    return _read(tree, [literal(_unwrapped(tree)[0]) + "*/{class}/**", "**"])
