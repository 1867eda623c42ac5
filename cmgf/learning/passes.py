"""One pass of EP over some rows, a batch at a time.

A pass revises every site against one belief and sums them, so the batches are independent of each
other, and may be on different machines.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np

from cmgf.arrays import Floats, Matrix, Vector
from cmgf.kernel.batches import CompiledDesign, design_for, divide_out_classes
from cmgf.learning import noise
from cmgf.learning.binding import design_of, matcher, scaled
from cmgf.learning.grouped.factors import Grouped, Sums
from cmgf.learning.replay import memory_capacity
from cmgf.learning.rows import chunks
from cmgf.learning.state import State
from refimpl import Site, SquareRootGaussian
from refimpl.design import Factor
from refimpl.gaussian import Predictor
from refimpl.model.damping import toward
from refimpl.model.replay import Memory
from refimpl.model.rows import Rows
from refimpl.propagation import Matcher, Revision, divide_out

_MOST_ROWS_FOR_WHITENING = 4096
_MOST_GROUPED = 2**21  # numbers, in the inputs of a piece for all its classes


class Step(NamedTuple):
    """What a pass works from. `distance` is how far the pass before moved the posterior."""

    number: int
    belief: SquareRootGaussian | Grouped
    damping: float
    distance: float


class Totals(NamedTuple):
    """Sums over rows, and one maximum, so those of two sets of rows combine."""

    factor: Factor | Sums  # the product of their sites
    rows: int = 0
    evidence: float = 0.0  # their part in EP's log evidence
    misfit: float = 0.0  # of a Normal y; see `RowsFactor`
    scores: Vector | float = 0.0  # of a negative binomial's dispersion; see `noise.scores`
    wild_rows: int = 0
    sensitivity: float = 0.0  # the greatest of the rows'; see `_sensitivities`

    def plus(self, other: "Totals") -> "Totals":
        """The totals of these rows and of the `other` ones together."""
        return Totals(
            self.factor.times(other.factor),  # type: ignore[arg-type]
            self.rows + other.rows,
            self.evidence + other.evidence,
            self.misfit + other.misfit,
            self.scores + other.scores,
            self.wild_rows + other.wild_rows,
            max(self.sensitivity, other.sensitivity),
        )


def flat_factor(size: int) -> Factor:
    """The factor of no rows, over so many weights."""
    return Factor(np.zeros((size, size)), np.zeros(size))


def pieces(state: State, batches: Iterable[Rows]) -> Iterator[Rows]:
    """The batches, in pieces whose inputs and sites stay small."""
    blocks, size = state.response.blocks, max(state.encoder.size, 1)
    if state.encoder.groups:
        return (
            piece
            for rows in batches
            for piece in chunks(rows, blocks * size, most=_MOST_GROUPED // (blocks * size) + 1)
        )
    extra_numbers = size - state.encoder.width + blocks**2
    # Whitening a piece's factor takes about as long as revising one row for each weight.
    fewest = min(4 * state.size, _MOST_ROWS_FOR_WHITENING)
    return (piece for rows in batches for piece in chunks(rows, extra_numbers, fewest))


class Pass(ABC):
    """One pass over some rows, which replaces their sites in `store`."""

    def __init__(self, state: State, step: Step, store: IO[bytes]) -> None:
        self.state, self.step, self.store = state, step, store
        self.memory: Memory | None = None
        self._totals = Totals(flat_factor(0))  # of all but the factor
        self._position = 0  # of the latest rows, among all that the pass and its like are given
        store.seek(0)

    @property
    def rows(self) -> int:
        """How many have been added."""
        return self._totals.rows

    def totals(self) -> Totals:
        """The sums over the rows that have been added."""
        return self._totals._replace(factor=self._product())

    @abstractmethod
    def _product(self) -> Factor | Sums:
        """The product of all the sites that `_multiply` has been given."""

    @abstractmethod
    def _flat_sites(self, count: int) -> Site:
        """Sites of zero for so many rows."""

    @abstractmethod
    def _predictors(self, rows: Rows, inputs: Matrix, sites: Site) -> Predictor:
        """The rows' predictors under the belief, which holds these sites of theirs."""

    @abstractmethod
    def _multiply(self, rows: Rows, sites: Site, revision: Revision) -> None:
        """Add to the product the sites of the rows that `_predictors` was last given."""

    def add(self, rows: Rows, position: int | None = None) -> None:
        """Revise the sites of some rows of coded cells, and add them to the totals.

        `position` counts the rows before them, if another pass has taken some of those.
        """
        self._position = self.rows if position is None else position
        state, response = self.state, self.state.response
        design = design_of(state, rows.inputs)
        # A row of weight w > 1 stands for w copies, each with its own site, as repeated rows are.
        copies = np.ones(len(rows)) if rows.weights is None else np.maximum(rows.weights, 1)
        copy = replace(rows, weights=None if rows.weights is None else rows.weights / copies)
        match, place = matcher(state, copy, design.trusts), self.store.tell()

        # A Normal's sites are exact against any predictor, so they need no store or damping.
        is_exact, flat = response.is_gaussian, self._flat_sites(len(rows))
        sites = match(flat.shift, flat.precision)[0] if is_exact else self._stored(flat)
        predictors = self._predictors(rows, design.inputs, sites)
        if is_exact or self.step.number > 1:
            revision, of_sites = _revision(sites, predictors, match)
        else:
            revision, of_sites = _first_revision(sites, predictors, match)
        if not is_exact:
            damping = self.step.damping
            sites = revision.sites if damping == 1 else toward(sites, revision.sites, damping)
            self.store.seek(place)
            for part in sites:
                self.store.write(np.ascontiguousarray(part).data)

        whole = sites if rows.weights is None else scaled(sites, copies)
        self._multiply(rows, whole, revision)
        # Independent classes have a site each, and one log Z between them.
        evidence = float(copies @ revision.log_z + np.sum(copies @ of_sites.reshape(len(rows), -1)))
        wild_rows = int(np.count_nonzero(design.trusts < 1))
        sensitivity = float(_sensitivities(whole, predictors, is_exact).max(initial=0))
        own = Totals(flat_factor(0), len(rows), evidence, 0.0, 0.0, wild_rows, sensitivity)
        if is_exact:
            own = own._replace(misfit=float(whole.precision @ (rows.y - predictors.mean) ** 2))
        elif response.noise_name:
            untempered = revision.log_z / np.maximum(design.trusts, np.finfo(float).tiny)
            scores = noise.scores(response, state.noises[0], copy, *revision.cavities, untempered)
            own = own._replace(scores=scores @ (copies * design.trusts))
        self._totals = self._totals.plus(own)

    def _stored(self, flat: Site) -> Site:
        """The next sites in the store. They are flat in the first pass."""
        return flat if self.step.number == 1 else Site(*map(self._read, flat))

    def _read(self, flat: Floats) -> Floats:
        data = self.store.read(flat.nbytes)
        # A source that has grown runs past the store. It is refused when the pass has counted it.
        return np.frombuffer(data).reshape(flat.shape) if len(data) == flat.nbytes else flat


