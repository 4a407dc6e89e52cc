"""Reading a folder by a `Layout`."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...errors import KanmixError, listing
from ..description import Description, Sample, in_short
from ..folders import Tree
from ..layout import REST, Layout
from ..names import folder_of, normal, only_label, pair, place_of, split_named, stem
from ..patterns import Fields, Pattern, matching
from ..text import class_names, in_number_order
from . import coco, voc, yolo
from .dividing import by_lists, divided, part_of, training_labels
from .tables import read_columns

Found = dict[str, Fields]


def _find(tree: Tree, layout: Layout, patterns: Sequence[Pattern], are_images: bool = True) -> Found:
    """In a user's file, a pattern that matches nothing is a mistake."""
    for pattern in patterns if layout.file else ():
        if not matching(tree, [pattern], are_images):
            kind = "image" if are_images else "file"
            raise KanmixError(
                f"No {kind} matches {pattern.text!r}. {tree.root} holds: {in_short(tree.files)}."
            )
    return matching(tree, patterns, are_images)


def _id(file: str, fields: Fields) -> str:
    return fields.get("id") or normal(stem(file))


def _split(layout: Layout, value: str) -> str:
    """'train', 'val' or 'test'; or '' for another value, where the layout's `splits` names those that count."""
    if split := layout.splits.get(value.casefold()) or (split_named(value) or ("",))[0]:
        return split
    if layout.splits:
        return ""
    raise KanmixError(
        f"{value!r} is no known name of a split. Say what each is, as in splits: {{train: A, val: [B, C]}}."
    )


def _add(layout: Layout, fields: Fields, more: Fields, image: str, where: str) -> None:
    """What a table or a label's path says of an image must agree with what is known."""
    for key in more.keys() & {"class", "split", "group"}:
        old, new = fields.setdefault(key, more[key]), more[key]
        if old != new and (key != "split" or _split(layout, old) != _split(layout, new)):
            raise KanmixError(f"{where} gives {image} the {key} {new!r}, and it has {old!r} too.")


def _by_name(images: Found) -> dict[str, list[str]]:
    """The images that a table's cell may mean. Spreadsheets drop the zeros that a number starts with."""
    index: dict[str, list[str]] = {}
    for file, fields in images.items():
        own, path = _id(file, fields), normal(file)
        for name in {own, path, path.rpartition("/")[2], stem(path), f"number {own.lstrip('0')}"}:
            index.setdefault(name, []).append(file)
    return index


def _named_by(index: Mapping[str, list[str]], name: str) -> list[str]:
    """By the longest end of the path that is known, as it may start in a folder of another machine."""
    pieces = name.replace("\\", "/").split("/")
    names = ["/".join(pieces[start:]) for start in range(len(pieces))] + [f"number {name.lstrip('0')}"]
    return next((index[each] for each in names if each in index), [])


def _add_table(tree: Tree, layout: Layout, images: Found, file: str, own: Fields, columns: Mapping) -> None:
    key, index = "file" if "file" in columns else "id", _by_name(images)
    for line, cells in read_columns(tree, file, columns, lambda name: bool(_named_by(index, name))):
        row, where = {**own, **cells}, f"{tree.path(file)}, line {line}"
        named = _named_by(index, row[key])
        if named[1:] and "split" in row:
            split = _split(layout, row["split"])
            named = [each for each in named if _split(layout, images[each].get("split", split)) == split]
        if not named and not layout.skips_unpaired:
            raise KanmixError(
                f"{where}: no image has the {key} {row[key]!r}. To leave such lines out, add unpaired: skip."
            )
        if len(set(map(folder_of, named))) > 1:
            raise KanmixError(f"{where} could mean any of {listing(named)}.")
        for image in named:
            _add(layout, images[image], row, image, where)
            if key == "file" and "id" in row:  # by which the next tables know it
                images[image]["id"] = row["id"]


def _partners(tree: Tree, layout: Layout, images: Found, labels: Found) -> dict[str, list[str]]:
    """The masks or files of boxes of each image: those with its id, and alike in every field that both have."""
    patterns = [*layout.images, *layout.masks, *layout.boxes]
    shared = sorted(set.intersection(*(pattern.fields for pattern in patterns)) - {"id"})

    def key(file: str, fields: Fields) -> tuple[str, ...]:
        return _id(file, fields), *(_split(layout, fields[k]) if k == "split" else fields[k] for k in shared)

    # Where ids repeat, as in day/1.png and night/1.png, the folders must be twins too.
    by_folder = not layout.file or len({key(*each) for each in images.items()}) < len(images)
    image_keys, label_keys = (
        {file: (key(file, own), by_folder and place_of(folder_of(file))) for file, own in files.items()}
        for files in (images, labels)
    )
    return pair(tree, image_keys, label_keys)


