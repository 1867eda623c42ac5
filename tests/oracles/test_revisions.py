"""Replay's bookkeeping and EP's damping, which both back ends share, beside independent answers."""

import math

import numpy as np
import pytest
from scipy.special import expit

from refimpl import GLM, Bernoulli, ConvergenceError, Gaussian
from refimpl.model import damping, replay
from tests.support import REF, base, both

NODES = np.linspace(-12, 12, 1201)


def tilted_site(label, mean, variance):
    """A logistic label's moment-matched precision and shift, by the trapezium rule."""
    a = mean + math.sqrt(variance) * NODES
    mass = np.exp(-(NODES**2) / 2) * expit((2 * label - 1) * a)
    centre = np.average(a, weights=mass)
    spread = np.average((a - centre) ** 2, weights=mass)
    return np.array([1 / spread - 1 / variance, centre / spread - mean / variance])


class PlainReplay:
    """Replay as docs/mathematics.md words it, a row at a time, with nothing from the library."""

    def __init__(self, y, inputs, variance=1.0):
        self.y, self.inputs, self.variance = y, inputs, variance
        self.sites = np.zeros((len(y), 2))
        self.scores = {}  # of the rows that are remembered

    def posterior(self):
        x = self.inputs
        precision = np.eye(x.shape[1]) / self.variance + (x.T * self.sites[:, 0]) @ x
        covariance = np.linalg.inv(precision)
        return covariance @ x.T @ self.sites[:, 1], covariance

    def match(self, row):
        self.sites[row] = 0
        (mean, covariance), x = self.posterior(), self.inputs[row]
        self.sites[row] = tilted_site(self.y[row], x @ mean, x @ covariance @ x)
        self.scores[row] = self.sites[row, 0] * (x @ covariance @ x)

    def revise(self):
        for _ in range(200):
            before = self.sites.copy()
            for row in self.scores:
                self.match(row)
            if np.allclose(self.sites, before, rtol=1e-11, atol=1e-13):
                return
        raise AssertionError("sequential EP did not settle")

    def run(self, capacity, due):
        for row in range(len(self.y)):
            self.match(row)
            if len(self.scores) > capacity:
                del self.scores[min(self.scores, key=self.scores.get)]
            if row + 1 in due:
                self.revise()
        self.revise()
        return self.posterior()


def assert_same_gaussian(belief, mean, covariance, tolerance):
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    assert np.abs(whiten @ (belief.mean - mean)).max() < tolerance
    assert np.abs(whiten @ belief.covariance @ whiten.T - np.eye(len(mean))).max() < tolerance


@pytest.mark.parametrize("capacity", [1, 10, 200])
def test_replay_keeps_and_revises_the_rows_that_it_should(capacity, monkeypatch):
    # Settled revisions do not depend on how EP got there, so only the bookkeeping is left.
    monkeypatch.setattr("refimpl.replay.TOLERANCE", 1e-10)
    monkeypatch.setattr("refimpl.replay.SWEEPS", 300)
    y, inputs = base(rows=120)
    model = GLM(Bernoulli(), Gaussian(np.zeros(3), 1.0))
    run = REF.filter(model, y, inputs, replay=capacity, keep="last")
    expected = PlainReplay(y, inputs).run(capacity, due={16, 21, 28, 37, 49, 64, 84, 110})
    assert_same_gaussian(run.posterior, *expected, 1e-6)


def test_of_equal_rows_replay_keeps_the_earliest():
    rows = replay.Rows(np.arange(6.0), np.ones((6, 1)))
    sites = replay.Site(np.array([1.0, 3, 2, 2, 2, 5]), np.zeros(6))
    first, second = (
        replay.Memory.scored(rows, sites, np.ones(6)).take(np.array(part))
        for part in ([0, 1, 2], [3, 4, 5])
    )
    kept = second.offered_to(first.offered_to(None, 4), 4)
    assert kept.rows.y.tolist() == [1, 2, 3, 5]


def swinging_rows():
    """Every row says the same under a vague prior, so all correct the same error at once."""
    return GLM(Bernoulli(), Gaussian(np.zeros(1), 1e4)), np.ones(200), np.ones((200, 1))


@both
def test_damping_settles_sweeps_that_swing(back):
    model, y, inputs = swinging_rows()
    sequential = PlainReplay(y, inputs, variance=1e4)
    expected = sequential.run(len(y), due=())
    fit = back.ep(model, y, inputs)
    assert_same_gaussian(fit.posterior, *expected, 1e-4)


def test_without_damping_those_sweeps_never_settle(monkeypatch):
    monkeypatch.setattr(damping, "_LEAST_SHARE", 1.0)
    with pytest.raises(ConvergenceError):
        REF.ep(*swinging_rows())
