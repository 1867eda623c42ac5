"""Threads may share a model, and Ctrl-C may come at any moment."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from cmgf import Bandit, OnlineClassifier, OnlineRegressor
from cmgf.learning import threads
from refimpl import InputError, Normal
from tests.cmgf.simulated import assert_same_posterior, base


@pytest.fixture
def pool():
    """Threads that Python switches between as often as it can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as executor:
        yield executor
    sys.setswitchinterval(interval)


def events_of(X):
    return [{"a": a, "b": b} for a, b in X.tolist()]


@pytest.mark.parametrize("covariance", ["dense", "diagonal"])
def test_predicting_from_other_threads_changes_nothing(covariance, pool):
    (X, y), done = base(10_000), threading.Event()
    model = OnlineClassifier(covariance=covariance).partial_fit(X[:10], y[:10])

    def keep_reading(read):
        readings = 0
        while not done.wait(1e-3):
            assert np.isfinite(read()).all()
            readings += 1
        return readings

    reads = (
        lambda: model.predict_proba_one(X[0])[1],
        lambda: model.predict_proba(X[:50]),
        lambda: model.coef_,
    )
    readers = [pool.submit(keep_reading, read) for read in reads]
    try:
        for x, label in zip(X[10:], y[10:], strict=True):
            model.learn_one(x, label)
    finally:
        done.set()
    assert all(reader.result() > 0 for reader in readers)
    assert_same_posterior(model, OnlineClassifier(covariance=covariance).partial_fit(X, y))


def test_no_row_is_lost_when_threads_learn_at_once(pool):
    """A Normal of known noise has the same posterior in any order, and it is an exact solve."""
    X = base(8000)[0]
    y = X @ [1, 2] + np.random.default_rng(1).standard_normal(len(X))
    model = OnlineRegressor(Normal(1.0), prior_variance=1.0, fit_intercept=False)

    def learn(part):
        for rows in np.split(np.arange(part, len(X), 4), 20):
            if part % 2:
                model.partial_fit(X[rows], y[rows])
                continue
            for t in rows:
                model.learn_one(X[t], y[t])

    list(pool.map(learn, range(4)))
    precision = np.eye(2) + X.T @ X
    assert model.n_rows_ == len(X)
    np.testing.assert_allclose(model.coef_, np.linalg.solve(precision, X.T @ y), rtol=1e-9)
    np.testing.assert_allclose(model.posterior_.covariance, np.linalg.inv(precision), rtol=1e-8)


def test_threads_share_a_bandit(pool):
    (X, y), bandit = base(2000), Bandit(["left", "right"], seed=0)

    def play(x, label):
        decision = bandit.decide_one(x)
        bandit.reward_one(decision.id, int(label == (decision.arm == "left")))
        return decision.id

    assert sorted(pool.map(play, events_of(X), y)) == list(range(len(X)))
    assert sum(bandit.estimator(arm).n_rows_ for arm in bandit.arms) == len(X)


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    """threadpoolctl lets only one live thread set the limit, so this is set by one that ends."""

    def set_to(count):
        with ThreadPoolExecutor(1) as setter:
            setter.submit(threadpool_limits, count, "blas").result()

    before = max(blas_threads())
    set_to(2)
    yield
    set_to(before)


@pytest.mark.parametrize("first_to_leave", [0, 1])
def test_blas_is_restored_when_two_calls_overlap(first_to_leave, two_blas_threads):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        calls = [(thread, threads.suited(10)) for thread in (one, other)]
        for thread, call in calls:
            thread.submit(call.__enter__).result()
        during = blas_threads()
        for thread, call in calls[first_to_leave], calls[1 - first_to_leave]:
            thread.submit(call.__exit__, None, None, None).result()
        assert (during, blas_threads()) == ({1}, {2})


def test_blas_is_left_with_the_threads_that_it_had(two_blas_threads, pool):
    X, y = base(3000)

    def work(_):
        model = OnlineClassifier().fit(X, y).partial_fit(X, y)
        model.predict_interval(X)
        with pytest.raises(InputError):
            model.partial_fit(X, y + 0.5)

    list(pool.map(work, range(8)))
    assert blas_threads() == {2}


@pytest.fixture
def interrupt_after():
    """Sets a timer whose signal does what Ctrl-C does."""
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, handler)


def learn_with_interruptions(model, X, y, size, interrupt_after, random):
    """Goes on from wherever the model says that it is. Returns how often it was interrupted."""
    patience, interruptions = 1e-4, 0
    while (start := model.n_rows_) < len(X):
        try:
            interrupt_after(random.uniform(1e-5, patience))
            for t in range(start, len(X), size):
                if size == 1:
                    model.learn_one(X[t], y[t])
                else:
                    model.partial_fit(X[t : t + size], y[t : t + size])
            interrupt_after(0)
        except KeyboardInterrupt:
            interruptions += 1
        patience = 1e-4 if model.n_rows_ > start else 1.2 * patience
    return interruptions


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("size", [1, 150], ids=["events", "batches"])
@pytest.mark.parametrize("parameters", [{}, {"covariance": "diagonal"}, {"drift": 1e-4}], ids=str)
def test_a_stream_goes_on_exactly_after_any_interruption(parameters, size, interrupt_after):
    (X, y), random, interruptions = base(6000), np.random.default_rng(0), 0
    whole = OnlineClassifier(**parameters).partial_fit(X, y)
    # Python drops a Ctrl-C that lands in a finaliser, and that stream then runs to its end.
    for _ in range(10):
        model = OnlineClassifier(**parameters).partial_fit(X[:2], y[:2], [0, 1])
        interruptions += learn_with_interruptions(model, X, y, size, interrupt_after, random)
        assert_same_posterior(model, whole)
        if interruptions > 20:
            break
    assert interruptions > 20
