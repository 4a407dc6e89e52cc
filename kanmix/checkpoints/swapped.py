"""The arguments of a swap, and how a saved model records the swaps that made it."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import KanmixError
from ..registry import PartConfig

#: Raise it, with a migration in `upgrade`, when an older record would no longer be read as it is.
FORMAT_VERSION = 2
#: The record's key in a saved model's config.
RECORD_KEY = "kanmix_swap"


@dataclasses.dataclass(frozen=True)
class Swap:
    """The arguments of one swap or graft. In a record, `where` lists the names of its sites."""

    mixer: PartConfig
    input_size: int | Sequence[int]
    where: Any = None
    keep_projections: bool = False
    output_scale: float | None = None
    graft: bool = False
    context: bool = False
    inherit: bool = False


@dataclasses.dataclass(frozen=True)
class Record:
    """Plain data from which a model is built again. `host` holds its arguments for `timm.create_model`."""

    swaps: Sequence[Swap]
    host: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def as_plain_data(self) -> dict[str, Any]:
        """For a JSON file. A mixer that was given as a class goes by its name."""
        content = dict(format=FORMAT_VERSION, host=self.host, swaps=[vars(swap) for swap in self.swaps])
        return json.loads(json.dumps(content, default=lambda part: getattr(part, "__name__", repr(part))))


def read_record(content: Any, origin: object) -> Record:
    """The record in parsed JSON."""
    try:
        if content["format"] == FORMAT_VERSION:
            return Record([Swap(**swap) for swap in content["swaps"]], dict(content["host"]))
        version = int(content["format"])
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(origin) from error
    raise KanmixError(
        f"{origin} has format {version}; this kanmix reads up to {FORMAT_VERSION}. Upgrade kanmix."
    )


def damaged(origin: object) -> KanmixError:
    return KanmixError(f"{origin} is damaged, or is no swapped model that kanmix saved.")
