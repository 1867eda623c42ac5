"""The mirror of `refimpl.methods`."""

from dataclasses import replace

import jax.numpy as jnp
from jax import lax

from accel import integrators
from accel.fast import kernel
from accel.linalg import diagonal, identity_like
from accel.model.arrays import JAX
from accel.model.settings import Settings
from accel.tilted import classes
from accel.tilted.matching import match_moments
from refimpl.gaussian import Predictor, Site
from refimpl.methods import IndependentClasses, MomentMatching
from refimpl.model.arrays import ABSENT, Array
from refimpl.model.families.base import Family
from refimpl.model.likelihood import Likelihood
from refimpl.model.rows import Rows


def site(settings: Settings, family: Family, row: Rows, predictor: Predictor) -> tuple[Site, Array]:
    """`Method.site` for one row, and its log Z if the settings ask for the evidence."""
    likelihood = Likelihood.of(JAX, family, row)
    if isinstance(settings.method, MomentMatching):
        found, log_z = match_moments(likelihood, *predictor)
    else:
        if isinstance(settings.method, IndependentClasses):
            found = _diagonal_site(likelihood, predictor)
        else:
            found = integrators.site(settings, likelihood, predictor)
        log_z = match_moments(likelihood, *predictor)[1] if settings.evidence else ABSENT
    found = Site(likelihood.masked(found.precision, 2), likelihood.masked(found.shift, 1))
    return found, likelihood.masked(log_z) if settings.evidence else ABSENT


def _diagonal_site(likelihood: Likelihood, predictor: Predictor) -> Site:
    variances = jnp.maximum(diagonal(predictor.variance), 0)
    (precisions, shift), _ = classes.match_moments(likelihood, predictor.mean, variances)
    return Site(precisions * identity_like(predictor.variance), shift)


def sites(
    family: Family, rows: Rows, predictors: Predictor, settings: Settings | None = None
) -> tuple[Site, Array]:
    """`site` for many rows, each on its own. The default is moment matching, with its log Z."""
    settings = settings or Settings.of(MomentMatching())

    def one(row: Rows, predictor: Predictor) -> tuple[Site, Array]:
        flat = Site(jnp.zeros_like(predictor.variance), jnp.zeros_like(predictor.mean))
        nothing = flat, jnp.zeros((), predictor.mean.dtype) if settings.evidence else ABSENT
        return lax.cond(
            jnp.isnan(row.y), lambda: nothing, lambda: site(settings, family, row, predictor)
        )

    return kernel.map_rows(one, replace(rows.without_inputs(), noise=None), predictors)
