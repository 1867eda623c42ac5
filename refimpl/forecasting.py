"""Looking ahead: forecasts from a belief, and simulation from a model."""

from collections.abc import Callable, Sequence
from typing import Unpack, cast

import numpy as np

from refimpl.gaussian import Belief, Gaussian
from refimpl.integrators import EKF, Integrator
from refimpl.linalg import noise_root
from refimpl.methods import Method
from refimpl.model.angles import wrapped, wrapped_belief
from refimpl.model.arrays import NUMPY, Array, Matrix, Seed
from refimpl.model.checks.beliefs import refuse_compact
from refimpl.model.checks.models import checked_method, checked_model
from refimpl.model.checks.sizes import check_history
from refimpl.model.checks.steps import checked_state, future_rows, unobserved_rows
from refimpl.model.functions import emission_moments, unseen_outputs
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.results import Forecast
from refimpl.model.rows import Inputs, Row, RowOptions
from refimpl.models import GLM, Model, StateSpaceModel
from refimpl.predictive import Predictive


def forecast(
    model: Model,
    belief: Belief,
    steps: int | None = None,
    inputs: Inputs = None,
    *,
    method: Method | None = None,
    **options: Unpack[RowOptions],
) -> Forecast:
    """Predict the state and y at rows that have not been seen: the filter, with no updates.

    Parameters
    ----------
    model
        Its dynamics carry the belief forward. Its prior is not the starting point.
    belief
        The belief after the last row that was seen, such as a result's `posterior`.
    steps
        How many rows to predict. With `inputs`, it may be left out.
    inputs : (steps, p), optional
    method
        The integrator for a `StateSpaceModel`.
    **options : () or (steps,)
        A GLM's `offsets`, `exposure`, `trials` and `times`, which count from the belief's own.

    Returns
    -------
    Forecast

    Raises
    ------
    InputError
        If an argument is not valid, or the belief is diagonal or low-rank.
    """
    inspector = Inspector()
    model = checked_model(inspector, model)
    method = checked_method(model, method)
    belief = checked_state(inspector, model, belief)
    rows = future_rows(inspector, model, steps, inputs, options)
    refuse_compact(belief, "forecasting")
    check_history("all", whole_number("steps", len(rows), 1), belief)

    states, outputs = [], []
    for row in rows:
        belief = model.predict(belief, row, method)
        states.append(belief)
        outputs.append(_output(model, method, belief, row))
    state, output = _stacked(states), _stacked(outputs)
    if isinstance(model, GLM):
        predictive = Predictive(model.family, output.mean, output.covariance, rows.trials)
        return Forecast(state, predictive)
    return Forecast(
        wrapped_belief(state, model.state_angles), wrapped_belief(output, model.emission_angles)
    )


def simulate(
    model: Model,
    steps: int | None = None,
    inputs: Inputs = None,
    *,
    seed: Seed,
    emit: Callable[..., Array] | None = None,
    **options: Unpack[RowOptions],
) -> tuple[Matrix, Array]:
    """Draw one path of the state from a model, and the observations along it.

    Parameters
    ----------
    model
        The first state is drawn from its prior.
    steps
        How many rows to draw. With `inputs`, it may be left out.
    inputs : (steps, p), optional
    seed : int or numpy.random.Generator
    emit : (random, mean, covariance) -> (m,), optional
        Draws a `StateSpaceModel`'s y from its moments. Without it, y is Gaussian.
    **options : () or (steps,)
        A GLM's `offsets`, `exposure`, `trials` and `times`.

    Returns
    -------
    states : (steps, d)
    y : (steps,) for a `GLM`, or (steps, m)

    Raises
    ------
    InputError
        If an argument is not valid, or the prior is diagonal or low-rank.
    """
    model = checked_model(Inspector(), model)
    rows = unobserved_rows(Inspector(), model, steps, inputs, options)
    refuse_compact(model.prior, "simulation")
    whole_number("steps", len(rows), 1)

    # A known state is a belief with no variance, and every integrator is exact on that.
    random, method = np.random.default_rng(seed), EKF()
    belief, states, observations = model.prior, [], []
    for row in rows:
        state = model.predict(belief, row, method).sample(random, 1)[0]
        belief = Gaussian(state, np.zeros((len(state), len(state))))
        output = _output(model, method, belief, row)
        if isinstance(model, GLM):
            y = model.family.for_rows(row.trials).sample(NUMPY, random, output.mean)
        elif emit is None:
            y = output.sample(random, 1)[0]
        else:
            y = emit(random, output.mean, output.covariance)
        states.append(state)
        observations.append(y)
    return wrapped(np.array(states), model.state_angles), wrapped(
        np.array(observations), model.emission_angles
    )


def _output(model: Model, method: Method, belief: Belief, row: Row) -> Gaussian:
    """A GLM's predictor, or the moments of a state space model's y."""
    if isinstance(model, GLM):
        return Gaussian(*belief.project(model.design(row.x), row.offset))
    general = cast(StateSpaceModel, model)
    y = unseen_outputs(NUMPY, general, row.x, belief.mean)
    moments = emission_moments(NUMPY, general, row.x, y, belief.mean)
    linear = cast(Integrator, method).linearise(moments, belief)
    noise_root(linear.noise)  # it must have one
    return Gaussian(belief.mean, belief.covariance).drift(linear)


def _stacked(path: Sequence[Belief]) -> Gaussian:
    means = np.array([belief.mean for belief in path])
    return Gaussian(means, np.array([belief.covariance for belief in path]))