def check_partners(
    tree: Tree,
    pairs: Mapping[str, list[str]],
    images: Iterable[str],
    labels: Iterable[str],
    kind: str,
    whole_folders: bool = False,
) -> None:
    """A whole folder may lack labels, as test images do. But if labels are left too, their names are amiss."""
    used = {file for image, files in pairs.items() for file in (image, *files)}
    folders = set(map(folder_of, used))
    lonely_images, lonely_labels = (
        [file for file in files if file not in used] for files in (images, labels)
    )
    whole_folders |= bool(lonely_images and lonely_labels)
    for lonely, message in (
        (lonely_images, f"These images have no {kind} of the same name"),
        (lonely_labels, f"These {kind}s have no image of the same name"),
    ):
        if named := [f for f in lonely if whole_folders or folder_of(f) in folders]:
            raise KanmixError(
                f"{message}: {listing(map(tree.path, named))}. To leave them out, say unpaired: skip in a kanmix.yaml."
            )


def _with_masks(tree: Tree, layout: Layout, images: Found, masks: Found) -> dict[str, Sample]:
    pairs = _partners(tree, layout, images, masks)
    if not layout.skips_unpaired:
        check_partners(tree, pairs, images, masks, "mask")
    for image, files in pairs.items():
        for file in files:
            _add(layout, images[image], {k: v for k, v in masks[file].items() if k != "class"}, image, file)
    return {image: Sample(image, masks=tuple(files)) for image, files in pairs.items()}


def _with_boxes(tree: Tree, layout: Layout, images: Found, files: Found) -> dict[str, Sample]:
    suffixes = {file.rpartition(".")[2].lower() for file in files}
    samples: dict[str, Sample] = {}
    if suffixes == {"json"}:
        for file, fields in files.items():
            for sample in coco.samples_in(tree, file, coco.load(tree.path(file)), images)[0]:
                _add(layout, images[sample.file], fields, sample.file, file)
                if samples.setdefault(sample.file, sample) is not sample:
                    raise KanmixError(f"{tree.path(file)} lists {sample.file}, which has its boxes already.")
        return samples
    if suffixes not in ({"xml"}, {"txt"}):
        raise KanmixError(
            "boxes must match files of one kind: COCO's .json, Pascal VOC's .xml or YOLO's .txt."
        )
    pairs = _partners(tree, layout, images, files)
    if not layout.skips_unpaired:  # in YOLO, an image with no text file shows no object
        check_partners(tree, pairs, images if suffixes == {"xml"} else {}, files, "annotation")
    labels = only_label(tree, pairs)
    for image, file in labels.items():
        _add(layout, images[image], files[file], image, file)
    if suffixes == {"xml"}:
        return {sample.file: sample for sample in voc.samples_of(tree, labels)}
    folders = set(map(folder_of, labels))
    labelled = [i for i in images if i in labels or (folder_of(i) in folders and not layout.skips_unpaired)]
    return yolo.without_repeats(yolo.samples_of(tree, labelled, labels))


def _renamed(samples: list[Sample], names: Mapping[str, str]) -> list[Sample]:
    """A label that is not renamed must be a class already. What is called 'void' is left out."""
    classes = set(names.values())

    def name(label: str) -> str:
        if label not in names and label not in classes and REST not in names:
            raise KanmixError(f"The label {label!r} is none of the classes: {listing(classes)}.")
        return names.get(label, label if label in classes else names.get(REST, ""))

    renamed = []
    for sample in samples:
        if sample.objects is not None:
            objects = [{**each, "name": name(each["name"])} for each in sample.objects]
            sample = sample._replace(objects=[each for each in objects if each["name"] != "void"])
        elif sample.label:
            sample = sample._replace(label=None if name(sample.label) == "void" else name(sample.label))
        renamed.append(sample)
    return renamed


def _class_names(tree: Tree, layout: Layout, samples: Sequence[Sample]) -> tuple[dict[str, str], list[str]]:
    """The class of each label, from the layout or, for numbers in files, from a classes.txt; and what was read."""
    if layout.renames:
        return layout.renames, []
    if not (layout.classes or layout.tables or layout.boxes):
        return {}, []
    labels = {label for sample in samples for label in sample.labels}
    names, sources = dict(enumerate(layout.classes)), []
    if not names and all(label.isdecimal() for label in labels):
        names, sources = class_names(tree).by_number, class_names(tree).files
    are_names = labels <= set(names.values())
    return {name if are_names else str(number): name for number, name in names.items()}, sources


