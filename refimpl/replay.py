"""Replay: a filter that keeps a sample of its rows, and now and then revises their sites by EP.

A remembered row stands for some number c of the stream's rows, itself among them. When its site
changes from t to t', theirs are taken to change alike:

    belief <- belief x (t' / t)^c

Over the draws of the sample, that is on average what revising all the rows would do. A cavity
removes the row's own site once. What the draw got wrong is added to the last covariance.

`refimpl.model.sampling` and `refimpl.model.replay` have the bookkeeping, which both back ends
share: which rows are kept, and when they are revised. This is the arithmetic.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import cast

import numpy as np

from refimpl import propagation
from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.design import Design, Factor
from refimpl.gaussian import Belief, Gaussian, Site
from refimpl.linalg import cholesky
from refimpl.model.arrays import NUMPY, Matrix, Vector
from refimpl.model.damping import move_of, toward
from refimpl.model.families.base import Family
from refimpl.model.likelihood import Likelihood
from refimpl.model.records import Records
from refimpl.model.replay import (
    HALVINGS,
    LEAST_PRECISION_LEFT,
    MOST_MOVE,
    SAFE_DISTANCE,
    SWEEPS,
    TOLERANCE,
    Arithmetic,
    Revised,
    Run,
    replayed,
)
from refimpl.model.rows import Rows
from refimpl.model.sampling import Sample, raised, ratio_of
from refimpl.models import GLM, Model
from refimpl.propagation import Matcher, Revision, SiteSource, propagate
from refimpl.tilted.matching import match_moments


def with_replay(
    run: Run, model: Model, rows: Rows, names: tuple[str, ...], capacity: int
) -> tuple[Belief, Records]:
    """What the filter `run` gives from a GLM's prior, when `capacity` of its rows are replayed."""
    family = cast(GLM, model).family
    arithmetic = Arithmetic(partial(revise, family), partial(widen, family))
    return replayed(run, arithmetic, model.prior, rows, names, capacity)


def revise(
    family: Family,
    belief: Belief,
    sample: Sample,
    powers: Vector,
    match: Matcher | None = None,
    design: Design | None = None,
) -> Revised:
    """A few sweeps of EP over a `sample` of the rows that the belief holds.

    The belief takes each site's change to these `powers`, and keeps the form that it came in.
    If they are given, `match` stands in for `match_moments` on these rows, and `design` for theirs.
    """
    match = match or partial(match_moments, Likelihood.of(NUMPY, family, sample.rows))
    design = design or Design(sample.rows, family.predictor_shape)
    source = SampledSites(design, match, sample.sites, powers)
    start = SquareRootGaussian.of(belief)
    end = propagate(source, start, TOLERANCE, SWEEPS)
    posterior = _in_form_of(belief, end.change.over(start))
    return Revised(posterior, source.sites, source.latest.cavities.variance, end.has_settled)


@dataclass(eq=False)
class SampledSites(SiteSource):
    """Rows whose sites' changes count `powers` times. `latest` is the last sweep's revision."""

    design: Design
    match: Matcher
    sites: Site
    powers: Vector
    latest: Revision = field(init=False)

    def sweep(self, belief: SquareRootGaussian, damping: float) -> Factor:
        old = self.sites
        self.latest = propagation.revise(self.design, self.match, old, belief)
        new = self.latest.sites
        ratio = raised(ratio_of(new, old), self.powers)
        whole = self.design.product(ratio, self.latest.predictors.mean, belief.root)

        # After a turn in the stream, sites are matched far from where the weights will settle.
        share = damping
        for _ in range(HALVINGS):
            if self._is_short(Factor(share * whole.precision, share * whole.shift), belief.root):
                break
            share /= 2
        self.sites = toward(old, new, share)
        return Factor(share * whole.precision, share * whole.shift)

    def _is_short(self, step: Factor, root: Matrix) -> bool:
        """Whether the sites still say much the same after the belief has taken this step."""
        if np.linalg.norm(move_of(NUMPY, *step)) < SAFE_DISTANCE:
            return True
        identity = np.eye(len(root))
        try:
            np.linalg.cholesky((1 - LEAST_PRECISION_LEFT) * identity + step.precision)
        except np.linalg.LinAlgError:
            return False
        moves = self.design.times(root @ np.linalg.solve(identity + step.precision, step.shift))
        variances = self.latest.predictors.variance
        if moves.ndim == 2:
            variances = variances.diagonal(axis1=1, axis2=2)
        return bool(np.sum(moves**2 / (MOST_MOVE**2 + variances)) <= len(moves))


def error_variance(family: Family, belief: SquareRootGaussian, sample: Sample) -> Matrix:
    """The mean square of the error in the belief's mean, in the coordinates that make it white.

    With g and b the gradients of the logs of a row's `noises` and `arrears`, it is

        sum of count g g'  +  (sum of count b) (sum of count b)'
    """
    design = Design(sample.rows, family.predictor_shape)
    means = design.predictors(belief.mean)
    noises, arrears = sample.noises, raised(sample.arrears, sample.counts)
    noise_slopes = noises.shift - Design.rowwise(noises.precision, means)
    arrears_slopes = arrears.shift - Design.rowwise(arrears.precision, means)
    columns = noise_slopes.reshape(len(sample), -1, 1)
    squares = sample.counts[:, None, None] * columns * columns.mT
    variance, bias = design.factor(squares, arrears_slopes, belief.root)
    return variance + np.outer(bias, bias)


def widen(family: Family, belief: Belief, sample: Sample) -> Belief:
    """The belief with the sample's `error_variance` added to its own."""
    white = SquareRootGaussian.of(belief)
    spread = cholesky(np.eye(len(white.mean)) + error_variance(family, white, sample))
    return _in_form_of(belief, SquareRootGaussian(white.mean, white.root @ spread))


def _in_form_of(original: Belief, belief: SquareRootGaussian) -> Belief:
    return Gaussian(belief.mean, belief.covariance) if isinstance(original, Gaussian) else belief
