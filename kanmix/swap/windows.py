"""Blocks that cut their map into windows before they call the site."""

import functools
from typing import Any

from torch import Tensor, nn


@functools.cache
def windowless(block_class: Any, method: str, attribute: str) -> type[nn.Module]:
    """A subclass whose `method` hands the whole map to the site.

    A module assigned to the method's name would be ignored, since Python finds the class's function first.
    """

    def whole_map(self: nn.Module, x: Tensor) -> Tensor:
        return getattr(self, attribute)(x)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:  # pickle cannot import this class
        return _blank_block, (block_class, method, attribute), self.__getstate__()

    members = {method: whole_map, "__reduce_ex__": reduce, "__module__": __name__}
    return type(f"Windowless{block_class.__name__}", (block_class,), members)


def _blank_block(block_class: Any, method: str, attribute: str) -> nn.Module:
    return object.__new__(windowless(block_class, method, attribute))
