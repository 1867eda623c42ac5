"""What a model makes of each column. It is saved with the model, so later files are read alike."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias, TypedDict, cast

import numpy as np
import pyarrow as pa
from scipy import sparse

from cmgf.arrays import Flags
from cmgf.columns.column import Column
from cmgf.features import frames
from cmgf.features.reading import Reading
from cmgf.learning.validation import RULES
from cmgf.responses.base import Response
from cmgf.responses.table import RESPONSES
from cmgf.storage.archive import Document
from cmgf.tables import svmlight
from cmgf.tables.chunks import Chunk
from cmgf.tables.table import Dialect, Table
from refimpl.model.arrays import NUMPY
from refimpl.model.errors import InputError

ClassLabel: TypeAlias = str | int | float


class Arguments(TypedDict, total=False):
    """An estimator's keyword arguments."""

    X: frames.Table | sparse.csr_array
    y: np.ndarray
    times: np.ndarray
    exposure: np.ndarray
    trials: np.ndarray
    sample_weight: np.ndarray


# What a cell of each row option must be, in the words of a message about a file.
_NEEDED = {
    "trials": "a count",
    "exposure": "a positive number",
    "sample_weight": "a weight of zero or more",
}


@dataclass(frozen=True)
class Schema:
    """`names` are all the columns that its files have had, and `left_out` says why some are unused.

    `width` is that of svmlight rows. The `late` columns came after the first file, so any file may
    lack them.
    """

    family: str
    columns: list[Column]
    names: list[str]
    has_header: bool = True
    classes: list[ClassLabel] | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    width: int = 0
    late: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, saved: Document) -> Self:
        """The inverse of `dataclasses.asdict`. Release 0.2 also noted if the table was wide."""
        saved = {key: value for key, value in saved.items() if key != "wide"}
        return cls(**{**saved, "columns": [Column(**column) for column in saved["columns"]]})

    def column(self, role: str) -> Column | None:
        """The first column with this role."""
        return next((column for column in self.columns if column.role == role), None)

    @property
    def target(self) -> str:
        """The name of the target's column."""
        return self.columns[0].name

    def table(self, path: Path, dialect: Dialect, levels: Container[str] = ()) -> Table:
        """A later file. If the first had no header, a few rows of words are not taken for one."""
        if not self.has_header and dialect.header is None:
            dialect = replace(dialect, header=False)
        return Table(path, dialect, self.names, levels)

    def positions(self, table: Table) -> dict[str, int]:
        """Where each of the schema's `names` is in `table`, by name or else by position."""
        if table.is_svmlight and not self.width:
            raise InputError("it is svmlight, and the model is not from `cmgf fit` on such a file")
        if self.width and not table.is_svmlight:
            raise InputError(
                "the model is of svmlight rows, such as '1 3:1 7:0.5', and it has none"
            )
        if table.has_keys and any(table.find(name) is not None for name in self.reading.columns):
            for name in self.reading.columns:
                table.place_of_key(name)
        if table.has_header and (self.has_header or set(table.names) & set(self.names)):
            found = {name: table.find(name) for name in self.names}
            return {name: j for name, j in found.items() if j is not None}
        unlabelled = [name for name in self.names if name != self.target]
        for names in (self.names, unlabelled):
            if len(names) == len(table.names):
                return {name: j for j, name in enumerate(names)}
        raise InputError(
            f"it has {len(table.names)} columns, and the model's table had {len(self.names)}. "
            "Without a header in both, columns are matched by position"
        )

    def read(self, chunk: Chunk, positions: dict[str, int]) -> Chunk:
        """The values of `columns`, in their order."""
        cells = chunk.widened(len(chunk.columns) + 1).columns  # the last is for an absent column
        columns = [c.read(cells[positions.get(c.name, -1)], chunk.rows) for c in self.columns]
        return Chunk(columns, chunk.rows)

    @property
    def response(self) -> Response:
        return RESPONSES[self.family]

    def arguments(self, values: Chunk) -> Arguments:
        """The estimator's keyword arguments for rows that `read` gave, once they are checked."""
        pairs = list(zip(self.columns, values.columns, strict=True))
        features = [array for column, array in pairs if column.role == "X"]
        given = {column.role: _numpy(array) for column, array in pairs if column.role != "X"}
        if self.width and "y" in given and self.classes in ([0, 1], [-1, 1]):
            # svmlight files write the negative class either way.
            given["y"] = np.where(np.isin(given["y"], (0, -1)), self.classes[0], given["y"])
        for column, array in pairs:
            if column.role == "X":
                continue
            if array.null_count:
                fine, needed = array.is_valid().to_numpy(zero_copy_only=False), "a value"
            else:
                fine, needed = self._rule(column.role, given)
            if not np.all(fine):
                i = int(np.argmin(fine))
                found = "nothing" if array[i].as_py() is None else repr(array[i].as_py())
                raise InputError(
                    f"row {values.rows[i]}, column {column.name!r}: expected {needed}, "
                    f"found {found}"
                )
        if "y" in given and self.classes is not None:
            given["y"] = given["y"].astype(np.asarray(self.classes).dtype)
        return cast(Arguments, {"X": self._inputs(features, len(values.rows))} | given)

    def _inputs(self, features: list[pa.Array], count: int) -> frames.Table | sparse.csr_array:
        if self.width:
            return svmlight.matrix(features[0], self.width)
        return frames.table_of_values(features, count, self.reading)

    @cached_property
    def reading(self) -> Reading:
        """How the model is to read a frame or an event, which is as it reads its files."""
        features = {column.name: column for column in self.columns if column.role == "X"}
        return Reading(features, self.left_out, tuple(features))

    def _rule(self, role: str, given: dict[str, np.ndarray]) -> tuple[Flags | bool, str]:
        x = given[role]
        if role == "y" and self.classes is not None:
            listed = ", ".join(map(repr, self.classes[:10]))
            return np.isin(x, self.classes), f"one of the classes {listed} (see --classes)"
        if role == "y":
            trials = given.get("trials")
            needed = "a count" if trials is None else "a count up to the trials"
            return self.response.family().for_rows(trials).supports(NUMPY, x), needed
        if role in RULES:
            return RULES[role].holds(x), _NEEDED[role]
        return True, ""


def _numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(array.type):
        levels = np.array([*array.dictionary.to_pylist(), ""])
        return levels[array.indices.fill_null(-1).to_numpy()]
    return array.to_numpy(zero_copy_only=False)
