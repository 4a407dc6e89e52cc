"""Users' own code: finding it, running it under a name that its content gives, and keeping it with a run."""

import importlib
import importlib.metadata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .loading import loaded, public_name
from .sources import SNAPSHOT, Plugins

__all__ = [
    "SNAPSHOT",
    "Plugins",
    "load_installed_plugins",
    "loaded",
    "public_name",
    "requested",
    "requesting",
]

ENTRY_POINT_GROUP = "kanmix.plugins"

#: What --plugin named for the job that is running.
requested = ContextVar("requested", default=Plugins())  # noqa: B039


def load_installed_plugins() -> None:
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            importlib.import_module(entry.module)
        except Exception as error:  # one broken package must not take kanmix down
            warnings.warn(f"The kanmix plug-in {entry.name} did not load: {error!r}", stacklevel=2)


@contextmanager
def requesting(names: Iterable[str]) -> Iterator[None]:
    """Around a job: these files or modules are loaded, and every config that the job reads imports them."""
    plugins = Plugins.named(names).over(requested.get())
    token = requested.set(plugins)
    try:
        with loaded(plugins):
            yield
    finally:
        requested.reset(token)