def _revision(sites: Site, predictors: Predictor, match: Matcher) -> tuple[Revision, Vector]:
    """The sites' revision, and the part in its `log_evidences` of each but for log Z."""
    if predictors.mean.ndim == 1:
        slopes, others, cavities = divide_out(sites, predictors)
        revision = Revision(slopes, others, predictors, cavities, *match(*cavities))
        return revision, revision._replace(log_z=np.zeros(())).log_evidences()
    found = divide_out_classes(sites, predictors)
    cavities = Predictor(found.cavity_means, found.cavity_variances)
    revision = Revision(found.slopes, found.others, predictors, cavities, *match(*cavities))
    return revision, found.log_evidences


def _first_revision(flat: Site, predictors: Predictor, match: Matcher) -> tuple[Revision, Vector]:
    """The same when the rows' sites in the belief are unknown, so that none is divided out.

    The parts of the evidence make up for that, to first order in each row's leverage.
    """
    sites, log_z = match(*predictors)
    means, variances = predictors
    slopes = sites.shift - CompiledDesign.rowwise(sites.precision, means)
    pulls = _inner(slopes, CompiledDesign.rowwise(variances, slopes))
    identity = np.eye(means.shape[1]) if means.ndim > 1 else np.ones(())
    revision = Revision(flat.shift, identity, predictors, predictors, sites, log_z)
    return revision, (_inner(variances, sites.precision) - pulls) / 2


def _sensitivities(sites: Site, predictors: Predictor, is_exact: bool) -> Vector:
    """Each site's leverage plus, unless it is exact, its predictor's variance.

    Its root is about the share of an error in the belief that the revised site passes on.
    """
    variances = predictors.variance
    leverages = _inner(variances, sites.precision)
    if is_exact:
        return leverages
    if variances.ndim == 1:
        return leverages + variances
    # What all the classes' predictors share has no effect on y.
    classes = variances.shape[1]
    return leverages + variances.reshape(-1, classes**2) @ (np.eye(classes) - 1 / classes).ravel()


def _inner(first: Floats, second: Floats) -> Vector:
    """For each row, the sum of the products of its elements."""
    if first.ndim == 1:
        return first * second
    return np.vecdot(first.reshape(len(first), -1), second.reshape(len(first), -1))


class DensePass(Pass):
    """A pass under a dense belief. It also picks the rows that replay is to remember."""

    def __init__(self, state: State, step: Step, store: IO[bytes]) -> None:
        super().__init__(state, step, store)
        assert isinstance(step.belief, SquareRootGaussian)
        self._belief, self._factor = step.belief, flat_factor(state.size)

    def _product(self) -> Factor:
        return self._factor

    def _flat_sites(self, count: int) -> Site:
        shape = self.state.family.predictor_shape
        return Site(np.zeros((count, *shape, *shape)), np.zeros((count, *shape)))

    def _predictors(self, rows: Rows, inputs: Matrix, sites: Site) -> Predictor:
        design = self._design = design_for(
            replace(rows, inputs=inputs), self.state.family.predictor_shape
        )
        return Predictor(design.predictors(self._belief.mean), design.variances(self._belief.root))

    def _multiply(self, rows: Rows, sites: Site, revision: Revision) -> None:
        product = self._design.product(sites, revision.predictors.mean, self._belief.root)
        self._factor = self._factor.times(product)
        if capacity := memory_capacity(self.state):
            memory = replace(self.memory or Memory(capacity), count=self._position)
            self.memory = memory.after(Memory.scored(rows, sites, revision.cavities.variance))
