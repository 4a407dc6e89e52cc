"""Finding the images that a list or a file of annotations names."""

import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from ..errors import KanmixError
from .description import Sample
from .folders import Tree, is_image_name
from .names import file_split, folder_of, folder_split, holds_labels, normal, shared_start, stem

_TRIED_NAMES = 200


class Finder:
    """Looks names up among `files`. A name may lack its suffix, or start in a folder of another machine."""

    def __init__(self, tree: Tree, files: Iterable[str], ids: Mapping[str, str] | None = None) -> None:
        self.tree, self.files = tree, {normal(file): file for file in files}
        for name, file in list(self.files.items()):
            if is_image_name(name):
                self.files.setdefault(name.rpartition(".")[0], file)
        self.files = {**(ids or {}), **self.files}

    @cached_property
    def _by_last_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.files:
            found.setdefault(name.rpartition("/")[2], []).append(name)
        return found

    def knows(self, name: str) -> bool:
        return name.replace("\\", "/").rpartition("/")[2] in self._by_last_name

    def find(self, names: Sequence[str], source: str) -> list[Sample | None]:
        """The image for each of the names in the file `source`."""
        names = [normal(name).replace("\\", "/") for name in names]
        own = [folder for folder in self.tree.folders if folder.lower() == stem(source).lower()]
        starts = list(dict.fromkeys([*own, folder_of(source), ""]))
        as_written = [next(filter(None, (self._at(start, name) for start in starts)), None) for name in names]
        if 2 * as_written.count(None) < len(names):
            return as_written
        moved = [Sample(file) if file else None for file in self._find_moved(names, source)]
        return min(as_written, moved, key=lambda found: found.count(None))

    def _at(self, start: str, name: str) -> Sample | None:
        written = posixpath.join(start, name).removeprefix(f"{self.tree.root}/")
        plain = posixpath.normpath(written)
        if file := self.files.get(plain):
            return Sample(file, spelling=None if plain == written else written)
        if (os.path.isabs(plain) or plain.startswith("../")) and os.path.isfile(self.tree.path(written)):
            self.tree.stamp = None  # it does not cover this file
            return Sample(written)
        return None

    def _find_moved(self, names: Sequence[str], source: str) -> list[str | None]:
        """One change of folder serves all the names: changed one by one, a missing image would find a namesake."""
        split = (file_split(source) or [None])[0]
        tried = names[:: max(1, len(names) // _TRIED_NAMES)]

        def is_foreign(folder: str, to: str | None) -> bool:
            return to is not None and (folder_split(folder) or [to])[0] != to

        def changed(name: str, change: tuple[str, str]) -> str | None:
            return self.files.get(change[1] + name[len(change[0]) :]) if name.startswith(change[0]) else None

        def merit(change: tuple[str, str]) -> tuple[int, ...]:
            hits, new = sum(changed(name, change) is not None for name in tried), change[1].rstrip("/")
            is_own = (folder_split(new) or [None])[0] == (split or "train")
            shared = len(shared_start(new.split("/"), source.split("/")))
            return not is_foreign(new, split), not holds_labels(new), hits, is_own, shared

        changes = {change for name in tried[:20] for change in self._changes(name)}
        merits = {
            c: merit(c) for c in sorted(changes) if not is_foreign(c[1], (folder_split(c[0]) or [None])[0])
        }
        if not merits:
            return [None] * len(names)
        best = max(merits, key=merits.__getitem__)
        for rival in (change for change in merits if change != best and merits[change] == merits[best]):
            if any(changed(name, best) and changed(name, rival) for name in tried):
                folders = " or in ".join(self.tree.path(change[1]) for change in (best, rival))
                raise KanmixError(
                    f"{self.tree.path(source)} may mean the images in {folders}. Give their folder."
                )

        def alone(name: str) -> str | None:
            """Bare names may be spread over many folders."""
            found = [
                each for each in self._by_last_name.get(name, ()) if not is_foreign(folder_of(each), split)
            ]
            return self.files[found[0]] if len(found) == 1 else None

        return [changed(name, best) or alone(name) for name in names]

    def _changes(self, name: str) -> list[tuple[str, str]]:
        """The start to drop and the one to put in its place, for the files whose paths end most like the name."""
        parts, found = name.split("/"), []
        for file in self._by_last_name.get(parts[-1], ()):
            others = file.split("/")
            ending = "/".join(parts[-len(shared_start(parts[::-1], others[::-1])) :])
            found.append((name.removesuffix(ending), file.removesuffix(ending)))
        shortest = min((len(old) for old, _ in found), default=0)
        return [change for change in found if len(change[0]) == shortest]


def finder(tree: Tree) -> Finder:
    return tree.once(Finder, lambda: Finder(tree, tree.files))
