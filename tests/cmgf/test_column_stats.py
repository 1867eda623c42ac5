"""A column's statistics are NumPy's answers, however the rows are cut and merged."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel.testing import strategies
from cmgf.features.quantiles import NumberStats
from cmgf.features.stats import ColumnStats


@given(
    strategies.cycles(st.sampled_from([1, 0.5, 3]), 50),
    strategies.subsets(50),
    st.lists(st.integers(1, 49), unique=True, max_size=5),
)
def test_batches_and_shards_give_the_statistics_of_the_whole(weights, missing, cuts):
    columns = 1e9 + strategies.filler(50), np.full(50, 0.1), np.arange(50) % 2, np.arange(50.0)
    values = np.column_stack(columns)
    values[missing, 3] = np.nan
    parts = [(values[rows], weights[rows]) for rows in np.split(np.arange(50), sorted(cuts))]
    empty, masked = ColumnStats.empty(4), np.ma.masked_invalid(values)
    mean = np.ma.average(masked, axis=0, weights=weights)
    variance = np.ma.average((masked - mean) ** 2, axis=0, weights=weights)

    streamed = reduce(lambda stats, part: stats.updated(*part), parts, empty)
    merged = reduce(ColumnStats.merged, [empty.updated(*part) for part in parts])
    for stats in (streamed, merged):
        np.testing.assert_allclose(stats.mean, mean, rtol=1e-13)
        np.testing.assert_allclose(stats.variance, variance, rtol=1e-6, atol=1e-30)
        assert stats.variance[1] == 0
        assert stats.is_graded.tolist() == [True, False, False, True]
        assert (stats.low[2], stats.high[2]) == (0, 1)


@given(st.lists(st.integers(1, 1999), unique=True, max_size=4), st.sampled_from([1, -1, 7]))
def test_wild_values_are_found_and_drawn_in_however_the_rows_are_cut(cuts, stride):
    random = np.random.default_rng(0)
    values = np.column_stack([1e9 + random.normal(size=2000), random.random(2000) < 0.3])
    values[:3] = [[1e15, 999], [np.nan, 999], [0, 0]]
    low, high = np.sort(values[~np.isnan(values[:, 0]), 0])[[19, -20]]
    tame = np.r_[high, low, values[3:, 0]]
    parts = np.split(values[np.arange(2000) * stride % 2000], sorted(cuts))
    empty = NumberStats.empty(2)

    streamed = reduce(lambda stats, part: stats.updated(part, np.ones(len(part))), parts, empty)
    merged = reduce(NumberStats.merged, [empty.updated(part, np.ones(len(part))) for part in parts])
    for stats in (streamed, merged):
        usual = stats.usual()
        np.testing.assert_allclose(usual.reach, [5 * (high - low), 5])
        assert usual.stats.variance[0] == pytest.approx(tame.var(), rel=1e-6)
        assert usual.stats.is_graded.tolist() == [True, False]
        assert [wild.tolist() for wild in stats.wild_values()] == [[0, 1e15], [999]]
