"""The source of a job's plug-ins. It is read once, so the code that runs is the code that the run keeps."""

import ast
import functools
import hashlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import KanmixError, listing
from ..files import replacing

#: In a run's folder: its copies of the code that is not installed.
SNAPSHOT = "kanmix_plugins"
#: People work inside checkouts of these, which are libraries all the same.
_LIBRARIES = {"kanmix", "timm", "mmcv", "mmengine", "mmpretrain", "mmdet", "mmseg"}


class Source(NamedTuple):
    """A module's file, which lies at `relative` under `folder`."""

    folder: Path
    relative: str
    content: bytes


@dataclass(frozen=True, repr=False)
class Plugins:
    """The modules that a job imports. Each has its own source and its helpers', or none if it is installed."""

    modules: Mapping[str, Mapping[str, Source]] = field(default_factory=dict)

    @classmethod
    def find(cls, names: Iterable[str], folders: Sequence[Path]) -> "Plugins":
        """Each module from the first of the folders that holds it."""
        modules = {}
        for name in names:
            holders = [folder for folder in folders if _file_of(name, folder)]
            modules[name] = _with_helpers(name, holders[0]) if holders else {}
        return cls(modules)

    @classmethod
    def named(cls, given: Iterable[str]) -> "Plugins":
        """From Python files, or from the names of modules, which may lie in the current folder."""
        modules: dict[str, Mapping[str, Source]] = {}
        for plugin in map(str, given):
            path = Path(plugin).expanduser().resolve()
            if path.suffix != ".py" and len(Path(plugin).parts) == 1:
                found = cls.find([plugin], [Path.cwd().resolve()])
            elif not path.exists():
                raise KanmixError(f"There is no plug-in {plugin}.")
            elif _is_installed(path.stem):
                raise KanmixError(f"Python already has another module called {path.stem!r}. Rename {plugin}.")
            else:
                found = cls.find([path.stem], [path.parent])
            for name, sources in found.modules.items():
                if modules.setdefault(name, sources) != sources:
                    raise KanmixError(f"Two plug-ins are called {name!r}. Rename {plugin}.")
        return cls(modules)

    @classmethod
    def imported(cls, names: Iterable[str]) -> "Plugins":
        """Modules that the calling program has imported itself, from wherever it found them."""
        folders = []
        for name in (names := list(names)):
            if file := getattr(sys.modules.get(name), "__file__", None):
                depth = name.count(".") + (1 if Path(file).stem == "__init__" else 0)
                folders.append(Path(file).resolve().parents[depth])
        return cls.find(names, folders)

    def over(self, others: "Plugins") -> "Plugins":
        """Both sets. Where they have a module of one name, this set's counts."""
        return Plugins({**others.modules, **self.modules})

    @functools.cached_property
    def sources(self) -> dict[str, Source]:
        """Of all the modules and their helpers, by name."""
        merged: dict[str, Source] = {}
        for sources in self.modules.values():
            for name, source in sources.items():
                first = merged.setdefault(name, source)
                if first.content != source.content:
                    raise KanmixError(
                        f"The plug-ins import two different files called {source.relative}, from {first.folder} "
                        f"and from {source.folder}. Rename one."
                    )
        return dict(sorted(merged.items()))

    @functools.cached_property
    def digest(self) -> str:
        contents = [(source.relative, source.content) for source in self.sources.values()]
        return hashlib.sha256(repr(contents).encode()).hexdigest()[:12]

    def __repr__(self) -> str:  # it stands in a config, which mmengine prints as Python
        return repr(self.digest)

    def __deepcopy__(self, memo: Any) -> "Plugins":
        return self

    def check_same_as_kept(self, run: Path) -> None:
        """Refuse to continue a run with other code than it was trained with."""
        kept = {run / SNAPSHOT / source.relative: source for source in self.sources.values()}
        changed = [
            str(source.folder / source.relative)
            for file, source in kept.items()
            if file.is_file() and file.read_bytes() != source.content
        ]
        if changed:
            raise KanmixError(
                f"{listing(changed)} has changed since the run in {run} was trained with it. To continue with the "
                "code that it kept, name the run's folder, with --resume and no --plugin. To train the new code, "
                "start a new run with --cfg-options load_from=RUN."
            )

    def keep(self, run: Path) -> None:
        """Copy the code into a run's folder, which then works from anywhere, and after the originals change."""
        for source in self.sources.values():
            file = run / SNAPSHOT / source.relative
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as partial:
                partial.write_bytes(source.content)


_installed_packages = functools.cache(importlib.metadata.packages_distributions)


def _is_installed(module: str) -> bool:
    top = module.partition(".")[0]
    return top in _LIBRARIES or top in sys.stdlib_module_names or top in _installed_packages()


def _file_of(module: str, folder: Path) -> Path | None:
    """None also for an installed module, which is imported as it is."""
    stem = module.replace(".", "/")
    for file in (folder / stem / "__init__.py", folder / f"{stem}.py"):
        if file.is_file() and (folder.name == SNAPSHOT or not _is_installed(module)):
            return file
    return None


def _with_helpers(module: str, folder: Path) -> dict[str, Source]:
    """The module, and everything in the folder that it can import, also from inside a function."""
    sources: dict[str, Source] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        parent = name.rpartition(".")[0]
        if parent:
            waiting.append(parent)
        if name not in sources and (file := _file_of(name, folder)):
            sources[name] = Source(folder, file.relative_to(folder).as_posix(), file.read_bytes())
            with suppress(SyntaxError, ImportError):  # importing it gives the better message
                waiting += _imported_names(sources[name].content, name if file.stem == "__init__" else parent)
    return sources


def _imported_names(content: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(content)):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                base = importlib.util.resolve_name("." * level + (module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in aliases)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")):
                    yield importlib.util.resolve_name(name, package)
