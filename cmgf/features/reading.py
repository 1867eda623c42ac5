"""How a model reads each of its columns."""

from dataclasses import dataclass, field
from typing import Self

from cmgf.features.frames import Table


@dataclass(frozen=True, eq=False)
class Reading:
    """`left_out` says why some columns are unused."""

    left_out: dict[str, str] = field(default_factory=dict)

    def after(self, table: Table) -> Self:
        """The reading once it has judged any of a table's columns that are new to it."""
        return self

    def applied(self, table: Table) -> Table:
        """The table as the model reads it."""
        return table
