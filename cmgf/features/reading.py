"""How a model reads each of its columns."""

from dataclasses import dataclass, field
from typing import Self

from cmgf.features.frames import Table


@dataclass(frozen=True, eq=False)
class Reading:
    """`left_out` says why some columns are unused."""

    left_out: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, object]:
        return {"left_out": self.left_out}

    @classmethod
    def from_json(cls, saved: dict[str, dict[str, str]] | None) -> Self:
        """The inverse of `to_json`. A file of the first version has no reading."""
        return cls(**saved or {})

    def after(self, table: Table) -> Self:
        """The reading once it has judged any of a table's columns that are new to it."""
        return self

    def applied(self, table: Table) -> Table:
        """The table as the model reads it."""
        return table
