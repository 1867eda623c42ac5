"""Replay: a filter that keeps some of its rows, and now and then revises their sites by EP.

`refimpl.model.replay` has the bookkeeping, which both back ends share: which rows are kept, and
when they are revised. This is the arithmetic.
"""

from collections.abc import Callable
from functools import partial
from typing import cast

from refimpl.beliefs.square_root import SquareRootGaussian
from refimpl.design import Design
from refimpl.gaussian import Belief, Gaussian, Site
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.families.base import Family
from refimpl.model.likelihood import Likelihood
from refimpl.model.records import Records
from refimpl.model.replay import SWEEPS, TOLERANCE, replayed
from refimpl.model.rows import Rows
from refimpl.models import GLM, Model
from refimpl.propagation import Matcher, SiteBatch, propagate
from refimpl.tilted.matching import match_moments


def with_replay(
    run: Callable[[Belief, Rows, tuple[str, ...]], tuple[Belief, Records]],
    model: Model,
    rows: Rows,
    names: tuple[str, ...],
    capacity: int,
) -> tuple[Belief, Records]:
    """What the filter `run` gives from a GLM's prior, when `capacity` of its rows are replayed."""
    return replayed(
        run, partial(revise, cast(GLM, model).family), model.prior, rows, names, capacity
    )


def revise(
    family: Family, belief: Belief, rows: Rows, sites: Site, match: Matcher | None = None
) -> tuple[Belief, Site, Array]:
    """A few sweeps of EP over `rows`, whose `sites` the belief holds along with any others.

    Returns the belief in the form that it came in, the new sites, and their cavities' variances.
    `match` stands in for `match_moments` on these rows, if it is given.
    """
    match = match or partial(match_moments, Likelihood.of(NUMPY, family, rows))
    batch = SiteBatch(Design(rows, family.predictor_shape), match, sites)
    start = SquareRootGaussian.of(belief)
    revised: Belief = propagate(batch, start, TOLERANCE, SWEEPS).change.over(start)
    if isinstance(belief, Gaussian):
        revised = Gaussian(revised.mean, revised.covariance)
    return revised, batch.sites, batch.latest.cavities.variance
