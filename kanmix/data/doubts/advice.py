"""What a refusal offers: a format, or a kanmix.yaml to start from. Each is tried before it is offered."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from ...errors import KanmixError, listing
from ..checks import checked, labelled
from ..description import Description
from ..folders import Tree
from ..formats import FORMATS, patterned, read_as
from ..formats.dividing import files_by_split
from ..layout import LAYOUT_FILES, Layout
from ..mask_values import ONE_CLASS, training_scheme
from ..names import folder_of, split_named, stem
from ..splits import check_can_learn, own_split
from .leftovers import unexplained
from .likely_masks import mask_layouts
from .likely_tables import Listing, listings

_BLANK = """\
images: "FOLDER/{id}.jpg"                # {split}, {class} and {group} read those from the path; * is the rest
masks: "FOLDER/{id}_SUFFIX.png"          # if there are masks; or likewise, boxes
table: FILE.csv                          # if a table holds the class, the split or the group
columns: {id: HEADING, class: HEADING}
lists: {train: FILE.txt, val: FILE.txt}  # if these name the images of each split"""


def _trains(reading: Description) -> Description:
    """Raises what `kanmix train` would."""
    if doubt := unexplained(labelled(reading), is_chosen=True):
        raise KanmixError(doubt)
    result = checked(reading)
    check_can_learn(result, own_split(result, "train", 0))
    if result.masks and not (result.masks.are_instances and reading.is_users):
        training_scheme(result, None)
    return result


def choices(tree: Tree, names: Iterable[str]) -> str:
    """A line for each of these formats that would train."""
    lines = []
    for name in names:
        with suppress(KanmixError):
            if (reading := read_as(tree, name)) and _trains(reading):
                classes = f" ({listing(reading.classes, ', ')})" if reading.classes else ""
                lines.append(f"\n  --data-format {name}: {FORMATS[name].meaning}{classes}")
    return "".join(lines)


def _table(files: object, table: Listing, roles: Mapping[str, str]) -> dict[str, object]:
    settings = {"table": files, "columns": dict(roles)}
    values = [
        value for value, _ in Counter(table.columns.get(roles.get("split", ""), ())).most_common() if value
    ]
    if not all(map(split_named, values)):  # such as True and False: the larger part is for training
        settings["splits"] = {"train": values[0], "val": values[1:]}
    return settings


def _labels(tree: Tree, reading: Description | None) -> Iterator[tuple[Layout, str]]:
    """Ways to find the labels, the likeliest first, each with a comment on what else there is."""
    layouts = mask_layouts(tree)
    for layout in layouts:
        yield (
            layout,
            "".join(f"\n# Other masks: {each.masks[0].text!r}" for each in layouts if each is not layout),
        )
    if layouts:
        return  # any other reading would take the masks for images
    tables = {each.file: each for each in listings(tree, tree.with_suffix("")) if "class" in each.roles}
    for file, table in tables.items():
        by_split = files_by_split(each for each in tables if folder_of(each) == folder_of(file))
        files = by_split if len(by_split) > 1 and "" not in by_split else file
        for images in ("**", "train*/**"):
            layout = Layout({"images": images, **_table(files, table, table.roles)})
            yield layout, f"\n# The columns: {', '.join(map(repr, table.columns))}"
    if reading and reading.layout and not tables:
        yield reading.layout, ""


def _with_splits(tree: Tree, layout: Layout) -> Iterator[Layout]:
    """The layout as it is, and then with each way in which the folder may state its splits."""
    texts = list(listings(tree, tree.with_suffix("")))
    tops = sorted({folder.partition("/")[0] for folder in tree.image_folders} - {""})
    training = [top for top in tops if (split_named(top) or ("",))[0] == "train"]
    if (
        len(training) == 1 and len(tops) == 2 and not all(map(split_named, tops))
    ):  # such as train/ and holdout/
        paths = [key for key in ("images", "masks") if key in layout.settings]
        patterns = {key: "{split}/" + getattr(layout, key)[0].text.partition("/")[2] for key in paths}
        yield layout.but(**patterns, splits={"train": training, "val": sorted({*tops} - {*training})})
    yield layout
    for table in texts:
        if "split" in table.roles and not layout.tables:
            yield layout.but(
                **_table(table.file, table, {k: v for k, v in table.roles.items() if k != "class"})
            )
    lists = files_by_split(each.file for each in texts if each.is_bare or split_named(stem(each.file)))
    if lists and len(lists.get("", ())) < 2:
        yield layout.but(lists={split or "val": files[0] for split, files in lists.items()})


def draft(tree: Tree, task: str | None, reading: Description | None = None) -> str:
    """A kanmix.yaml that trains, with the words to offer it in; or ''. `reading` is the one that is in doubt."""
    for labels, comment in _labels(tree, reading):
        for layout in _with_splits(tree, labels):
            with suppress(KanmixError):
                found = _trains(patterned.read(tree, Layout(layout.settings, LAYOUT_FILES[0])))
                if found.masks and found.masks.are_instances:
                    layout = layout.but(classes=ONE_CLASS)
                    comment += "\n# The masks number instances, which `classes` merges into one class."
                if task in (None, found.task):
                    text = textwrap.indent(f"{layout}{comment}", "    ")
                    return f"\nIf this is what you mean, save it as {tree.path(LAYOUT_FILES[0])}:\n\n{text}\n"
    return ""


def draft_or_blank(tree: Tree, task: str | None, reading: Description | None = None) -> str:
    blank = textwrap.indent(_BLANK, "    ")
    return draft(tree, task, reading) or (
        f"\nSay what is where in {tree.path(LAYOUT_FILES[0])}. Fill in the lines that apply:\n\n{blank}\n"
    )
