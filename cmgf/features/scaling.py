"""Each number column's running centre and scale, and the design matrix that they define."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from cmgf.features.vocabulary import INTERCEPT, UNSEEN, Vocabulary
from refimpl.model.arrays import Array

EMPTY = partial(np.zeros, 0)
LEAP = 1e8


@dataclass(frozen=True, eq=False)
class Moments:
    """The weight, mean and sum of squared deviations of each of some columns.

    `low` and `high` are a column's only values, or NaN once it has shown a third.
    """

    total: Array = field(default_factory=EMPTY)
    mean: Array = field(default_factory=EMPTY)
    squares: Array = field(default_factory=EMPTY)
    low: Array = field(default_factory=EMPTY)
    high: Array = field(default_factory=EMPTY)

    @property
    def variance(self) -> Array:
        return self.squares / np.where(self.total > 0, self.total, 1)

    def extended(self, first: Array) -> Self:
        """These columns, then new ones whose first values will be `first`."""
        new = (0 * first, first, 0 * first, first, first)
        return type(self)(*map(np.append, vars(self).values(), new))

    def seeing(self, values: Array, weights: Array | None) -> Self:
        """The moments after more rows, in which NaN is no value."""
        weights = np.ones(len(values)) if weights is None else weights
        steps, total = values - self.mean, self.total + weights.sum()
        sums = weights @ steps
        if np.isnan(sums).any():
            total, steps = self.total + weights @ ~np.isnan(steps), np.nan_to_num(steps)
            sums = weights @ steps
        move = sums / np.where(total > 0, total, 1)
        squares = self.squares + weights @ np.square(steps, out=steps) - sums * move

        low, high, few = self.low.copy(), self.high.copy(), ~np.isnan(self.low)
        if few.any():
            seen = np.vstack([low[few], high[few], values[:, few]])
            least, most = np.fmin.reduce(seen), np.fmax.reduce(seen)
            third = ((least < seen) & (seen < most)).any(axis=0)
            low[few], high[few] = np.where(third, np.nan, [least, most])
        return type(self)(total, self.mean + move, np.maximum(squares, 0), low, high)


@dataclass(frozen=True, eq=False)
class Scaling:
    """z = (x - centre) / scale for each number term. A missing cell has z = 0.

    A column that has not yet varied has a scale of 0 and a z of 0. Without an intercept to take up
    a shift, every centre is 0.
    """

    centre: Array = field(default_factory=EMPTY)
    scale: Array = field(default_factory=EMPTY)
    graded: Array = field(default_factory=EMPTY)  # 1 if the scale was set from more than two values
    moments: Moments = field(default_factory=Moments)

    @classmethod
    def identity(cls, vocabulary: Vocabulary) -> Self:
        """The user's own units."""
        count = len(vocabulary.number_terms)
        return cls(np.zeros(count), np.ones(count))

    @property
    def inverse(self) -> Array:
        return 1 / np.where(self.scale > 0, self.scale, np.inf)

    def extended(self, vocabulary: Vocabulary, cells: Array) -> Self:
        """The scaling with the vocabulary's new number terms, each centred on its first value."""
        new = vocabulary.number_columns[len(self.centre) :]
        first = cells[0, new] if len(cells) else np.zeros(len(new))
        for i in np.flatnonzero(np.isnan(first)):
            first[i] = cells[np.argmin(np.isnan(cells[:, new[i]])), new[i]]
        centre = np.append(self.centre, first * (INTERCEPT in vocabulary.index))
        scale, graded = np.append(self.scale, 0 * first), np.append(self.graded, 0 * first)
        return type(self)(centre, scale, graded, self.moments.extended(first))

    def seeing(self, numbers: Array, weights: Array | None) -> Self:
        return replace(self, moments=self.moments.seeing(numbers, weights))

    def first_variation(self, numbers: Array) -> int:
        """The first row in which a column varies for the first time, or the number of rows."""
        if not (still := self.scale == 0).any():
            return len(numbers)
        return first_true((abs(numbers[:, still] - self.centre[still]) > 0).any(axis=1))

    def leaps(self, numbers: Array) -> Array:
        """Which cells lie so many scales from their centre that float64 could not bear them."""
        return abs(numbers - self.centre) * self.inverse > LEAP

    def first_leap(self, numbers: Array) -> int:
        """The first row with such a cell, or the number of rows."""
        # One product clears most rows. Its coefficients differ, so that x and -x cannot cancel.
        blend = self.inverse * np.sqrt(np.arange(len(self.scale)) + 1)
        suspects = np.flatnonzero(~(abs(numbers @ blend - self.centre @ blend) < LEAP / 1e4))
        return int(np.append(suspects[self.leaps(numbers[suspects]).any(axis=1)], len(numbers))[0])

    def woken(self, row: Array) -> Self:
        """The scaling in which a column that first varies in `row` has that step as its scale."""
        step = np.nan_to_num(abs(row - self.centre))
        return replace(self, scale=np.where(self.scale > 0, self.scale, step))

    def updated(self, vocabulary: Vocabulary, chosen: Array = True) -> Self:
        """The scaling that the moments call for, in the `chosen` columns.

        A column with two values is an indicator. Its scale is their distance, as a level's is:
        by its standard deviation, a rare one would be expected to have a huge effect.
        """
        moments, centre = self.moments, self.centre
        if INTERCEPT in vocabulary.index:
            centre, distance = moments.mean, moments.high - moments.low
            scale = np.where(np.isnan(distance), np.sqrt(moments.variance), distance)
        else:
            scale = np.sqrt(moments.variance + moments.mean**2)
        chosen = chosen & (scale > 0) & (moments.total > 0)
        new, old = [centre, scale, np.isnan(moments.low)], [self.centre, self.scale, self.graded]
        centre, scale, graded = np.where(chosen, new, old)
        return type(self)(centre, scale, graded, moments)

    def design(self, vocabulary: Vocabulary, cells: Array) -> Array:
        """The inputs, (rows, terms), of coded cells. An unseen term is left out."""
        numbers, size = vocabulary.numbers(cells) - self.centre, len(vocabulary.terms)
        if vocabulary.plain:
            design = np.empty((len(cells), size))
            np.multiply(numbers, self.inverse, out=design[:, size - numbers.shape[1] :])
        else:
            design = np.zeros((len(cells), size))
            design[:, vocabulary.number_terms] = numbers * self.inverse
            rows, terms = vocabulary.indicators(cells)
            design[rows[terms != UNSEEN], terms[terms != UNSEEN]] = 1
        if INTERCEPT in vocabulary.index:
            design[:, 0] = 1
        if vocabulary.names and np.isnan(numbers.sum()):
            design[np.isnan(design)] = 0
        return design

    def matrix(self, vocabulary: Vocabulary, source: "Scaling") -> Array:
        """M, such that a row's inputs under this scaling are M times those under `source`.

        Weights go the other way: those under `source` are M' times those under this scaling.
        """
        terms, matrix = vocabulary.number_terms, np.eye(len(vocabulary.terms))
        matrix[terms, terms] = np.where(source.scale > 0, source.scale * self.inverse, 1)
        shift = (source.centre - self.centre) * self.inverse
        # A missing cell stays at 0, so its indicator takes the shift back.
        missing = vocabulary.missing_terms[vocabulary.number_columns] if len(terms) else terms
        matrix[terms[missing != UNSEEN], missing[missing != UNSEEN]] = -shift[missing != UNSEEN]
        if INTERCEPT in vocabulary.index:
            matrix[terms, 0] = shift
        return matrix


def first_true(flags: Array) -> int:
    """The index of the first true flag, or the number of flags."""
    return int(np.argmax(flags)) if flags.any() else len(flags)
