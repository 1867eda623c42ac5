"""One pass of EP over some rows, a batch at a time.

A pass revises every site against one belief and sums them, so the batches are independent of each
other, and may be on different machines.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np

from cmgf.arrays import Floats, Vector
from cmgf.kernel.rules import site_matcher
from cmgf.learning import noise
from cmgf.learning.binding import designed
from cmgf.learning.replay import memory_capacity
from cmgf.learning.rows import chunks
from cmgf.learning.state import State
from refimpl import Site, SquareRootGaussian
from refimpl.design import Design, Factor
from refimpl.model.damping import toward
from refimpl.model.replay import Memory
from refimpl.model.rows import Rows
from refimpl.propagation import revise

_MOST_ROWS_FOR_WHITENING = 4096


class Step(NamedTuple):
    """What a pass works from. `distance` is how far the pass before moved the posterior."""

    number: int
    belief: SquareRootGaussian
    damping: float
    distance: float


class Totals(NamedTuple):
    """Sums over rows, so those of two sets of rows add up."""

    factor: Factor  # the product of their sites
    rows: int = 0
    evidence: float = 0.0  # their part in EP's log evidence
    misfit: float = 0.0  # of a Normal y; see `RowsFactor`
    scores: Vector | float = 0.0  # of a negative binomial's dispersion; see `noise.scores`

    def plus(self, other: "Totals") -> "Totals":
        """The totals of these rows and of the `other` ones together."""
        return Totals(
            self.factor.times(other.factor),
            self.rows + other.rows,
            self.evidence + other.evidence,
            self.misfit + other.misfit,
            self.scores + other.scores,
        )


def flat_factor(size: int) -> Factor:
    """The factor of no rows, over so many weights."""
    return Factor(np.zeros((size, size)), np.zeros(size))


def pieces(state: State, batches: Iterable[Rows]) -> Iterator[Rows]:
    """The batches, in pieces whose inputs and sites stay small."""
    extra_numbers = state.encoder.size - state.encoder.width + state.response.blocks**2
    # Whitening a piece's factor takes about as long as revising one row for each weight.
    fewest = min(4 * state.size, _MOST_ROWS_FOR_WHITENING)
    return (piece for rows in batches for piece in chunks(rows, extra_numbers, fewest))


class Pass:
    """One pass over some rows, which replaces their sites in `store`."""

    def __init__(self, state: State, step: Step, store: IO[bytes]) -> None:
        self.state, self.step, self.store = state, step, store
        self.totals = Totals(flat_factor(state.size))
        self.memory: Memory | None = None
        store.seek(0)

    def add(self, rows: Rows) -> None:
        """Revise the sites of some rows of coded cells, and add them to the totals."""
        state, belief, response = self.state, self.step.belief, self.state.response
        design = Design(designed(state, rows), state.family.predictor_shape)
        # A row of weight w > 1 stands for w copies, each with its own site, as repeated rows are.
        copies = np.ones(len(rows)) if rows.weights is None else np.maximum(rows.weights, 1)
        copy = replace(rows, weights=None if rows.weights is None else rows.weights / copies)
        match = site_matcher(state.family, copy)

        if response.is_gaussian:
            # A Normal's sites are exact against any predictor, so they need no store or damping.
            sites, _ = match(np.zeros(len(rows)), np.zeros(len(rows)))
            revision = revise(design, match, sites, belief)
        else:
            position, old = self.store.tell(), self._stored(len(rows))
            revision = revise(design, match, old, belief)
            sites = toward(old, revision.sites, self.step.damping)
            self.store.seek(position)
            self.store.write(sites.precision.tobytes() + sites.shift.tobytes())

        means, cavities = revision.predictors.mean, revision.cavities
        whole = Site(*((copies * part.T).T for part in sites))
        evidence = float(copies @ revision.log_evidences())
        own = Totals(design.product(whole, means, belief.root), len(rows), evidence)
        if response.is_gaussian:
            own = own._replace(misfit=float(whole.precision @ (rows.y - means) ** 2))
        elif response.noise_name:
            scores = noise.scores(response, state.noises[0], copy, *cavities)
            own = own._replace(scores=scores @ copies)
        self.totals = self.totals.plus(own)

        if capacity := memory_capacity(state):
            scored = Memory.scored(rows, whole, cavities.variance)
            self.memory = scored.offered_to(self.memory, capacity)

    def _stored(self, count: int) -> Site:
        """The next sites in the store. They are flat in the first pass."""
        shape = self.state.family.predictor_shape
        flat = Site(np.zeros((count, *shape, *shape)), np.zeros((count, *shape)))
        return flat if self.step.number == 1 else Site(*map(self._read, flat))

    def _read(self, flat: Floats) -> Floats:
        data = self.store.read(flat.nbytes)
        # A source that has grown runs past the store. It is refused when the pass has counted it.
        return np.frombuffer(data).reshape(flat.shape) if len(data) == flat.nbytes else flat
