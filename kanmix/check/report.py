"""What a check found."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..cost import Operations


class Line(NamedTuple):
    """`ok` is None where the check does not apply, or could not run."""

    ok: bool | None
    detail: str


@dataclass
class MixerReport:
    """What `check_mixer` found. Print it.

    Attributes:
        lines: each check's `ok` and `detail`, by its name.
        reach: the (H, W) of the box around a position and the inputs that it depends on, or 'global'.
    """

    title: str
    lines: dict[str, Line] = field(default_factory=dict)
    parameters: int | None = None
    operations: Operations | None = None
    reach: tuple[int, int] | str | None = None

    @property
    def failed(self) -> list[str]:
        return [name for name, line in self.lines.items() if line.ok is False]

    @property
    def ok(self) -> bool:
        return not self.failed

    def __str__(self) -> str:
        marks = {True: "ok", False: "FAILED", None: "-"}
        facts = {
            "Parameters": None if self.parameters is None else f"{self.parameters:,}",
            "Multiply-adds": self.operations,
            "Reach": "{}×{}".format(*self.reach) if isinstance(self.reach, tuple) else self.reach,
        }
        lines = [f"  {marks[line.ok]:6}  {name:13}  {line.detail}" for name, line in self.lines.items()]
        known = [f"{name}: {value}" for name, value in facts.items() if value is not None]
        return "\n".join([self.title, *lines, *known])

    __repr__ = __str__
