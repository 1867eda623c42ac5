"""The mirror of `refimpl.smoothing`. A path is one `Gaussian` with the rows on its first axis."""

from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import lax

from accel import chain, dynamics, kalman, methods, models
from accel.beliefs.square_root import square_root_of
from accel.fast import kernel, rts
from accel.filtering import forward
from accel.integrators import linearise
from accel.model.arrays import JAX
from accel.model.settings import Settings
from accel.propagation import divide_out
from accel.recording import recorded_moves
from accel.relinearising import damped_step
from refimpl.gaussian import Belief, Gaussian, Linearisation, Site
from refimpl.model.arrays import Array, Flags, Vector
from refimpl.model.constants import cancellation_limit
from refimpl.model.damping import has_settled, next_damping, toward, widened
from refimpl.model.records import Records, recorded_sites
from refimpl.model.rows import Rows
from refimpl.models import GLM, Model, StateSpaceModel


class FirstPass(NamedTuple):
    """The filter's pass over at least one row, which smoothing starts from."""

    model: Model
    rows: Rows
    belief: Belief
    records: Records
    was_rerun: Flags  # on roots, in compiled code, where the belief cannot show it by its form


class Linear(NamedTuple):
    """A model made linear: each row's stand-in, and the path to linearise its moves about."""

    stand_ins: models.StandIn
    about: Gaussian | None = None


class _Iteration(NamedTuple):
    linear: Linear
    path: Gaussian
    damping: Array
    residual: Array
    converged: Flags


_Item = tuple[Rows, models.StandIn | None, Gaussian | None, Gaussian | None]


@dataclass(frozen=True)
class Smoother:
    """Smooths by `accel.chain` if it `is_rooted`, or else by `accel.fast.rts`."""

    first: FirstPass
    settings: Settings
    is_rooted: bool

    def chain(self, linear: Linear | None) -> chain.Chain | rts.Chain:
        """The posterior over paths of this linear model or, with None, of the first pass's."""
        model, rows, belief, records, _ = self.first
        stand_ins, about = linear or (None, None)
        if isinstance(model, GLM) and stand_ins is None:
            stand_ins = recorded_sites(records)
        if self.is_rooted:
            items = rows, stand_ins, about and chain.shifted(about), about
            return chain.linked(model.prior, items, self._transition, self._observe)
        if linear is not None:
            # Later passes hold the belief in the form that the first one ended in.
            start = model.prior if isinstance(belief, Gaussian) else square_root_of(model.prior)
            names = "filtered_means", "filtered_covariances"
            limit = cancellation_limit(rows.y.dtype)
            settings = replace(self.settings, names=names, cancellation_limit=limit)
            records = forward(model, settings, start, rows, stand_ins, about)[1]
        filtered = Gaussian(records["filtered_means"], records["filtered_covariances"])
        sites = stand_ins if isinstance(stand_ins, Site) else None
        return rts.Chain(model, self.settings, rows, filtered, recorded_moves(records), sites)

    def iterated(self) -> tuple[Linear | None, Flags | None]:
        """The linear model that the iterations end at, and whether they converged."""
        if self.settings.iterations == 1:
            return None, None
        path = self.chain(None).marginals()[0]
        if isinstance(self.first.model, GLM):
            linear, sweep = Linear(recorded_sites(self.first.records)), self._revise_sites
        else:
            linear, sweep = self._linearised(path), self._relinearise
        one = np.ones((), path.mean.dtype)
        start = _Iteration(linear, path, one, one * np.inf, np.array(False))
        end = lax.fori_loop(1, self.settings.iterations, lambda _, state: sweep(state), start)
        return end.linear, end.converged

    def _transition(self, belief: Belief, item: _Item) -> Linearisation:
        row, _, before, after = item
        if row.gaps is None:
            return dynamics.random_walk(jnp.zeros_like(belief.mean))
        return models.transition(self.first.model, self.settings, before or belief, row, after)

    def _observe(self, joint: Belief, item: _Item) -> Belief:
        model, (row, stand_in, _, _) = self.first.model, item
        size = len(model.prior.mean)
        if isinstance(model, GLM):
            return chain.absorb(model, joint, row, cast(Site, stand_in))
        linear = cast(Linearisation | None, stand_in)
        if linear is None:
            general = cast(StateSpaceModel, model)
            linear = models.linearised(general, self.settings, chain.state_of(joint), row)
        linear = linear._replace(slope=chain.padded(linear.slope, size))
        return kalman.condition(joint, linear, row.y).posterior

    def _revise_sites(self, state: _Iteration) -> _Iteration:
        model, rows = cast(GLM, self.first.model), self.first.rows
        sites = cast(Site, state.linear.stand_ins)
        predictors = kernel.map_rows(
            lambda belief, row: models.project(model, belief, row).predictor, state.path, rows
        )
        cavities = divide_out(sites, predictors)[-1]
        proposed, _ = methods.sites(model.family, rows, cavities, self.settings)
        residual = jnp.sum(abs(predictors.variance * (proposed.precision - sites.precision)))
        damping = next_damping(JAX, state.damping, residual, state.residual)

        linear = Linear(toward(sites, proposed, damping))
        path = self.chain(linear).marginals()[0]
        converged = has_settled(JAX, _squared_moves(state.path, path) / damping**2)
        return _Iteration(linear, path, damping, residual, converged)

    def _linearised(self, path: Gaussian) -> Linear:
        model, rows = cast(StateSpaceModel, self.first.model), self.first.rows

        def of_row(belief: Gaussian, variances: Vector, row: Rows) -> Linear:
            about = widened(JAX, belief, variances)
            moments = models.emission(model, self.settings, belief, row)
            return Linear(linearise(self.settings.method, moments, about), about)

        covariances = self.first.records["predicted_covariances"]
        return kernel.map_rows(of_row, path, covariances.diagonal(axis1=1, axis2=2), rows)

    def _relinearise(self, state: _Iteration) -> _Iteration:
        model, rows = cast(StateSpaceModel, self.first.model), self.first.rows
        linear = self._linearised(state.path)
        targets = self.chain(linear).marginals()[0]
        moves = _squared_moves(state.path, targets)
        damping = next_damping(JAX, state.damping, moves.sum(), state.residual)

        def step(row: Rows, emission: Linearisation, old: Gaussian, new: Gaussian) -> Gaussian:
            moments = models.emission(model, self.settings, old, row)
            return damped_step(moments, emission, row.y, old, new, damping)

        path = kernel.map_rows(step, rows, linear.stand_ins, state.path, targets)
        return _Iteration(linear, path, damping, moves.sum(), has_settled(JAX, moves))


def _squared_moves(old: Gaussian, new: Gaussian) -> Array:
    variances = jnp.where(new.variances > 0, new.variances, jnp.inf)
    return lax.stop_gradient((new.mean - old.mean) ** 2 / variances)
