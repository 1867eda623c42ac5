"""`cross_check` runs this project's Hypothesis checks on your own method, family or model.

    from accel.testing import cross_check

    cross_check(method=MyRule())
    cross_check(family=MyFamily())
    cross_check(model=my_model, inputs=a_few_rows)

Its parts serve the project's own tests too, and may serve yours:

    strategies, problems, state_space    what is drawn
    comparisons                          means in standard deviations, and covariances whitened
    methods, families, models            what is checked
"""

try:
    import hypothesis as hypothesis
except ImportError as error:
    raise ImportError('accel.testing needs Hypothesis: pip install "cmgf[testing]"') from error

from accel.testing.cross_checking import cross_check

__all__ = ["cross_check"]
