"""refimpl's blocks give what its loop over the rows does."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmgf.engine.backends import SETTINGS
from refimpl import (
    Bernoulli,
    Binomial,
    Categorical,
    NegativeBinomial,
    Normal,
    Poisson,
    RandomWalk,
    beliefs,
    blocks,
    forward,
    sites,
)
from refimpl.model.checks import checked_rows
from refimpl.model.inspector import Inspector
from refimpl.model.results import recorded_sites
from tests.support import base, close, covariance, glm, random_glm, randoms

FAMILIES = [Bernoulli(), Binomial(5), Poisson(), NegativeBinomial(0.4), Normal(0.7), Categorical(3)]


def passes(model, y, inputs, runs=(blocks, forward), **options):
    model = model.checked(Inspector())
    rows = checked_rows(Inspector(), model, y, inputs, options)
    ends = [each.forward(model, SETTINGS, model.prior, rows) for each in runs]
    return [(belief.mean, belief.covariance, effects(records)) for belief, records in ends]


def effects(records):
    """The records, with each site as what it does to its predictor, which is what blocks settle."""
    site, means = recorded_sites(records), records["predictor_means"]
    variances = records["predictor_variances"]
    sizes = variances if variances.ndim == 1 else np.trace(variances, axis1=1, axis2=2)
    return records | {
        "site_precisions": site.precision.T * sizes,
        "site_shifts": sites.slopes(site, means).T * np.sqrt(sizes),
    }


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
@given(randoms, st.floats(-4, 4), st.sampled_from(["static", "root", "walk", "full walk"]))
def test_any_family_scale_and_dynamics(family, random, power, kind):
    size, rows = 3 * int(np.prod(family.predictor_shape)), int(random.choice([0, 7, 30, 200]))
    walks = {"walk": 0.01 * random.random(size), "full walk": covariance(random, size, 0.01)}
    dynamics = RandomWalk(walks[kind]) if kind in walks else None
    model, y, inputs = random_glm(random, family, dynamics, 10.0**power, 200)
    if kind == "root":
        model = replace(model, prior=beliefs.square_root(model.prior))
    options = {
        "times": np.cumsum(random.choice([0, 1, 3], rows)),
        "offsets": random.standard_normal((rows, *family.predictor_shape)),
        "weights": random.choice([0, 0.3, 1, 7], rows) if random.random() < 0.5 else None,
    }
    (mean, *ours), (wanted, *theirs) = passes(model, y[:rows], inputs[:rows], **options)
    sds = np.sqrt(theirs[0].diagonal())
    close([mean / sds, *ours], [wanted / sds, *theirs])


@pytest.mark.parametrize("variance", [0.0, 1e12])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_extreme_priors_units_and_rows_of_zeros(unit, variance):
    y, inputs = base(300)
    inputs[::7] = 0
    model = glm(Bernoulli(), 3, np.array([1, variance, 1]))
    ours, theirs = passes(model, y, inputs * [1, 1, unit])
    sds = np.sqrt(theirs[1].diagonal()) + 1e-300
    close(ours[0] / sds, theirs[0] / sds, 1e-7)
    close(ours[2]["log_predictives"], theirs[2]["log_predictives"], 1e-7)


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
def test_ordinary_rows_never_go_one_by_one(family, monkeypatch):
    monkeypatch.setattr(forward, "forward", None)
    data = random_glm(np.random.default_rng(0), family, scale=0.1, rows=360)
    ((*_, records),) = passes(*data, runs=[blocks])
    assert len(records["log_predictives"]) == 360
