"""The one table of families' names."""

import numpy as np

from cmgf.responses.base import Response
from cmgf.responses.classes import Classes
from cmgf.responses.labels import Labels
from cmgf.responses.numeric import Counts, Fixed, Measurements, OverdispersedCounts, Proportions
from refimpl import Binomial, Family, InputError, NegativeBinomial, Poisson
from refimpl.model.arrays import NUMPY
from refimpl.model.families.binary import Successes
from refimpl.model.inspector import Inspector

NORMAL = Measurements()
POISSON = Counts(Poisson(), "poisson")
BINOMIAL = Proportions(Binomial(), "binomial")
NEGATIVE_BINOMIAL = OverdispersedCounts(NegativeBinomial(), "negative_binomial")
# The commands name a classifier by its family too. These two stand for any labels.
BERNOULLI = Classes(Labels((0, 1), declared=True))
CATEGORICAL = Classes(Labels((0, 1, 2), declared=True))

REGRESSIONS = {each.name: each for each in (NORMAL, POISSON, BINOMIAL, NEGATIVE_BINOMIAL)}
RESPONSES: dict[str, Response] = REGRESSIONS | {
    each.name: each for each in (BERNOULLI, CATEGORICAL)
}


def regression_of(family: object) -> Response:
    """The response for a regressor's `family`, which is a name or a `Family` object."""
    if isinstance(family, str) and family in REGRESSIONS:
        return REGRESSIONS[family]
    if not isinstance(family, Family):
        raise InputError(
            f"family must be one of {tuple(REGRESSIONS)} or a Family object, not {family!r}"
        )
    if family.predictor_shape:
        raise InputError("family must have one predictor a row; for classes use OnlineClassifier")
    family.checked(Inspector())
    if isinstance(family, Successes):
        return Proportions(family)
    probes = np.array([-1.0, 0.0, 2.0])
    return (
        Counts(family) if np.allclose(family.mean(NUMPY, probes), np.exp(probes)) else Fixed(family)
    )


def is_same_family(first: Response, second: Response) -> bool:
    """Whether a model that learnt under the first can go on under the second."""
    if first.labels or second.labels:
        return bool(first.labels and second.labels)
    ours, theirs = first.parameter, second.parameter
    if isinstance(ours, str) or isinstance(theirs, str):
        return ours == theirs
    return type(ours) is type(theirs) and repr(vars(ours)) == repr(vars(theirs))
