"""A classifier's labels, and the numbers that stand for them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from cmgf.arrays import Indices, Vector
from cmgf.features.record import Cached
from cmgf.limits import MAX_CLASSES
from refimpl import InputError, LimitError

Label = str | int | float | None

# What to call the second class while only one has been seen.
_PARTNERS = {0: 1, 1: 0, -1: 1, 2: 1, "yes": "no", "no": "yes", "true": "false", "false": "true"}


def distinct(y: np.ndarray) -> tuple[list[Label], Indices]:
    """The different labels in y, and each row's index among them."""
    if y.dtype.kind in "biuf" and len(y) and np.all((y == y.min()) | (y == y.max())):
        found, index = np.unique([y.min(), y.max()]).tolist(), 1 * (y != y.min())
    elif y.dtype.kind in "biufU":
        values, index = np.unique(y, return_inverse=True)
        found = values.tolist()
    else:
        codes: dict[Label, int] = {}
        index = np.array([codes.setdefault(label, len(codes)) for label in y.tolist()], int)
        found = [label.item() if isinstance(label, np.generic) else label for label in codes]
    for code, label in enumerate(found[: MAX_CLASSES + 1]):  # any more are refused by their number
        if not isinstance(label, str | int) and not (isinstance(label, float) and label % 1 == 0):
            continuous = isinstance(label, float) and np.isfinite(label)
            raise InputError(
                f"Unknown label type: y (row {np.argmax(index == code)}) is {label!r}, and a label "
                "must be text or a whole number. "
                + ("For a continuous y use OnlineRegressor" if continuous else "Drop or fill it")
            )
    return found, index


@dataclass(frozen=True, eq=False)
class Labels(Cached):
    """The labels, in the order of their codes. Three or more are always sorted."""

    known: tuple[Label, ...]
    declared: bool

    @classmethod
    def of(cls, labels: Iterable[Label], declared: bool) -> Self:
        labels = list(labels)
        if len(labels) > MAX_CLASSES:
            raise LimitError(
                f"y has {len(labels):,} classes, past the limit of {MAX_CLASSES}: group them, or "
                "if y is a quantity use OnlineRegressor"
            )
        if len({isinstance(label, str) for label in labels}) > 1:
            raise InputError(f"the labels mix text and numbers: {labels[:10]}")
        return cls(tuple(sorted(labels)), declared)  # type: ignore[type-var]

    @classmethod
    def coding(
        cls, labels: Self | None, y: np.ndarray, classes: ArrayLike | None
    ) -> tuple[Self, Vector]:
        """The labels after a batch, and its y as their codes."""
        found, index = distinct(y)
        stated = None if classes is None else cls.of(distinct(np.asarray(classes))[0], True)
        labels = labels or cls((), False)
        if stated:
            known = set(labels.known)
            if not (known == set(stated.known) if labels.declared else known <= set(stated.known)):
                raise InputError(f"classes is {stated.known}, but the model has {labels.known}")
        if not labels.declared:
            labels = labels._with(stated.known if stated else found, stated is not None)
        for code, label in enumerate(found):
            if label not in labels.codes:
                raise InputError(
                    f"y (row {np.argmax(index == code)}) is {label!r}, which is not among the "
                    f"classes {list(cls.of(labels.known, False).known)} that were declared"
                )
        return labels, np.array([labels.codes[label] for label in found], float)[index]

    def _with(self, labels: Iterable[Label], declared: bool) -> Self:
        """These labels too. A second one comes second, so that the first keeps its code."""
        new = [label for label in labels if label not in self.codes]
        if not (new or declared):
            return self
        whole = self.of([*self.known, *new], declared)
        if self.known and len(whole.known) == 2:
            return type(self)((*self.known, *new), declared)
        return whole

    def codes_in(self, later: Self) -> Indices:
        """The code that each of these labels has among some `later` ones."""
        return np.array([later.codes[label] for label in self.known], np.int64)

    @cached_property
    def codes(self) -> dict[Label, int]:
        return {label: code for code, label in enumerate(self.known)}

    @cached_property
    def padded(self) -> tuple[Label, ...]:
        """At least two labels. One that is yet to be seen, and cannot be guessed, is None."""
        if len(self.known) != 1:
            return self.known or (0, 1)
        label = self.known[0]
        kind: type = type(label)
        return label, kind(_PARTNERS[label]) if label in _PARTNERS else None

    @cached_property
    def order(self) -> list[int]:
        """The codes, in the sorted order of their labels."""
        if None in self.padded:
            return [0, 1]
        return [self.padded.index(label) for label in self.of(self.padded, False).known]
