"""Paths with named fields, such as `{split}/images/{id}_*.tif`."""

import os
import re
from collections.abc import Iterable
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
    """A field takes as much of one name as it can, `*` the rest of it, and `**` any folders. Case is ignored.

    Examples:
        >>> Pattern("{split}/images/{id}_*.tif").match("test/images/eye_01_left.tif")
        {'split': 'test', 'id': 'eye_01'}
    """

    text: str
    split: str = ""  # that of every file that it matches

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        pieces, seen = [], set()
        for piece in _OPEN_PIECE.split(normal(self.text)):
            if piece in _WILDCARDS:
                pieces.append(_WILDCARDS[piece])
            elif _OPEN_PIECE.fullmatch(piece):
                pieces.append(f"(?P={piece[1:-1]})" if piece in seen else f"(?P<{piece[1:-1]}>[^/]+)")
                seen.add(piece)
            else:
                pieces.append(re.escape(piece))
        return re.compile("".join(pieces), re.IGNORECASE | re.DOTALL)

    @property
    def fields(self) -> set[str]:
        return {*self._regex.groupindex, "split"} if self.split else set(self._regex.groupindex)

    @property
    def folder(self) -> str:
        """The deepest one that holds every match."""
        return _OPEN_PIECE.split(self.text)[0].rpartition("/")[0]

    def match(self, file: str) -> Fields | None:
        if not (found := self._regex.fullmatch(normal(file))):
            return None
        return {**found.groupdict(), "split": self.split} if self.split else found.groupdict()

    def candidates(self, tree: Tree) -> Iterable[str]:
        """The tree's files; or for an absolute pattern, files outside it."""
        if not os.path.isabs(self.text):
            return tree.files
        tree.stamp = None  # it does not cover these
        if os.path.isfile(self.text):
            return [self.text]
        return list_files(self.folder) if _OPEN_PIECE.search(self.text) and os.path.isdir(self.folder) else []


def literal(path: str) -> str:
    """For a pattern that starts with this path, even if it has braces."""
    return re.sub(r"[{}]", "*", path)


def matching(tree: Tree, patterns: Iterable[Pattern], are_images: bool = True) -> dict[str, Fields]:
    """The files that match, each by the first pattern that does, in the order of their paths."""
    found: dict[str, Fields] = {}
    for pattern in patterns:
        for file in pattern.candidates(tree):
            is_wanted = file not in found and is_image_name(file) == are_images
            if is_wanted and (fields := pattern.match(file)) is not None:
                found[file] = fields
    return {file: found.pop(file) for file in tree.files if file in found} | found