def _in_splits(tree: Tree, layout: Layout, images: Found, samples: list[Sample]) -> Description:
    if layout.lists:
        labelled = [sample for sample in samples if sample.is_labelled]
        lists: dict[str, list[str]] = {}
        for file, fields in _find(tree, layout, layout.lists, are_images=False).items():
            lists.setdefault(_split(layout, fields["split"]), []).append(file)
        lists.pop("", None)
        parts, sources = by_lists(tree, labelled, lists, {_id(*each): each[0] for each in images.items()})
        if unread := [file for files in lists.values() for file in files if file not in sources]:
            raise KanmixError(f"{tree.path(unread[0])} names none of the labelled images.")
        return Description(tree, parts, [], has_splits=True, sources=sources)
    values = {fields.get("split") for fields in images.values()}
    if values <= {None}:
        if any("class" in pattern.fields for pattern in layout.images) and not layout.masks + layout.boxes:
            return divided(tree, samples, by_folders=False)  # a class may be called 'train'
        labelled = [sample for sample in samples if sample.is_labelled]
        return divided(
            tree, labelled or samples, "imagesets/segmentation" if layout.masks else "imagesets/main"
        )
    splits = {value: _split(layout, value) for value in values if value}
    if absent := layout.splits.keys() - {value.casefold() for value in splits}:
        raise KanmixError(f"No image has the split {min(absent)!r}. They have: {listing(splits)}.")
    grouped: dict[str, list[Sample]] = {}
    for sample in samples:
        if split := splits.get(images[sample.file].get("split", "")):
            grouped.setdefault(split, []).append(sample)
    return Description(
        tree, {split: part_of(tree, each) for split, each in grouped.items()}, [], has_splits=True
    )


def _of_masks(tree: Tree, layout: Layout, images: Found, masks: Found) -> Description:
    """Their values are named later, as they are read."""
    result = _in_splits(tree, layout, images, _each_image(images, _with_masks(tree, layout, images, masks)))
    if not any("class" in pattern.fields for pattern in layout.images):
        result.painted = {file: fields["class"] for file, fields in masks.items() if "class" in fields}
    return result


def _of_classes(
    tree: Tree, layout: Layout, images: Found, samples: list[Sample], is_named: bool
) -> Description:
    """Those of images or of objects. `is_named` is whether the layout's `classes` are about these."""
    names, sources = _class_names(tree, layout, samples) if is_named else ({}, [])
    result = _in_splits(tree, layout, images, _renamed(samples, names) if names else samples)
    in_order = in_number_order if layout.tables or layout.boxes else sorted
    named = [name for name in dict.fromkeys(names.values()) if name != "void"]
    result.classes = named or in_order(training_labels(result))
    result.legend = {label: name for label, name in names.items() if label != name}
    result.sources += sources
    return result


def _each_image(images: Found, labelled: Mapping[str, Sample]) -> list[Sample]:
    return [labelled.get(file, Sample(file))._replace(group=own.get("group")) for file, own in images.items()]


def read(tree: Tree, layout: Layout, wants_classes: bool = False) -> Description:
    """With `wants_classes`, masks and boxes are passed over, and the images' classes are the labels."""
    images, masks = _find(tree, layout, layout.images), _find(tree, layout, layout.masks)
    for file in masks:
        images.pop(file, None)
    if not images:
        raise KanmixError("Every image matches the pattern of the masks too.")
    sources = [layout.file] if layout.file else []
    for number, pattern in enumerate(layout.tables):
        columns = layout.columns[number % len(layout.columns)] if layout.columns else {}
        for file, fields in _find(tree, layout, [pattern], are_images=False).items():
            _add_table(tree, layout, images, file, fields, columns)
            sources.append(file)
    if masks and not wants_classes:
        task, result = "masks", _of_masks(tree, layout, images, masks)
    elif layout.boxes and not wants_classes:
        boxes = _find(tree, layout, layout.boxes, are_images=False)
        samples = _each_image(images, _with_boxes(tree, layout, images, boxes))
        task, result = "boxes", _of_classes(tree, layout, images, samples, is_named=True)
        sources += boxes
    else:
        samples = [  # one string for each class, and not for each image
            Sample(file, sys.intern(own["class"]) if "class" in own else None, group=own.get("group"))
            for file, own in images.items()
        ]
        task, result = "classes", _of_classes(tree, layout, images, samples, is_named=not wants_classes)
    return replace(result, task=task, format=layout.file, layout=layout, sources=[*result.sources, *sources])
