"""The conditional moments Gaussian filter: predict, update, and on to the next row.

`forward` is the loop over the rows, and `ConditionalMomentsFilter.step` is one row. The other
methods validate what they are given, once, and then call those two.

Read `laplace` next.
"""

from collections.abc import Callable
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl import replay, smoothing
from refimpl.gaussian import Belief
from refimpl.methods import Method
from refimpl.model.angles import wrapped, wrapped_belief
from refimpl.model.arrays import Array, Seed
from refimpl.model.checks.models import checked_method, checked_model
from refimpl.model.checks.rows import checked_rows
from refimpl.model.checks.sizes import check_filtering, check_smoothing
from refimpl.model.checks.steps import checked_observation, checked_step
from refimpl.model.errors import Status
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.records import KEPT, WITHOUT_BELIEFS, Keep, Records
from refimpl.model.results import FilterResult, SmootherResult, result_of, with_angles_wrapped
from refimpl.model.rows import Inputs, Row, RowOptions, Rows
from refimpl.models import Model, Update
from refimpl.recording import Recorder, recorder_for

Step = Callable[[Belief, Row], Update]


def forward(step: Step, belief: Belief, rows: Rows, recorder: Recorder) -> tuple[Belief, Records]:
    """The filter's loop. Returns the belief after all the rows, and what `recorder` kept."""
    for row in rows:
        update = step(belief, row)
        belief = update.posterior
        if not np.isfinite(belief.mean).all():
            raise Status.BREAKDOWN.error(f"at row {row.number}, ")
        recorder.add(row, update)
    return belief, recorder.finished()


