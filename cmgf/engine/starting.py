"""A dense learner that has seen nothing."""

from typing import Any

import numpy as np

from cmgf.engine.drifting import DriftingLearner
from cmgf.engine.options import Options
from cmgf.engine.priors import Prior
from cmgf.engine.static import StaticLearner
from cmgf.features.vocabulary import INTERCEPT, Vocabulary
from refimpl import Gaussian
from refimpl.model.rates import RATES


def new_learner(options: Options, width: int, names: tuple[str, ...] | None) -> Any:
    """One for a table of these columns. It has the intercept, and gains other terms by `grow`."""
    kind = StaticLearner if options.drift == 0 else DriftingLearner
    members = len(RATES) if options.drift == "auto" else 1
    empty = (Gaussian(np.zeros(0), np.zeros((0, 0))),) * members
    none, prior = Vocabulary(width, names, ()), Prior.starting(options)
    learner = kind(options, none, prior, empty, np.ones(members), np.zeros(members))
    terms = (INTERCEPT,) if options.fit_intercept else ()
    learner.grow(Vocabulary(width, names, terms), np.zeros((0, width)))
    return learner
