"""The Rauch-Tung-Striebel smoother, on the covariances that the filter has recorded.

It needs no second forward pass, as `accel.chain` does. But it inverts each predicted covariance, so
where one is nearly singular its means turn to NaN, and `accel.smoothing` takes the other way.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from accel import gaussian, models
from accel.fast import adjoint, kernel
from accel.gaussian import push_forward
from accel.linalg import cholesky, diagonal, factorise, identity_like, product
from accel.model.arrays import Draws, last_of
from accel.model.settings import Settings
from refimpl.gaussian import Gaussian, Linearisation, Site
from refimpl.model.arrays import ABSENT, Array, Flags, Matrix
from refimpl.model.constants import gram_limit
from refimpl.model.rows import Rows
from refimpl.models import Model

State = TypeVar("State")


class Chain(NamedTuple):
    """A forward pass, with a GLM's sites, or the moves that it linearised."""

    model: Model
    settings: Settings
    rows: Rows
    filtered: Gaussian
    moves: Linearisation | None = None
    sites: Site | None = None

    def marginals(self) -> tuple[Gaussian, Array]:
        """The smoothed belief at each row, and its covariance with the next row's."""
        last, count = last_of(self.filtered), len(self.rows)
        if self.rows.gaps is None:
            path = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), last)
            return path, path.covariance[1:]
        if self.sites is not None and adjoint.suits(self.model):

            def carefully(later: Gaussian, filtered: Gaussian, next_row: Rows) -> _Marginal:
                return _marginal(later, reverse(filtered, self._move(filtered, next_row)))

            def noise(next_row: Rows) -> Array:
                return self._move(last, next_row).noise

            path, crosses = adjoint.marginals(
                self.filtered, self.sites, self.rows, noise, carefully
            )
        else:
            start = last, last.covariance
            path, crosses = self._backward(start, lambda later, link, _: _marginal(later[0], link))
        return path, crosses[:-1]

    def sample(self, random: Draws, count: int) -> Array:
        """Whole paths, (count, rows, d)."""
        last = gaussian.sample(last_of(self.filtered), random, count)
        if self.rows.gaps is None:
            return jnp.repeat(last[:, None], len(self.rows), axis=1)

        def draw(later: Array, link: Linearisation, noise: Array) -> Array:
            scatter = product(noise, cholesky(link.noise).T)
            return product(later, link.slope.T) + link.offset + scatter

        noise = random.standard_normal((len(self.rows), *last.shape))
        return self._backward(last, draw, noise).swapaxes(0, 1)

    def _move(self, before: Gaussian, row: Rows) -> Linearisation:
        return models.transition(self.model, self.settings, before, row)

    def _backward(
        self,
        last: State,
        move: Callable[[State, Linearisation, Array], State],
        noise: Array = ABSENT,
    ) -> State:
        """Carry `last` from each row to the one before by `move`, and stack the results."""

        def step(
            state: tuple[State, Rows, Linearisation | None],
            item: tuple[Flags, Rows, Gaussian, Linearisation | None, Array],
        ) -> tuple[tuple[State, Rows, Linearisation | None], State]:
            (later, next_row, next_move), (is_last, row, filtered, own_move, noise) = state, item

            def back() -> State:
                transition = next_move or self._move(filtered, next_row)
                return move(later, reverse(filtered, transition), noise)

            current = lax.cond(is_last, lambda: later, back)
            return (current, row, own_move), current

        is_last = jnp.arange(len(self.rows)) == len(self.rows) - 1
        items = is_last, self.rows, self.filtered, self.moves, noise
        start = last, last_of(self.rows), last_of(self.moves)
        return kernel.scan(step, start, items, reverse=True)[1]


_Marginal = tuple[Gaussian, Matrix]  # a smoothed belief, and its covariance with the next


def _marginal(later: Gaussian, link: Linearisation) -> _Marginal:
    return push_forward(later, link), product(link.slope, later.covariance)


def reverse(filtered: Gaussian, transition: Linearisation) -> Linearisation:
    """The state given the next one: condition on the transition as if it were an observation.

    G = P A' (A P A' + Q)^-1,  z = m + G (next z - A m - b) + N(0, (I - G A) P (I - G A)' + G Q G')
    """
    slope, _, noise = transition
    identity = identity_like(filtered.covariance)
    predicted = push_forward(filtered, transition)
    root, whiten = factorise(predicted.covariance)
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
    limit = gram_limit(root.dtype)
    sound = jnp.all(diagonal(predicted.covariance) <= limit * diagonal(root) ** 2)
    if isinstance(slope, float):  # its gain is a difference, which cancels where Q dwarfs P
        sound &= jnp.all(diagonal(predicted.covariance) <= limit * diagonal(filtered.covariance))
    offset = jnp.where(sound, filtered.mean - product(gain, predicted.mean), jnp.nan)
    return Linearisation(gain, offset, covariance)
