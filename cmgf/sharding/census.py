"""What some shards hold: the terms of their columns, and the moments that set the scaling."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmgf.engine.options import Options
from cmgf.engine.starting import new_learner
from cmgf.engine.static import StaticLearner
from cmgf.engine.target import Target
from cmgf.features.scaling import Moments
from cmgf.features.vocabulary import INTERCEPT, KINDS, Term, Vocabulary
from refimpl import InputError


@dataclass(frozen=True, eq=False)
class Census:
    """`first` names the first of the shards. `moments` are those of the number terms."""

    first: str
    options: Options
    vocabulary: Vocabulary
    moments: Moments
    target: Target
    count: int

    @classmethod
    def of(cls, name: str, learner: StaticLearner) -> Self:
        """The statistics of the rows that a learner has seen."""
        moments, target = learner.scaling.moments, learner.without_rows().target
        return cls(name, learner.options, learner.vocabulary, moments, target, learner.count)

    def plus(self, other: Self) -> Self:
        """The census of both, with the columns in the order of this one."""
        ours, theirs = self.vocabulary, self._renumbered(other)
        for column in ours.kinds.keys() & theirs.kinds.keys():
            if ours.kinds[column] != theirs.kinds[column]:
                raise InputError(
                    f"column {ours.name(column)!r} holds numbers in some shards and text in "
                    f"others, from {other.first} on: give it one type in all of them"
                )
        both = replace(ours, terms=tuple(sorted({*ours.terms, *theirs.terms}, key=_place)))
        both.check_size(self.options.blocks)
        moments = _pooled(_spread(self.moments, ours, both), _spread(other.moments, theirs, both))
        a, b = self.target, other.target
        target = Target(
            _pooled(a.moments, b.moments), a.size + b.size, a.labels + b.labels, a.runs + b.runs
        )
        count = self.count + other.count
        return replace(self, vocabulary=both, moments=moments, target=target, count=count)

    def _renumbered(self, other: Self) -> Vocabulary:
        ours, theirs = self.vocabulary, other.vocabulary
        at, names = ({v.name(j): j for j in range(v.width)} for v in (ours, theirs))
        if odd := sorted(at.keys() ^ names.keys()):
            raise InputError(
                f"{self.first} and {other.first} must have the same columns, but only one of "
                f"them has {odd[:10]}"
            )
        terms = (
            term if term == INTERCEPT else term._replace(column=at[theirs.name(term.column)])
            for term in theirs.terms
        )
        return replace(ours, terms=tuple(terms))

    def learner(self, options: Options) -> StaticLearner:
        """The learner that one process would have after a look at all the rows."""
        vocabulary = self.vocabulary
        learner = new_learner(options, vocabulary.width, vocabulary.names)
        typical = np.zeros((1, vocabulary.width))
        typical[0, vocabulary.number_columns] = self.moments.mean
        learner.grow(vocabulary, typical)
        learner.scaling = replace(learner.scaling, moments=self.moments)
        learner.target, learner.count = self.target, self.count
        return learner


def added(a: Census | None, b: Census | None) -> Census | None:
    """The sum of two, where None is that of an empty shard."""
    return a.plus(b) if a and b else a or b


def _place(term: Term) -> tuple[int, int, str]:
    return term.column, KINDS.index(term.kind), term.level


def _spread(moments: Moments, source: Vocabulary, wider: Vocabulary) -> Moments:
    """The moments of `wider`'s number terms. One that `source` lacks has no weight."""
    table = np.zeros((len(vars(moments)), wider.width))
    table[:, source.number_columns] = list(vars(moments).values())
    return Moments(*table[:, wider.number_columns])


def _pooled(a: Moments, b: Moments) -> Moments:
    """Chan's update, under which a column that is the same everywhere keeps a variance of 0."""
    total, gap = a.total + b.total, b.mean - a.mean
    share = b.total / np.where(total > 0, total, 1)
    squares = a.squares + b.squares + gap**2 * a.total * share
    mean = np.where(a.total > 0, a.mean + share * gap, b.mean)

    ours, theirs = np.array([a.low, a.high]), np.array([b.low, b.high])
    seen = np.vstack([np.where(a.total > 0, ours, theirs), np.where(b.total > 0, theirs, ours)])
    low, high = seen.min(axis=0), seen.max(axis=0)
    third = ((low < seen) & (seen < high)).any(axis=0)
    return Moments(total, mean, squares, *np.where(third, np.nan, [low, high]))
