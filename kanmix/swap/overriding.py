"""Changing a method of one module, in a way that survives copying and pickling."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import nn


@functools.cache
def overriding(base: Any, method: str, function: Callable[..., Any], *bound: Any) -> type[nn.Module]:
    """A subclass whose `method` is `function(self, the base's method, *bound, ...)`."""

    def override(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return function(self, getattr(base, method, None), *bound, *args, **kwargs)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:  # pickle cannot import this class
        return _blank, (base, method, function, *bound), self.__getstate__()

    if method == "forward":  # a later graft reads the names of its arguments
        override.__signature__ = inspect.signature(base.forward)  # type: ignore[attr-defined]
    members = {
        method: override,
        "overridden_by": staticmethod(function),
        "__reduce_ex__": reduce,
        "__module__": __name__,
    }
    return type(base.__name__, (base,), members)


def _blank(*recipe: Any) -> nn.Module:
    return object.__new__(overriding(*recipe))
