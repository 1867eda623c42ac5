"""Looking ahead: forecasts from a belief, and simulation from a model."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np

from refimpl import beliefs, glm, kalman
from refimpl.forward import predict
from refimpl.integrators import EKF
from refimpl.methods import Method, Settings, checked_settings
from refimpl.model.arrays import NUMPY, Array
from refimpl.model.checks import checked_model
from refimpl.model.compact import refuse_compact
from refimpl.model.gaussians import Belief, Gaussian
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.moments import emission_moments, with_outputs
from refimpl.model.results import Forecast, check_history
from refimpl.model.rows import RowOptions, Rows
from refimpl.model.single import checked_state, future_rows, unobserved_rows
from refimpl.model.specs import GLM, Model
from refimpl.predictive import Predictive


def forecast(
    model: Model,
    belief: Belief,
    steps: int | None = None,
    inputs: Any = None,
    *,
    method: Method | None = None,
    **options: Unpack[RowOptions],
) -> Forecast:
    """The state and y at each of the rows that follow `belief`. `times` counts from there."""
    inspector = Inspector()
    model = checked_model(inspector, model)
    settings = checked_settings(model, method, 1)
    belief = checked_state(inspector, model, belief)
    rows = future_rows(inspector, model, steps, inputs, options)
    refuse_compact(belief, "forecasting")
    check_history("all", whole_number("steps", len(rows), 1), belief)
    states, outputs = [], []
    for t in range(len(rows)):
        belief = predict(model, settings, belief, rows[t])
        states.append(belief)
        outputs.append(_output(model, settings, belief, rows[t]))
    state, output = _stacked(states), _stacked(outputs)
    if isinstance(model, GLM):
        return Forecast(
            state, Predictive(model.family, output.mean, output.covariance, rows.trials)
        )
    return Forecast(state, output)


def _output(model: Model, settings: Settings, belief: Any, row: Rows) -> Gaussian:
    """A GLM's predictor, or the moments of a state space model's y."""
    if isinstance(model, GLM):
        projection = glm.project(model, belief, row)
        return Gaussian(projection.mean, projection.variance)
    moments = emission_moments(NUMPY, model, with_outputs(NUMPY, model, row, belief.mean))
    return kalman.push_forward(belief, settings.method.linearise(moments, belief))


def _stacked(path: list[Any]) -> Gaussian:
    return Gaussian(np.array([b.mean for b in path]), np.array([b.covariance for b in path]))


def simulate(
    model: Model,
    steps: int | None = None,
    inputs: Any = None,
    *,
    seed: Any,
    emit: Callable[..., Array] | None = None,
    **options: Unpack[RowOptions],
) -> tuple[Array, Array]:
    """One path of the state, (rows, d), and its observations.

    A `StateSpaceModel` has only moments, so its y is Gaussian unless `emit(random, mean,
    covariance)` draws it.
    """
    model = checked_model(Inspector(), model)
    rows = unobserved_rows(Inspector(), model, steps, inputs, options)
    random = np.random.default_rng(seed)
    # A known state is a belief with no variance, and every integrator is exact on that.
    refuse_compact(model.prior, "simulation")
    settings, nothing = Settings(EKF()), np.zeros_like(model.prior.covariance)
    belief, states, observations = model.prior, [], []
    for t in range(whole_number("steps", len(rows), 1)):
        row = rows[t]
        states.append(beliefs.sample(predict(model, settings, belief, row), random, 1)[0])
        belief = Gaussian(states[-1], nothing)
        output = _output(model, settings, belief, row)
        if isinstance(model, GLM):
            family = model.family.for_rows(row.trials)
            observations.append(family.sample(NUMPY, random, output.mean))
        elif emit is None:
            observations.append(beliefs.sample(output, random, 1)[0])
        else:
            observations.append(emit(random, output.mean, output.covariance))
    return np.array(states), np.array(observations)
