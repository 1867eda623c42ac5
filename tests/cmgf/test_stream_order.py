"""A stream in a bad order ends near `fit`, and its intervals allow for the rest."""

import numpy as np
import pandas as pd
import pytest

import cmgf
from cmgf import OnlineClassifier, OnlineRegressor
from cmgf.features.scaling import Scaling
from cmgf.learning.posterior import posterior
from cmgf.learning.sampling_error import within_prior
from refimpl import Gaussian
from tests.cmgf.simulated import assert_same_posterior, base, distance, streamed

pytestmark = pytest.mark.filterwarnings("ignore::cmgf.OrderWarning")

REPLAY = 8192


def in_order(key, X, y):
    order = np.argsort(key, kind="stable")
    return X[order], y[order]


def by_label(rows, seed=0):
    X, y = base(rows, seed)
    return in_order(y, X, y)


def rare_positives():
    X, _ = base(50_000)
    return X, 1 * (X @ [1, 2] + np.random.default_rng(1).logistic(size=len(X)) > 9)


def by_a_column_that_bends():
    X, _ = base(200_000)
    logits = X @ [1, 2] + 0.3 * X[:, 0] ** 2
    return in_order(X[:, 0], X, 1 * (logits + np.random.default_rng(1).logistic(size=len(X)) > 0.5))


@pytest.mark.parametrize(
    ("rows", "variance", "bound"),
    [
        (lambda: by_label(20_000), "auto", 2),
        (rare_positives, 1.0, 0.3),
        (by_a_column_that_bends, "auto", 0.5),
    ],
    ids=["by label", "rare positives", "by a column that bends"],
)
def test_a_stream_ends_near_fit(rows, variance, bound):
    X, y = rows()
    stream = OnlineClassifier(variance, replay=REPLAY).partial_fit(X, y)
    assert distance(stream.posterior_, OnlineClassifier(variance).fit(X, y).posterior_) < bound


def test_counts_sorted_by_size_have_intervals_that_cover_fits_weights():
    random = np.random.default_rng(0)
    X = random.standard_normal((10_000, 1))
    y = random.poisson(np.exp(X[:, 0] / 2))
    stream = OnlineRegressor("poisson", replay=1024).partial_fit(*in_order(y, X, y))
    assert distance(OnlineRegressor("poisson").fit(X, y).posterior_, stream.posterior_) < 1.96


def test_intervals_widen_by_about_the_error_of_a_small_sample():
    errors, widths = [], []
    for seed in range(8):
        X, y = by_label(6000, seed)
        batch = OnlineClassifier().fit(X, y).posterior_
        stream = OnlineClassifier(replay=300).partial_fit(X, y).posterior_
        errors.append((stream.mean - batch.mean) ** 2 / batch.variances)
        widths.append(stream.variances / batch.variances - 1)
    assert np.mean(errors) > 2
    assert 0.5 < np.mean(widths) / np.mean(errors) < 3


def test_shuffled_rows_widen_no_interval_much():
    X, y = base(30_000)
    stream = OnlineClassifier(replay=1024).partial_fit(X, y).posterior_
    batch = OnlineClassifier().fit(X, y).posterior_
    np.testing.assert_allclose(stream.variances, batch.variances, rtol=0.03)


def test_the_rows_that_a_fit_remembers_stand_for_all_that_it_saw():
    X, y = by_label(20_000)
    half = np.count_nonzero(y == 0)
    model = OnlineClassifier(replay=4096).fit(X[: half + 50], y[: half + 50])
    model.partial_fit(X[half + 50 :], y[half + 50 :])
    assert distance(model.posterior_, OnlineClassifier().fit(X, y).posterior_) < 2


def sorted_frame():
    """Its last rows bring a level, and missing cells."""
    X, y = by_label(3000)
    late = np.arange(len(y)) > 2700
    frame = pd.DataFrame({"a": 5e4 + 2e4 * X[:, 0], "b": X[:, 1], "shop": np.where(late, "p", "q")})
    frame.loc[2800:2810, "b"] = np.nan
    return frame, y


def test_a_sorted_stream_depends_on_neither_its_batches_nor_a_checkpoint(tmp_path):
    (X, y), cut = sorted_frame(), OnlineClassifier(replay=200)
    whole = OnlineClassifier(replay=200).partial_fit(X, y, classes=[0, 1])
    streamed(cut, X[:2500], y[:2500], 97, [0, 1])
    cut.checkpoint(tmp_path / "state")
    resumed = cmgf.load(tmp_path / "state").partial_fit(X[2500:], y[2500:])
    assert_same_posterior(resumed, whole)
    np.testing.assert_allclose(resumed.posterior_.variances, whole.posterior_.variances, rtol=1e-7)
    cut.partial_fit(X[2500:], y[2500:])
    np.testing.assert_array_equal(resumed.posterior_.covariance, cut.posterior_.covariance)


def test_a_saved_model_keeps_its_error_until_more_rows_outweigh_it(tmp_path):
    X, y = by_label(6000)
    model = OnlineClassifier(replay=300).partial_fit(X, y)
    model.save(tmp_path / "model")
    loaded = cmgf.load(tmp_path / "model")
    assert loaded._learner.upkeep.memory is None
    np.testing.assert_array_equal(loaded.posterior_.covariance, model.posterior_.covariance)

    def widening():
        plain = posterior(loaded._learner.state, np.arange(3), {})
        return np.mean(loaded.posterior_.variances / plain.variances - 1)

    first = widening()
    loaded.partial_fit(*base(18_000, seed=1))
    assert first > 2
    assert widening() == pytest.approx(first / 4, rel=0.25)


def test_the_error_follows_a_change_of_scale_with_no_revision(tmp_path):
    X, y = by_label(3000)
    OnlineClassifier(replay=300).partial_fit(X, y).save(tmp_path / "model")
    learner = cmgf.load(tmp_path / "model")._learner.draft()
    state, upkeep = learner.state, learner.upkeep

    def in_users_units():
        matrix = state.encoder.change_of_scale(state.units, Scaling.identity(state.units.places))
        return matrix @ upkeep.error.root

    before, scales = in_users_units(), state.units.scale
    state.stats = state.stats.updated(3 + 5 * base(3000)[0], np.ones(3000))
    upkeep.rescaled = 0  # so that the scaling is due
    upkeep.tune(state)
    assert (state.units.scale > 1.5 * scales).all()
    np.testing.assert_allclose(in_users_units(), before, rtol=1e-9, atol=1e-9)


def test_the_prior_takes_the_place_of_a_belief_that_is_wider():
    state = OnlineClassifier(1.0).partial_fit(*base(20))._learner.state
    axes, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((3, 3)))
    found = within_prior(state, Gaussian(axes @ [5, 6, 7], axes * [0.5, 3, 0.1] @ axes.T))
    np.testing.assert_allclose(found.mean, axes @ [5, 0, 7])
    np.testing.assert_allclose(found.covariance, axes * [0.5, 1, 0.1] @ axes.T)


@pytest.mark.parametrize("seed", range(3))
def test_a_sample_with_few_rows_for_each_weight_does_not_run_away(seed):
    random = np.random.default_rng(seed)
    levels = np.minimum(random.geometric(0.15, (8000, 2)), 25)
    y = 1 * (random.normal(size=26)[levels].sum(axis=1) + random.logistic(size=8000) > 1)
    levels, y = in_order(y, levels, y)
    X = pd.DataFrame(levels.astype(str), columns=["a", "b"])
    model = OnlineClassifier(replay=256).partial_fit(X, y)
    assert abs(model.coef_).max() < 10
