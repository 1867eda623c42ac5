"""The two-cluster study, against dynamax 1.0.3's filters and the exact posterior."""

import json

import numpy as np
import pytest

from cmgf.accuracy import divergence, exact_by_grid
from refimpl import EKF, UKF, Bernoulli, GaussHermite, Gaussian
from tests.support import REF, REFERENCE, both, close, glm, logistic, nonlinear, two_clusters

ANSWERS = json.loads((REFERENCE / "two_clusters.json").read_text())
FILTERS = {
    "EKF": EKF(),
    "UKF(alpha=sqrt(3), beta=2, kappa=1)": UKF(alpha=3**0.5, beta=2, kappa=1),
    "GaussHermite(5)": GaussHermite(5),
}


def answer(entry):
    return Gaussian(np.array(entry["mean"]), np.array(entry["covariance"]))


@both
@pytest.mark.parametrize("name", FILTERS)
def test_the_three_filters(back, name):
    run = back.filter(logistic(), *two_clusters(), FILTERS[name], evidence=False)
    for rows, entry in ANSWERS[name]["after_rows"].items():
        at = int(rows) - 1
        close(Gaussian(run.filtered_means[at], run.filtered_covariances[at]), answer(entry), 4e-7)


@both
def test_laplace(back):
    fit = back.laplace(glm(Bernoulli(), 3), *two_clusters())
    close(Gaussian(fit.posterior.mean, fit.posterior.covariance), answer(ANSWERS["laplace"]), 1e-9)
    assert fit.marginal_loglik == pytest.approx(ANSWERS["laplace"]["log_evidence"], abs=1e-8)


@both
def test_replay_and_ep_are_ten_times_closer_than_laplace(back):
    exact, data = answer(ANSWERS["exact"]), (glm(Bernoulli(), 3), *two_clusters())
    bar = divergence(exact, answer(ANSWERS["laplace"])) / 10
    assert divergence(exact, back.filter(*data, replay=2048, keep="last").posterior) < bar
    assert divergence(exact, back.ep(*data).posterior) < bar
    assert back.ep(*data).marginal_loglik == pytest.approx(
        ANSWERS["exact"]["log_evidence"], abs=0.01
    )


def test_the_yardstick_is_exact():
    posterior, evidence = exact_by_grid(glm(Bernoulli(), 3), *two_clusters())
    close([posterior, evidence], [answer(ANSWERS["exact"]), ANSWERS["exact"]["log_evidence"]], 1e-6)


def test_the_evidence_is_of_the_labels_not_of_a_gaussian():
    y, inputs = (column[:100] for column in two_clusters())
    general, projected = (
        REF.filter(model, y, inputs, EKF()) for model in (logistic(), glm(Bernoulli(), 3))
    )
    assert general.marginal_loglik == pytest.approx(projected.marginal_loglik, abs=0.01)
    assert general.gaussian_loglik > general.marginal_loglik + 10


@both
@pytest.mark.parametrize("name", FILTERS)
def test_the_smoother_on_a_nonlinear_model(back, name):
    model, y, inputs = nonlinear(np.random.default_rng(0))
    run = back.smooth(model, np.nan_to_num(y), inputs, FILTERS[name], evidence=False)
    entry = json.loads((REFERENCE / "nonlinear_smoother.json").read_text())[name]
    close(Gaussian(run.smoothed_means, run.smoothed_covariances), answer(entry), 1e-6)
