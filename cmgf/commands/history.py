"""How the learning went, in sums and snapshots whose size does not grow with the rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import xlogy

from cmgf.arrays import Floats
from cmgf.commands.baseline import Baseline
from cmgf.estimators.summary import SummaryRow
from cmgf.limits import FEW_LEVELS
from cmgf.responses.base import Response
from cmgf.tables.schema import Arguments

MAX_STAGES = 64
_FEWEST_ROWS = 16


@dataclass
class History:
    """The rows fall into stages of `stride` rows. When there are too many, neighbours merge.

    A stage's `sums` are its rows, their weight, their log loss, and then either the baseline's loss
    or each class's weight. A full stage ends with a snapshot of each weight's mean and sd.
    `bins` hold the weight, predictions and outcomes of rows with like predictions.
    """

    stride: int = _FEWEST_ROWS
    rows: int = 0
    sums: list[list[float]] = field(default_factory=list)
    terms: list[str] = field(default_factory=list)
    snapshots: list[list[list[float]]] = field(default_factory=list)
    bins: dict[str, list[float]] = field(default_factory=dict)
    baseline: list[float] = field(default_factory=list)
    unit: list[float] = field(default_factory=list)

    def expect(self, rows: int) -> None:
        """Start with stages long enough for this many rows."""
        while not self.rows and self.stride * MAX_STAGES < rows:
            self.stride *= 2

    @property
    def rows_left_in_stage(self) -> int:
        return self.stride - self.rows % self.stride

    def add_labels(self, outcomes: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> None:
        """Record one-hot `outcomes`, and the probabilities that were `predicted` before each."""
        outcomes = outcomes.astype(float)
        chances = np.maximum(np.einsum("tc,tc->t", predicted, outcomes), np.finfo(float).tiny)
        self._add(weights, -weights @ np.log(chances), weights @ outcomes)
        if outcomes.shape[1] == 2:
            outcomes, predicted = outcomes[:, 1:], predicted[:, 1:]
        shares = predicted.clip(1e-6, 1 - 1e-6)
        places = 4 * np.log(shares / (1 - shares))  # several times as quick as SciPy's logit
        self._bin(places, weights[:, None], predicted, outcomes)

    def add_classes(self, old: Sequence[object], new: Sequence[object]) -> None:
        """Give each stage a weight of zero for the classes that are among the `new` ones alone."""
        for stage in self.sums:
            weights = dict(zip(old, stage[3:], strict=True))
            stage[3:] = [weights.get(label, 0.0) for label in new]

    def add_values(
        self,
        response: Response,
        given: Arguments,
        predicted: np.ndarray,
        weights: np.ndarray,
        scores: np.ndarray,
    ) -> None:
        """Record a regressor's rows, their `predicted` means, and their weighted `scores`."""
        y = given["y"]
        baseline = Baseline.from_json(self.baseline)
        sizes = given.get("trials", given.get("exposure", np.ones(len(y))))
        base_scores = baseline.learn_then_score(response, y, sizes, weights)
        if response.is_gaussian:
            # Until the noise has a scale, one row's density can outweigh thousands.
            weights = weights * (self.rows + np.arange(len(y)) >= _FEWEST_ROWS)
        used = weights > 0
        self._add(weights, -scores[used].sum(), [-weights[used] @ base_scores[used]])
        self.baseline = baseline.to_json()
        target = baseline.target
        self.unit = self.unit or [float(target.mean[0]), float(target.variance[0]) ** 0.5 or 1.0]
        distances = (predicted - self.unit[0]) / self.unit[1]
        self._bin(16 * np.arcsinh(distances.clip(-1e9, 1e9)), weights, predicted, y)

    def _add(self, weights: np.ndarray, loss: float, rest: Iterable[float]) -> None:
        sums = np.array([len(weights), weights.sum(), loss, *rest])
        if self.rows % self.stride:
            sums += self.sums.pop()
        self.sums.append(sums.tolist())
        self.rows += len(weights)

    def _bin(self, places: Floats, weights: Floats, predicted: Floats, outcomes: Floats) -> None:
        first = int(places.min()) - 1
        index = (places - first).astype(int).ravel()
        parts = np.broadcast_arrays(weights, weights * predicted, weights * outcomes)
        totals = np.column_stack([np.bincount(index, part.ravel()) for part in parts])
        for i in np.flatnonzero(totals[:, 0]):
            key = str(first + i)
            self.bins[key] = (totals[i] + self.bins.get(key, 0.0)).tolist()

    def end_stage(self, weights: list[SummaryRow]) -> None:
        """Keep the weights, to the digits that a chart needs."""
        named = self.follow_only(weights)
        self.terms = list(dict.fromkeys([*self.terms, *named]))
        pairs = ([named[t]["mean"], named[t]["sd"]] if t in named else [] for t in self.terms)
        self.snapshots.append([[float(f"{x:.3g}") for x in pair] for pair in pairs])
        if len(self.sums) == 2 * (MAX_STAGES // 2 + 1):
            self.sums = np.add(self.sums[::2], self.sums[1::2]).tolist()
            self.snapshots = self.snapshots[1::2]
            self.stride *= 2

    def follow_only(self, weights: list[SummaryRow]) -> dict[str, SummaryRow]:
        """Forget all but these weights, and return those that are to have paths, by their labels.

        The levels of a column of many have none, since a saved model is not to name its ids.
        """
        levels = {(weight["column"], weight["level"]) for weight in weights}
        counts = Counter(column for column, level in levels if level is not None)
        named = {label(w): w for w in weights if counts[w["column"] or ""] <= FEW_LEVELS}
        kept = [j for j, term in enumerate(self.terms) if term in named]
        if len(kept) < len(self.terms):
            self.terms = [self.terms[j] for j in kept]
            self.snapshots = [
                [taken[j] for j in kept if j < len(taken)] for taken in self.snapshots
            ]
        return named

    def losses(self, labelled: bool) -> np.ndarray:
        """Each stage's rows, their weight, and the model's and the base rate's total loss."""
        sums = np.array(self.sums)
        if labelled:
            counts = sums[:, 3:]
            sums[:, 3] = -xlogy(counts, counts.sum(axis=0) / (counts.sum() or 1)).sum(axis=1)
        return sums[:, :4]


def label(weight: SummaryRow) -> str:
    """A name for one row of an estimator's summary."""
    return weight["term"] if weight["class"] is None else f"{weight['class']}: {weight['term']}"
