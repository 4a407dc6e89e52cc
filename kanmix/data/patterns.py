"""Paths with named fields, such as `{split}/images/{id}_*.tif`."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from .folders import Tree, is_image_name, list_files
from .names import normal

#: What a file's path says, such as {"split": "test", "id": "01"}.
Fields = dict[str, str]

_OPEN_PIECE = re.compile(r"(\*\*/?|\*|\{[A-Za-z_]\w*\})", re.ASCII)
_WILDCARDS = {"**/": "(?:.*?/)??", "**": ".*?", "*": "[^/]*?"}


@dataclass(frozen=True)
class Pattern:
    """A field takes as much of one name as it can, `*` the rest of it, and `**` any folders.

    Examples:
        >>> Pattern("{split}/images/{id}_*.tif").match("test/images/eye_01_left.tif")
        {'split': 'test', 'id': 'eye_01'}
    """

    text: str
    split: str = ""  # that of every file that it matches

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        pieces, seen = [], set()
        start = re.sub(r"\.[A-Za-z0-9]+$", "", self.text)
        for piece in _OPEN_PIECE.split(normal(start)):
            if piece in _WILDCARDS:
                pieces.append(_WILDCARDS[piece])
            elif _OPEN_PIECE.fullmatch(piece):
                pieces.append(f"(?P={piece[1:-1]})" if piece in seen else f"(?P<{piece[1:-1]}>[^/]+)")
                seen.add(piece)
            else:
                pieces.append(re.escape(piece))
        pieces.append(f"(?i:{re.escape(self.text[len(start) :])})")  # cameras write .JPG
        return re.compile("".join(pieces), re.DOTALL)

    @property
    def fields(self) -> set[str]:
        return {*self._regex.groupindex, "split"} if self.split else set(self._regex.groupindex)

    @property
    def folder(self) -> str:
        """The deepest one that holds every match."""
        return _OPEN_PIECE.split(self.text)[0].rpartition("/")[0]

    def match(self, file: str) -> Fields | None:
        if not (found := self._regex.fullmatch(file if file.isascii() else normal(file))):
            return None
        fields = found.groupdict()
        if self.split:
            fields["split"] = self.split
        return fields

    def files_near(self) -> list[str]:
        """For an absolute pattern, the files among which its matches are."""
        if os.path.isfile(self.text):
            return [self.text]
        return list_files(self.folder) if _OPEN_PIECE.search(self.text) and os.path.isdir(self.folder) else []


def literal(path: str) -> str:
    """For a pattern that starts with this path, even if it has braces."""
    return re.sub(r"[{}]", "*", path)


def matching(tree: Tree, patterns: Sequence[Pattern], are_images: bool = True) -> dict[str, Fields]:
    """The files that match, each by the first pattern that does. An absolute pattern means files outside the tree."""
    inside = [pattern for pattern in patterns if not os.path.isabs(pattern.text)]
    searches = [(tree.images if are_images else tree.with_suffix(""), inside)] if inside else []
    for pattern in patterns:
        if os.path.isabs(pattern.text):
            tree.stamp = None  # it does not cover these
            searches.append(([f for f in pattern.files_near() if is_image_name(f) == are_images], [pattern]))
    found: dict[str, Fields] = {}
    for files, own in searches:
        for file in files:
            for pattern in own:
                if (fields := pattern.match(file)) is not None:
                    found.setdefault(file, fields)
                    break
    return found