class ConditionalMomentsFilter:
    """Online inference for a `GLM` or a `StateSpaceModel`.

    Parameters
    ----------
    model
        The prior, the dynamics and the law of y.
    method
        `EKF()`, `UKF()`, `GaussHermite()` or an `Integrator` of your own. For a `GLM` it may be
        `MomentMatching()`, which is the default, or for a softmax `IndependentClasses()`.
    iterations
        Above 1, an integrator linearises each update again about its posterior, and `smooth`
        refines its path that many times.
    replay
        How many earlier rows `filter` keeps and revises, which removes the bias of one pass.
        It needs `MomentMatching()`, weights that stay put and a dense prior.

    Raises
    ------
    InputError
        If the model is not valid, or the other arguments do not suit it.
    """

    def __init__(
        self, model: Model, method: Method | None = None, iterations: int = 1, replay: int = 0
    ) -> None:
        self.model = checked_model(Inspector(), model)
        self.method = checked_method(self.model, method, iterations, replay)
        self.iterations = iterations
        self.replay = replay

    def step(self, belief: Belief, row: Row) -> Update:
        """Take one row by the model's `predict` and `update`. Nothing is validated.

        Parameters
        ----------
        belief
            The belief after the row before.
        row
            Its `y`, its inputs `x`, and the time `elapsed` since the row before.

        Returns
        -------
        Update
            Its `posterior` is the belief after this row.
        """
        belief = self.model.predict(belief, row, self.method)  # drift
        return self.model.update(belief, row, self.method, self.iterations)  # project, site, absorb

    def filter(
        self,
        y: ArrayLike,
        inputs: Inputs = None,
        *,
        keep: Keep = "all",
        evidence: bool = True,
        **options: Unpack[RowOptions],
    ) -> FilterResult:
        """Absorb the rows in order, starting from the model's prior.

        Parameters
        ----------
        y : (rows,) or (rows, m)
            The observations, with NaN where one is missing.
        inputs : (rows, p), optional
            A GLM's columns, as an array or a SciPy sparse array. For a `StateSpaceModel`, each
            row may have any shape, and they may be a dict or a tuple of such arrays.
        keep : "all", "variances", "predictions" or "last"
            How much of the history to store; see `FilterResult`.
        evidence
            Whether to find the log probability of each y before it is learnt.
        **options : () or (rows,)
            A GLM's `offsets`, `exposure`, `trials`, `weights` and `times`; see `RowOptions`.

        Returns
        -------
        FilterResult

        Raises
        ------
        InputError
            If an argument is not valid, or the history would not fit in memory.
        NumericalError
            If the belief stops being a finite Gaussian.
        """
        model = self.model
        rows = checked_rows(Inspector(), model, y, inputs, options, keep in WITHOUT_BELIEFS)
        check_filtering(keep, len(rows), model)

        def run(belief: Belief, rows: Rows, names: tuple[str, ...]) -> tuple[Belief, Records]:
            return forward(self.step, belief, rows, recorder_for(model, rows, names, evidence))

        if self.replay:
            belief, records = replay.with_replay(run, model, rows, KEPT[keep], self.replay)
        else:
            belief, records = run(model.prior, rows, KEPT[keep])
        return with_angles_wrapped(model, result_of(FilterResult, belief, records, keep))

    def predict(
        self,
        belief: Belief,
        inputs: Inputs = None,
        *,
        elapsed: float = 1.0,
        step: int | None = None,
    ) -> Belief:
        """Carry a belief into the next row, for callers who go one row at a time.

        Parameters
        ----------
        belief
            The belief after the row before.
        inputs : optional
            The next row's input, if a `StateSpaceModel`'s dynamics read one.
        elapsed
            The time between the rows. A `StateSpaceModel` moves by 1.
        step
            The next row's number, if the dynamics have a covariance for each row.

        Returns
        -------
        Belief

        Raises
        ------
        InputError
            If an argument is not valid.
        """
        belief, rows = checked_step(Inspector(), self.model, belief, inputs, elapsed, step)
        (row,) = rows
        return wrapped_belief(self.model.predict(belief, row, self.method), self.model.state_angles)

    def update(
        self,
        belief: Belief,
        y: ArrayLike,
        inputs: Inputs = None,
        **options: Unpack[RowOptions],
    ) -> Belief:
        """Learn from one observation, for callers who go one row at a time.

        Parameters
        ----------
        belief
            The belief at this row, before its y is seen.
        y : () or (m,)
        inputs : (p,), optional
        **options : ()
            As for `filter`.

        Returns
        -------
        Belief

        Raises
        ------
        InputError, NumericalError
            As for `filter`.
        """
        model, belief, rows = checked_observation(
            Inspector(), self.model, belief, y, inputs, options
        )
        belief, _ = forward(self.step, belief, rows, recorder_for(model, rows, (), False))
        return wrapped_belief(belief, model.state_angles)

    def smooth(
        self,
        y: ArrayLike,
        inputs: Inputs = None,
        *,
        evidence: bool = True,
        **options: Unpack[RowOptions],
    ) -> SmootherResult:
        """Find the state at each row given all the rows, later ones too.

        Parameters
        ----------
        y, inputs, evidence, **options
            As for `filter`.

        Returns
        -------
        SmootherResult
            Its filtered fields are those of the first pass.

        Raises
        ------
        InputError, NumericalError
            As for `filter`. A diagonal, low-rank or grouped belief cannot be smoothed.
        """
        run, smoothed = self._backward(y, inputs, evidence, options)
        return with_angles_wrapped(self.model, smoothing.result(run, smoothed))

    def sample_paths(
        self,
        y: ArrayLike,
        inputs: Inputs = None,
        *,
        seed: Seed,
        count: int = 1,
        **options: Unpack[RowOptions],
    ) -> Array:
        """Draw whole paths of the state from the smoother's posterior.

        Parameters
        ----------
        y, inputs, **options
            As for `filter`.
        seed : int or numpy.random.Generator
        count
            How many paths to draw.

        Returns
        -------
        (count, rows, d)

        Raises
        ------
        InputError, NumericalError
            As for `smooth`.
        """
        whole_number("count", count, 1)
        _, smoothed = self._backward(y, inputs, False, options)
        if smoothed is None:
            return np.empty((count, 0, len(self.model.prior.mean)))
        paths = smoothed.chain.sample(np.random.default_rng(seed), count)
        return wrapped(paths, self.model.state_angles)

    def _backward(
        self, y: ArrayLike, inputs: Inputs, evidence: bool, options: RowOptions
    ) -> tuple[SmootherResult, smoothing.Smoothed | None]:
        """The forward pass, and the posterior over paths if there are any rows."""
        model = self.model
        rows = checked_rows(Inspector(), model, y, inputs, options)
        check_smoothing(len(rows), model)
        smoother = smoothing.Smoother(model, self.method, self.iterations, list(rows))
        updates: list[Update] = []

        def step(belief: Belief, row: Row) -> Update:
            updates.append(smoother.first_step(belief, row))
            return updates[-1]

        recorder = recorder_for(model, rows, KEPT["all"], evidence)
        run = result_of(SmootherResult, *forward(step, model.prior, rows, recorder), "all")
        return run, smoother.smoothed(updates) if updates else None
