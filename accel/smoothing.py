"""The mirror of `refimpl.smoothing`. A path is one `Gaussian` with the rows on its first axis."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from accel import beliefs, glm, kalman, kernel, sites
from accel.adjoint import Adjoint
from accel.arrays import JAX, Draws
from accel.forward import forward, steps_of
from accel.integrators import linearise
from accel.linalg import cholesky, identity_like, product, whitener
from refimpl.methods import Settings
from refimpl.model.arrays import Array
from refimpl.model.constants import next_damping
from refimpl.model.dynamics import RandomWalk
from refimpl.model.gaussians import Belief, Gaussian
from refimpl.model.moments import Linearisation, emission_moments
from refimpl.model.results import Records, recorded_sites
from refimpl.model.rows import Rows, Site
from refimpl.model.specs import GLM, Model, StateSpaceModel


class Chain(NamedTuple):
    """The posterior over paths: a forward pass, with its sites or where it was linearised."""

    filtered: Gaussian
    about: Gaussian | None = None
    sites: Site | None = None

    def marginals(self, model: Model, settings: Settings, rows: Rows) -> Gaussian:
        """The smoothed belief at each row."""
        last = jax.tree.map(lambda x: x[-1], self.filtered)
        if rows.gaps is None:
            return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(rows), *x.shape)), last)
        if _suits_adjoint(model):
            return self._by_adjoint(model, settings, rows, last)
        return self._backward(
            model, settings, rows, last, lambda later, link, _: kalman.push_forward(later, link)
        )

    def sample(
        self, model: Model, settings: Settings, rows: Rows, random: Draws, count: int
    ) -> Array:
        """Whole paths, (count, rows, d)."""
        last = beliefs.sample(jax.tree.map(lambda x: x[-1], self.filtered), random, count)
        if rows.gaps is None:
            return jnp.repeat(last[:, None], len(rows), axis=1)

        def draw(later: Array, link: Linearisation, noise: Array) -> Array:
            return (
                product(later, link.slope.T) + link.offset + product(noise, cholesky(link.noise).T)
            )

        noise = random.standard_normal((len(rows), *last.shape))
        return self._backward(model, settings, rows, last, draw, noise).swapaxes(0, 1)

    def _by_adjoint(self, model: Any, settings: Settings, rows: Rows, last: Gaussian) -> Gaussian:
        """`marginals` without inverses, until they are needed for precision."""

        def step(state: Any, item: tuple[Rows, Gaussian, Site]) -> tuple[Any, Gaussian]:
            (later, next_row, adjoint, trusted), (row, filtered, site) = state, item
            quick, sound = adjoint.correction(filtered)

            def careful() -> Gaussian:
                transition = glm.transition(model, settings, filtered, next_row)
                return kalman.push_forward(later, reverse(filtered, transition))

            current = lax.cond(trusted & sound, lambda: quick, careful)
            return (current, row, adjoint.before(filtered, row, site), trusted & sound), current

        nothing = Adjoint(jnp.zeros_like(last.mean), jnp.zeros_like(last.covariance))
        start = last, jax.tree.map(lambda x: x[-1], rows), nothing, True
        return kernel.scan(step, start, (rows, self.filtered, self.sites), reverse=True)[1]

    def _backward(
        self, model: Model, settings: Settings, rows: Rows, last: Any, move: Any, extra: Any = None
    ) -> Any:
        """Carry `last` from each row to the one before by `move`, and stack the results."""

        def step(state: Any, item: Any) -> tuple[Any, Any]:
            (later, next_row), (is_last, row, filtered, about, extra) = state, item

            def back() -> Any:
                transition = steps_of(model).transition(
                    model, settings, about or filtered, next_row
                )
                return move(later, reverse(filtered, transition), extra)

            current = lax.cond(is_last, lambda: later, back)
            return (current, row), current

        is_last = jnp.arange(len(rows)) == len(rows) - 1
        start = last, jax.tree.map(lambda x: x[-1], rows)
        return kernel.scan(
            step, start, (is_last, rows, self.filtered, self.about, extra), reverse=True
        )[1]


def _suits_adjoint(model: Model) -> bool:
    """Below five weights, an inverse costs less than the products that avoid it."""
    walks = isinstance(model, GLM) and isinstance(model.dynamics, RandomWalk)
    return walks and model.integrated_size == 1 and len(model.prior.mean) >= 5


def chain(model: Model, settings: Settings, start: Belief, rows: Rows, records: Records) -> Chain:
    """The posterior over paths, from the records of a forward pass over at least one row."""
    first = Chain(_filtered(records))
    if isinstance(model, GLM):
        first = first._replace(sites=recorded_sites(records))
    if settings.iterations == 1:
        return first
    settings = replace(settings, evidence=False)
    if isinstance(model, GLM):
        return _revise_sites(model, settings, start, rows, first)
    return _relinearise_path(model, settings, start, rows, first)


def reverse(filtered: Gaussian, transition: Linearisation) -> Linearisation:
    """The state given the next one."""
    slope, _, noise = transition
    identity = identity_like(filtered.covariance)
    predicted = kalman.push_forward(filtered, transition)
    whiten = whitener(predicted.covariance)
    if isinstance(slope, float):
        # A random walk: the gain is I - Q (P + Q)^-1, and the covariance is the gain times Q.
        times_noise = jnp.multiply if noise.ndim == 1 else product
        gain = (identity - times_noise(product(whiten.T, whiten), noise)).T
        covariance = times_noise(gain, noise)
    else:
        gain = product(whiten.T, product(whiten, product(slope, filtered.covariance))).T
        rest = identity - product(gain, slope)
        covariance = product(rest, product(filtered.covariance, rest.T))
        covariance += product(gain, product(noise, gain.T))
    return Linearisation(gain, filtered.mean - product(gain, predicted.mean), covariance)


def _filtered(records: Records) -> Gaussian:
    return Gaussian(records["filtered_means"], records["filtered_covariances"])


def _revise_sites(model: GLM, settings: Settings, start: Belief, rows: Rows, first: Chain) -> Chain:
    def sweep(_: int, state: Any) -> Any:
        last, damping, previous = state
        current = last.sites
        path = last.marginals(model, settings, rows)
        means, variances = kernel.map_rows(lambda *row: glm.project(model, *row)[:2], path, rows)
        cavity = sites.cavities(current, means, variances)
        proposed, _ = sites.compute_all(model.family, rows, *cavity, settings)
        residual = jnp.sum(abs(variances * (proposed.precision - current.precision)))
        damping = next_damping(JAX, damping, residual, previous)
        current = current.toward(proposed, damping)
        records = forward(model, settings, start, rows, current)[1]
        return Chain(_filtered(records), sites=current), damping, residual

    one = np.ones((), start.mean.dtype)
    return lax.fori_loop(1, settings.iterations, sweep, (first, one, one * np.inf))[0]


def _relinearise_path(
    model: StateSpaceModel, settings: Settings, start: Belief, rows: Rows, first: Chain
) -> Chain:
    def emission(row: Rows, about: Gaussian) -> Linearisation:
        return linearise(settings.method, emission_moments(JAX, model, row), about)

    def sweep(_: int, state: Any) -> Any:
        _, path, damping, previous = state
        emissions = kernel.map_rows(emission, rows, path)
        last = Chain(_filtered(forward(model, settings, start, rows, emissions, path)[1]), path)
        targets = last.marginals(model, settings, rows)
        variances = jnp.where(targets.variances > 0, targets.variances, jnp.inf)
        residual = jnp.sum(lax.stop_gradient((targets.mean - path.mean) ** 2 / variances))
        damping = next_damping(JAX, damping, residual, previous)

        def step(row: Rows, linear: Linearisation, old: Gaussian, new: Gaussian) -> Gaussian:
            moments = emission_moments(JAX, model, row)
            return kalman.damped_step(moments, linear, row.y, old, new, damping)

        return last, kernel.map_rows(step, rows, emissions, path, targets), damping, residual

    one, path = np.ones((), start.mean.dtype), first.marginals(model, settings, rows)
    state = Chain(first.filtered, path), path, one, one * np.inf
    return lax.fori_loop(1, settings.iterations, sweep, state)[0]
