"""Replay's bookkeeping and EP's damping, which both back ends share, beside independent answers."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import expit

from refimpl import GLM, Bernoulli, ConvergenceError, Gaussian, Site
from refimpl.model import damping
from refimpl.model.rows import Rows
from refimpl.model.sampling import Memory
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
    """Replay as docs/replay.md words it, a row at a time, with nothing from the library."""

    def __init__(self, y, inputs, variance=1.0):
        self.y, self.inputs, self.variance = y, inputs, variance
        self.sites, self.held, self.noises, self.arrears = np.zeros((4, len(y), 2))
        self.scores, self.counts = np.zeros(len(y)), np.ones(len(y))
        self.uniforms = np.arange(1, len(y) + 1) * (math.sqrt(5) - 1) / 2 % 1

    def posterior(self, without=None):
        x, held = self.inputs, self.held.copy()
        if without is not None:
            held[without] -= self.sites[without]
        precision = np.eye(x.shape[1]) / self.variance + (x.T * held[:, 0]) @ x
        covariance = np.linalg.inv(precision)
        return covariance @ x.T @ held[:, 1], covariance

    def match(self, row, power=1):
        (mean, covariance), x = self.posterior(without=row), self.inputs[row]
        change = tilted_site(self.y[row], x @ mean, x @ covariance @ x) - self.sites[row]
        self.sites[row] += change
        self.held[row] += power * change
        self.scores[row] = math.sqrt((self.sites[row, 0] + 0.003) * (x @ covariance @ x))

    def thin(self, rows, capacity):
        rows = sorted(rows, key=lambda row: -self.scores[row] / self.uniforms[row])
        if len(rows) > capacity:
            threshold = self.scores[rows[capacity]] / self.uniforms[rows[capacity]]
            self.counts[rows] = np.maximum(self.counts[rows], threshold / self.scores[rows])
        return rows[:capacity]

    def revise(self, rows):
        start, counts = self.sites[rows], self.counts[rows]
        powers = np.minimum(counts, 1 + 0.1 / self.scores[rows] ** 2)
        set_back = self.scores[rows] ** 2 * (1 - self.arrears[rows, 0] / (start[:, 0] + 0.003))
        is_weak = (powers == counts) & ((counts - 1) * abs(set_back) <= 0.1)
        repaid = is_weak[:, None] * self.arrears[rows]
        self.held[rows] += counts[:, None] * repaid
        self.arrears[rows] -= repaid
        start -= repaid
        for _ in range(200):
            before = self.sites.copy()
            for row, power in zip(rows, powers, strict=True):
                self.match(row, power)
            if np.allclose(self.sites, before, rtol=1e-11, atol=1e-13):
                self.noises[rows] += np.sqrt(powers - 1)[:, None] * (self.sites[rows] - start)
                self.arrears[rows] += (1 - powers / counts)[:, None] * (self.sites[rows] - start)
                return
        raise AssertionError("sequential EP did not settle")

    def widened(self, rows, counts):
        (mean, covariance), x = self.posterior(), self.inputs[rows]
        noises, arrears = (
            x.T * (sites[rows, 1] - sites[rows, 0] * (x @ mean))
            for sites in (self.noises, self.arrears)
        )
        error = (counts * noises) @ noises.T + np.outer(arrears @ counts, arrears @ counts)
        return mean, covariance + covariance @ error @ covariance

    def run(self, capacity, due):
        older = []
        for start, stop in pairwise([0, *due, len(self.y)]):
            for row in range(start, stop):
                self.match(row)
            room = max(capacity - len(older), math.ceil(capacity / 2))
            rows = older + self.thin(range(start, stop), room)
            self.revise(rows)
            answer = self.widened(rows, self.counts[rows])
            older = self.thin(rows, capacity)
        return answer


def assert_same_gaussian(belief, mean, covariance, tolerance):
    whiten = np.linalg.inv(np.linalg.cholesky(covariance))
    assert np.abs(whiten @ (belief.mean - mean)).max() < tolerance
    assert np.abs(whiten @ belief.covariance @ whiten.T - np.eye(len(mean))).max() < tolerance


@pytest.mark.parametrize(
    ("capacity", "due"), [(1, [16, 64]), (10, [16, 64]), (40, [16, 32, 64]), (200, [16, 32, 64])]
)
def test_replay_keeps_and_revises_the_rows_that_it_should(capacity, due, monkeypatch):
    # Settled revisions do not depend on how EP got there, so only the bookkeeping is left.
    monkeypatch.setattr("refimpl.replay.TOLERANCE", 1e-10)
    monkeypatch.setattr("refimpl.replay.SWEEPS", 300)
    y, inputs = base(rows=120)
    model = GLM(Bernoulli(), Gaussian(np.zeros(3), 1.0))
    run = REF.filter(model, y, inputs, replay=capacity, keep="last")
    assert_same_gaussian(run.posterior, *PlainReplay(y, inputs).run(capacity, due), 1e-6)


def offered(memory, y, precisions):
    sites = Site(precisions, np.zeros(len(y)))
    return memory.after(Memory.scored(Rows(y, np.ones((len(y), 1))), sites, np.ones(len(y))))


@pytest.mark.parametrize("size", [1, 37, 400])
def test_a_sample_does_not_depend_on_the_batches(size):
    y, precisions = np.arange(1000.0), np.random.default_rng(0).exponential(size=1000)
    memory, whole = Memory(50), offered(Memory(50), y, precisions).sample()
    for start in range(0, 1000, size):
        memory = offered(memory, y[start : start + size], precisions[start : start + size])
    assert len(whole) == 50
    np.testing.assert_array_equal(memory.sample().rows.y, whole.rows.y)
    np.testing.assert_array_equal(memory.sample().counts, whole.counts)


def test_a_sample_stands_for_weak_and_strong_rows_through_changes_of_score():
    random, totals = np.random.default_rng(0), []
    for start in random.integers(10**9, size=300).tolist():
        memory = Memory(20, count=start)
        for _ in range(3):
            kinds = random.permutation(100) % 2
            memory = offered(memory, kinds, np.array([0.1, 1.0])[kinds])
            sample = memory.sample()
            rescored = replace(sample, cavity_variances=random.uniform(0.2, 1, len(sample)))
            memory = memory.holding(rescored)
        totals.append(np.bincount(memory.older.rows.y, memory.older.counts, 2))
    np.testing.assert_allclose(np.mean(totals, axis=0), [150, 150], rtol=0.05)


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
