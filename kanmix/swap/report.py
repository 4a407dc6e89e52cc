"""What a swap did."""

import dataclasses
from collections.abc import Sequence

from .grid import Grid


@dataclasses.dataclass(frozen=True)
class SwappedSite:
    name: str
    width: int
    grid: Grid
    parameters_before: int
    parameters_after: int
    kept_projections: bool


@dataclasses.dataclass(frozen=True, repr=False)
class SwapReport:
    """The swapped `sites`, the names of the shared modules `removed` with them, and the host's totals."""

    sites: Sequence[SwappedSite]
    removed: Sequence[str]
    parameters_before: int
    parameters_after: int

    def __repr__(self) -> str:
        rows = [["site", "width", "grid", "parameters before", "parameters after", "projections"]]
        for site in self.sites:
            counts = f"{site.parameters_before:,}", f"{site.parameters_after:,}"
            grid = f"{site.grid[0]}x{site.grid[1]}"
            rows.append([site.name, str(site.width), grid, *counts, "kept" if site.kept_projections else ""])
        rows.append(["whole host", "", "", f"{self.parameters_before:,}", f"{self.parameters_after:,}", ""])
        if not any(site.kept_projections for site in self.sites):
            rows = [row[:-1] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in rows
        ]
        if self.removed:
            lines.append(f"Removed, as nothing reads it now: {', '.join(self.removed)}")
        return "\n".join(lines)
