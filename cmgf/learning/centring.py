"""What each weight is measured from.

Adding a number to all the levels of a column, and taking it from the intercept, changes no
prediction. Nor does adding one to a term's weight in every class of a softmax. The rows say nothing
about such shifts, so the prior's doubt about them would blur every interval. They are taken out.
"""

import difflib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from cmgf.arrays import Array3, Indices, Vector
from cmgf.features.encoder import Encoder
from cmgf.features.series import level_name
from cmgf.kernel.layout import UNSEEN
from cmgf.learning.state import State
from refimpl import InputError

# The rows of `Centring.shifts` that come before the columns' own.
_NOTHING, _ALL_ORIGINS = range(2)
_MOST_SEARCHED, _MOST_SUGGESTED = 2000, 10  # names, for an error's message


class Category(NamedTuple):
    """The places of a column's levels, of which a missing cell is one, and the rows of each."""

    places: Indices
    rows: Vector
    dropped: float  # the rows of the levels that a saved model has left out, whose weights are 0

    @property
    def shares(self) -> Vector:
        """Each level's share of the rows. Files from before they were counted get equal ones."""
        rows = self.rows if self.rows.any() else np.ones(len(self.rows))
        return rows / (rows.sum() + self.dropped)


def categories(state: State) -> dict[int, Category]:
    """The category columns, from left to right."""
    encoder, found = state.encoder, {}
    if not encoder.categories:
        return {}
    frequencies = state.frequencies()
    for column in sorted(encoder.categories):
        places = np.append(encoder.categories[column].places, encoder.layout.missing_places[column])
        places = places[places != UNSEEN]
        found[column] = Category(
            places, frequencies[places], state.sightings.dropped.get(column, 0.0)
        )
    return found


@dataclass(frozen=True, eq=False)
class Centring:
    """The linear map from a block's weights w to w + (shifts w)[shift_of], for `size` weights.

    `shifts` is (a few, size). If `over_classes`, the mean of the blocks is then taken from each.
    """

    shifts: sparse.csr_array
    shift_of: Indices
    over_classes: bool

    @classmethod
    def identity(cls, size: int) -> Self:
        """The weights as they were learnt."""
        return cls(sparse.csr_array((1, size)), np.full(size, _NOTHING), over_classes=False)

    @classmethod
    def of(cls, state: State, size: int, references: Mapping[int, int]) -> Self:
        """Levels from their column's average row, or from the place that `references` has for it.

        The intercept takes up these origins. Without one, the first column's levels do.
        """
        columns = {
            column: category
            for column, category in categories(state).items()
            if column in references or _is_in_every_row(state, column, category)
        }
        shift_of, origins = np.full(size, _NOTHING), []
        if state.encoder.has_intercept:
            shift_of[0] = _ALL_ORIGINS
        elif columns and min(columns) not in references:
            shift_of[columns.pop(min(columns)).places] = _ALL_ORIGINS
        for number, (column, category) in enumerate(columns.items(), _ALL_ORIGINS + 1):
            places, shares = category.places, category.shares
            if column in references:
                shares = 1.0 * (places == references[column])
            shift_of[places] = number
            origins.append(sparse.csr_array((-shares, places, [0, len(places)]), (1, size)))
        nothing = sparse.csr_array((1, size))
        total = -sparse.csr_array(sparse.vstack([nothing, *origins]).sum(axis=0)[None])
        shifts = sparse.vstack([nothing, total, *origins], format="csr")
        return cls(shifts, shift_of, over_classes=state.response.blocks > 1)

    @property
    def is_identity(self) -> bool:
        return not (self.shifts.nnz or self.over_classes)

    def applied(self, weights: Array3) -> Array3:
        """The map of each column of an array of shape (blocks, size, columns)."""
        if self.shifts.nnz:
            shifts = np.array([self.shifts @ block for block in weights])
            weights = weights + shifts[:, self.shift_of]
        return weights - weights.mean(axis=0) if self.over_classes else weights


def _is_in_every_row(state: State, column: int, category: Category) -> bool:
    """Whether each row has had one of the column's own weights. If not, they are left unshifted.

    A late column's levels are measured from its absence, and other columns share hashed weights.
    """
    has_hashed = state.encoder.hashed and category.rows.sum() + category.dropped != state.count
    return column < state.encoder.first_late and not has_hashed


def reference_places(encoder: Encoder, reference: Mapping[str, object]) -> dict[int, int]:
    """By column, the place of the level that a user named. None names the missing cell."""
    if not isinstance(reference, Mapping):
        raise InputError(
            f"reference must be a dict such as {{'variant': 'A'}}, and it is {reference!r}"
        )
    places = {}
    for name, level in reference.items():
        column = column_named(encoder, name)
        if column not in encoder.categories:
            raise InputError(f"column {name!r} is not a category, so it has no reference level")
        if level is not None:
            places[column] = level_named(encoder, column, level)
        elif (place := int(encoder.layout.missing_places[column])) != UNSEEN:
            places[column] = place
        else:
            raise InputError(f"column {name!r} has had no missing cell")
    return places


def column_named(encoder: Encoder, name: object) -> int:
    """The number of the column that a user named."""
    if encoder.names is None:
        raise InputError(f"the model learnt from arrays, so it has no column named {name!r}")
    if str(name) not in encoder.names:
        raise InputError(f"the model has no column {name!r}. {_hint(str(name), encoder.names)}")
    return encoder.names.index(str(name))


def level_named(encoder: Encoder, column: int, level: object) -> int:
    """The place of the level of a category column that a user named."""
    known, name = encoder.categories[column].by_name, level_name(level)
    if name not in known:
        kind = "named level" if encoder.hashed else "level"
        raise InputError(
            f"column {encoder.column_name(column)!r} has no {kind} {name!r}. {_hint(name, known)}"
        )
    return known[name]


def _hint(name: str, known: Collection[str]) -> str:
    searched = list(islice(known, _MOST_SEARCHED))
    if near := difflib.get_close_matches(name, searched):
        return f"Nearest: {', '.join(map(repr, near))}"
    listed = ", ".join(map(repr, sorted(searched)[:_MOST_SUGGESTED]))
    rest = len(known) - _MOST_SUGGESTED
    return f"It has {listed} and {rest:,} more" if rest > 0 else f"It has {listed}"
