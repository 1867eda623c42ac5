"""`ColumnStats` gives NumPy's answers, however the rows are cut and merged."""

from functools import reduce

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from accel.testing import strategies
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
