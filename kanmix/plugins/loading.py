"""Running plug-ins so that two of one name can live in one process.

Each set of plug-ins is a package of its own, named by its digest. Inside it, `import helper` gives that set's
helper, however late it runs. While a set is loaded, the registries show its parts and hide those of any other.
"""

import builtins
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from ..errors import KanmixError
from .sources import Plugins

_PREFIX = "_kanmix_plugins_"


class _Entry(NamedTuple):
    """A part under its name in a registry."""

    table: dict[str, Any]
    name: str
    part: Any

    @property
    def key(self) -> tuple[int, str, int]:
        return id(self.table), self.name, id(self.part)

    @property
    def module(self) -> str:
        return str(getattr(self.part, "__module__", ""))


class _Package(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, plugins: Plugins) -> None:
        self.name, self.sources = _PREFIX + plugins.digest, plugins.sources
        self.top_names = {name.partition(".")[0] for name in self.sources}
        #: What its modules registered as they were imported.
        self.entries: list[_Entry] = []
        self.importlib = types.ModuleType("importlib")
        vars(self.importlib).update(
            import_module=self.import_module, __getattr__=lambda name: getattr(importlib, name)
        )

    def _own_name(self, module: str) -> str:
        return f"{self.name}.{module}" if module.partition(".")[0] in self.top_names else module

    def import_module(self, name: str, package: str | None = None) -> types.ModuleType:
        return importlib.import_module(self._own_name(name), package)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        """The `import` statement of its modules."""
        if level:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(self._own_name(name), globals, locals, fromlist)
        if not fromlist:
            module = self.import_module(name.partition(".")[0])
        return self.importlib if module is importlib else module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        package, _, module = name.partition(".")
        if package != self.name:
            return None
        if source := self.sources.get(module):
            return importlib.util.spec_from_file_location(
                name,
                source.folder / source.relative,
                loader=self,
                submodule_search_locations=[] if source.relative.endswith("__init__.py") else None,
            )
        if not module or any(other.startswith(f"{module}.") for other in self.sources):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)  # a folder with no __init__.py
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        if source := self.sources.get(module.__name__.partition(".")[2]):
            vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
            exec(compile(source.content, str(module.__file__), "exec", dont_inherit=True), vars(module))

    def import_all(self, names: Iterable[str]) -> None:
        for name in names:
            try:
                self.import_module(name)
            except Exception as error:  # it is the user's code, and can raise anything
                raise KanmixError(
                    f"Cannot import the plug-in {name}: {type(error).__name__}: {error}"
                ) from error

    def register(self, names: Iterable[str]) -> None:
        """Take rival parts out of the registries, and put these modules' parts in."""
        others = {entry.key for other in _PACKAGES.values() if other is not self for entry in other.entries}
        for entry in _registered():
            # The program may have imported another version of one of these modules by itself.
            if entry.key in others or entry.module.partition(".")[0] in self.top_names:
                del entry.table[entry.name]
        for entry in self.entries:
            entry.table[entry.name] = entry.part
        known, modules = {entry.key for entry in _registered()}, set(sys.modules)
        try:
            self.import_all(names)
        finally:
            libraries = {name for name in sys.modules.keys() - modules if not name.startswith(self.name)}
            self.entries += [e for e in _registered() if e.key not in known and e.module not in libraries]


_PACKAGES: dict[str, _Package] = {}


def public_name(module: str) -> str:
    """The name by which a config imports this module."""
    return module.partition(".")[2] if module.startswith(_PREFIX) else module


def _registered() -> list[_Entry]:
    """Everything in our registries and in OpenMMLab's."""
    from ..registry import BASES, MIXERS  # they need PyTorch, which the command loads late

    tables = [BASES.module_dict, MIXERS.module_dict]
    if mmengine := sys.modules.get("mmengine.registry"):
        registries = [each for each in vars(mmengine).values() if isinstance(each, mmengine.Registry)]
        for registry in registries:
            registries += registry.children.values()
            tables.append(registry.module_dict)
    return [_Entry(table, name, part) for table in tables for name, part in table.items()]


@contextmanager
def loaded(plugins: Plugins) -> Iterator[None]:
    """Inside, a name means these plug-ins' part. Afterwards, each name that was taken means what it did before."""
    if not plugins.sources:
        _Package(plugins).import_all(plugins.modules)
        yield
        return
    if plugins.digest not in _PACKAGES:
        _PACKAGES[plugins.digest] = _Package(plugins)
        sys.meta_path.insert(0, _PACKAGES[plugins.digest])
    # For imports that the source does not show, such as a compiled extension or a name that is computed.
    sys.path += {str(source.folder) for source in plugins.sources.values()} - set(sys.path)
    before = _registered()
    try:
        _PACKAGES[plugins.digest].register(plugins.modules)
        yield
    finally:
        for entry in before:
            entry.table[entry.name] = entry.part
