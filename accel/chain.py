"""The mirror of `refimpl.chain`. A path is one `Gaussian` with the rows on its first axis."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from accel import gaussian, models
from accel.fast import adjoint, kernel
from accel.gaussian import push_forward
from accel.linalg import cholesky, identity_like, inverse_cholesky, product
from accel.model.arrays import Draws, last_of
from accel.model.settings import Settings
from refimpl.gaussian import Gaussian, Linearisation, Site
from refimpl.model.arrays import ABSENT, Array, Flags
from refimpl.model.rows import Rows
from refimpl.models import Model

State = TypeVar("State")


class Chain(NamedTuple):
    """The posterior over paths: a forward pass, with its sites or where it was linearised."""

    filtered: Gaussian
    about: Gaussian | None = None
    sites: Site | None = None

    def marginals(self, model: Model, settings: Settings, rows: Rows) -> Gaussian:
        """The smoothed belief at each row."""
        last = last_of(self.filtered)
        if rows.gaps is None:
            return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(rows), *x.shape)), last)
        if self.sites is not None and adjoint.suits(model):

            def carefully(later: Gaussian, filtered: Gaussian, next_row: Rows) -> Gaussian:
                transition = models.transition(model, settings, filtered, next_row)
                return push_forward(later, reverse(filtered, transition))

            return adjoint.marginals(self.filtered, self.sites, rows, carefully)
        return self._backward(
            model, settings, rows, last, lambda later, link, _: push_forward(later, link)
        )

    def sample(
        self, model: Model, settings: Settings, rows: Rows, random: Draws, count: int
    ) -> Array:
        """Whole paths, (count, rows, d)."""
        last = gaussian.sample(last_of(self.filtered), random, count)
        if rows.gaps is None:
            return jnp.repeat(last[:, None], len(rows), axis=1)

        def draw(later: Array, link: Linearisation, noise: Array) -> Array:
            scatter = product(noise, cholesky(link.noise).T)
            return product(later, link.slope.T) + link.offset + scatter

        noise = random.standard_normal((len(rows), *last.shape))
        return self._backward(model, settings, rows, last, draw, noise).swapaxes(0, 1)

    def _backward(
        self,
        model: Model,
        settings: Settings,
        rows: Rows,
        last: State,
        move: Callable[[State, Linearisation, Array], State],
        noise: Array = ABSENT,
    ) -> State:
        """Carry `last` from each row to the one before by `move`, and stack the results."""

        def step(
            state: tuple[State, Rows], item: tuple[Flags, Rows, Gaussian, Gaussian | None, Array]
        ) -> tuple[tuple[State, Rows], State]:
            (later, next_row), (is_last, row, filtered, about, noise) = state, item

            def back() -> State:
                transition = models.transition(model, settings, about or filtered, next_row)
                return move(later, reverse(filtered, transition), noise)

            current = lax.cond(is_last, lambda: later, back)
            return (current, row), current

        is_last = jnp.arange(len(rows)) == len(rows) - 1
        items = is_last, rows, self.filtered, self.about, noise
        return kernel.scan(step, (last, last_of(rows)), items, reverse=True)[1]


def reverse(filtered: Gaussian, transition: Linearisation) -> Linearisation:
    """The state given the next one."""
    slope, _, noise = transition
    identity = identity_like(filtered.covariance)
    predicted = push_forward(filtered, transition)
    whiten = inverse_cholesky(predicted.covariance)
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
