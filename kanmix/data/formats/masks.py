"""A mask for each image: in a twin of the images' folder, or beside the image as NAME_mask.png."""

import os
import re
from pathlib import Path

from ...errors import KanmixError
from ..description import Description, Part, Sample
from ..folders import Tree, list_images
from ..layout import Layout
from ..names import folder_of, holds_labels, name_key, normal, only_label, pair, place_of, stem
from ..patterns import literal
from . import patterned

_ENDING = re.compile(r"_mask(_\d+)?$")


def twin_patterns(image_folder: str, mask_folder: str, kept: str = "") -> tuple[str, str]:
    """The starts of their patterns. A name that both paths have, such as a split's or a patient's, may be any.

    That is, unless it has one of the characters `kept`.
    """
    routes = [literal(folder).split("/") if folder else [] for folder in (image_folder, mask_folder)]
    shared = {name for name in routes[0] if name in routes[1] and set(kept).isdisjoint(name)}
    images, masks = ("".join("*/" if name in shared else f"{name}/" for name in route) for route in routes)
    return images, masks


def layout_of(tree: Tree) -> Layout | None:
    """The patterns of all the pairs in the folder."""
    masks = {
        file: (_ENDING.sub("", normal(stem(file))), *place_of(folder))
        for file, folder in zip(tree.images, tree.image_folders, strict=True)
        if holds_labels(folder) or ("_mask" in file and _ENDING.search(stem(file)))
    }
    folders = {name_key(file): folder_of(file) for file in tree.images if file not in masks} if masks else {}
    image_patterns, mask_patterns = set(), set()
    for mask, key in masks.items():
        if key in folders:
            # Numbered folders share one pattern, or a folder for each case would take quadratic time.
            starts = twin_patterns(folders[key], folder_of(mask))
            image_start, mask_start = (re.sub(r"\d+", "*", start).replace("**", "*") for start in starts)
            ending = re.sub(r"\d+", "*", normal(stem(mask)).removeprefix(key[0]))
            image_patterns.add(image_start + "{id}.*")
            mask_patterns.add(mask_start + "{id}" + ending + ".*")
    if not mask_patterns:
        return None
    longest_first = sorted(
        mask_patterns, key=lambda text: (-len(text), text)
    )  # or an ending would be part of the id
    layout = Layout({"images": sorted(image_patterns), "masks": longest_first})
    # Pascal VOC keeps the images of all its tasks in one folder.
    return layout.but(unpaired="skip") if any("JPEGImages/" in text for text in image_patterns) else layout


def read(tree: Tree) -> Description | None:
    if not (layout := layout_of(tree)):
        return None
    result = patterned.read(tree, layout)
    for (
        sample
    ) in result.samples:  # only NAME_mask and NAME_mask_1, side by side, are surely parts of one truth
        if len(set(map(folder_of, sample.masks))) > 1 or len(set(map(stem, sample.masks))) < len(
            sample.masks
        ):
            only_label(tree, {sample.file: list(sample.masks)})
    return result


def in_two_folders(image_dir: Path, mask_dir: Path) -> Description:
    """For a config that names the two folders, whatever they are called."""
    for folder in (image_dir, mask_dir):
        if not (folder.is_dir() and list_images(folder)):
            raise KanmixError(f"There are no images in {folder}. Name your data with --data.")
    tree, mask_dir = Tree(image_dir.absolute()), mask_dir.absolute()
    images = [os.path.relpath(path, tree.root) for path in list_images(tree.root)]
    masks = {path: name_key(os.path.relpath(path, mask_dir)) for path in list_images(mask_dir)}
    pairs = pair(tree, {image: name_key(image) for image in images}, masks)
    patterned.check_partners(tree, pairs, images, masks, "mask", whole_folders=True)
    samples = [Sample(image, masks=(mask,)) for image, mask in only_label(tree, pairs).items()]
    parts = {"train": Part(samples, str(tree.root), "train")}
    return Description(tree, parts, [], has_splits=False, format="masks", task="masks", holds_out=False)
