"""What the figures refuse to draw."""

import pytest

from cmgf import plots
from refimpl import InputError
from tests.cmgf.simulated import base


def test_a_figure_of_no_posteriors_is_refused():
    with pytest.raises(InputError, match="posteriors is empty"):
        plots.plot_posterior_predictive({}, *base(10))
