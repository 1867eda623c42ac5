"""The observations, and all else that varies from row to row."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, repeat
from types import ModuleType
from typing import NamedTuple, Protocol, Self, TypeAlias, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refimpl.model.arrays import (
    ABSENT,
    Array,
    Flags,
    Indices,
    Matrix,
    Node,
    Scalar,
    Vector,
)


class Compressed(Protocol):
    """A SciPy sparse array in CSR form."""

    data: Vector
    indices: NDArray[np.int32]
    indptr: NDArray[np.int32]
    shape: tuple[int, int]

    def toarray(self) -> Matrix: ...

    def power(self, exponent: int) -> Self: ...

    def __matmul__(self, other: Array) -> Array: ...


Inputs: TypeAlias = ArrayLike | Compressed | Mapping[str, object] | tuple[object, ...] | None


class RowOptions(TypedDict, total=False):
    """What a GLM's rows can carry besides y and inputs.

    Parameters
    ----------
    offsets : (), (rows,) or for k classes (rows, k)
        Added to the predictor.
    exposure : () or (rows,)
        Multiplies the mean of a count. It is above zero.
    trials : () or (rows,)
        For `Binomial`, each row's own number of tries.
    weights : () or (rows,)
        Powers of the likelihood, 0 or more.
    times : (rows,)
        When each row was seen, in the dynamics' unit. They never decrease, and by default are
        0, 1, 2, ...
    """

    offsets: ArrayLike | None
    exposure: ArrayLike | None
    trials: ArrayLike | None
    weights: ArrayLike | None
    times: ArrayLike | None


class Row(NamedTuple):
    """One row, as the reference filter takes it.

    Parameters
    ----------
    y : () or (m,)
        The observation. NaN is missing.
    x : (p,)
        The inputs.
    offset, weight, trials
        See `RowOptions`. The log of an exposure is part of the offset.
    elapsed
        The time since the row before.
    noise : (d, d), optional
        The dynamics' covariance, if it differs from row to row.
    number
        The row's place among the rows, from 0.
    """

    y: Array
    x: Array
    offset: Scalar = 0.0
    weight: Array | None = None
    trials: Array | None = None
    elapsed: float = 0.0
    noise: Matrix | None = None
    number: int = 0


@dataclass(frozen=True, eq=False)
class Rows(Node):
    """Validated rows, as the fields of `Row` with a first axis. An unused field is None."""

    y: Array
    inputs: Array = ABSENT
    offsets: Array | None = None
    weights: Array | None = None
    trials: Array | None = None
    gaps: Array = ABSENT  # the time since the row before; 0 for the first row
    noise: Array | None = None

    @property
    def is_sparse(self) -> bool:
        """Whether the inputs are a SciPy CSR matrix."""
        return hasattr(self.inputs, "indptr")

    @property
    def compressed(self) -> Compressed:
        """The inputs, if they are."""
        return cast(Compressed, self.inputs)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: int | slice | Indices | Flags) -> Self:
        fields = {name: part[index] for name, part in vars(self).items() if part is not None}
        return type(self)(**fields)

    def __iter__(self) -> Iterator[Row]:
        """Each row in turn. Sparse inputs are made dense, one row at a time."""
        columns: list[Iterable] = []
        for name, part in vars(self).items():
            unused = 0.0 if name in ("offsets", "gaps") else None
            columns.append(repeat(unused) if part is None else part)
        if self.is_sparse:
            columns[1] = (row.toarray().ravel() for row in columns[1])
        return map(Row, *columns, count())

    def without_inputs(self) -> Self:
        """The rows' y and options alone."""
        return replace(self, inputs=ABSENT)

    def padded(self, xp: ModuleType, length: int) -> Self:
        """These rows, then up to `length` rows in which nothing is seen and no time passes."""
        if len(self) == length:
            return self

        def pad(name: str, part: Array) -> Array:
            shape = (length - len(part), *part.shape[1:])
            return xp.concatenate([part, xp.full(shape, np.nan if name == "y" else 0, part.dtype)])

        return replace(self, **{k: pad(k, v) for k, v in vars(self).items() if v is not None})
