"""An estimator's state, and all that can be read from it or written out."""

import os
from collections.abc import Mapping

import numpy as np

from cmgf.arrays import Matrix, Vector
from cmgf.estimators.summary import Summary, exponentiated, summarise
from cmgf.learning import posterior
from cmgf.learning.centring import reference_places
from cmgf.learning.learner import Learner
from cmgf.learning.state import State
from cmgf.limits import MAX_NAMED_LEVELS
from cmgf.locking import Lockable, locked
from cmgf.responses.base import Response
from cmgf.storage import archive, schema
from cmgf.storage.archive import Document
from refimpl import Belief
from refimpl.model.inspector import whole_number


class Fitted(Lockable):
    """The learnt attributes, each computed from the state when it is asked for."""

    _learner: Learner | None = None
    # An AttributeError, so that `hasattr` is false of what has not been learnt.
    _unfitted_error: type[Exception] = AttributeError
    n_iter_: int
    notes_: Document
    resumable_: bool

    def _response(self) -> Response:
        """The kind of target that the parameters ask for."""
        raise NotImplementedError

    @property
    def _fitted(self) -> Learner:
        if self._learner is None:
            raise self._unfitted_error(
                f"This {type(self).__name__} is not fitted yet: call fit, partial_fit or learn_one"
            )
        if self._learner.has_spare_levels:  # which its state knows nothing of
            with self._lock:
                self._learner = self._learner.draft()
        return self._learner

    @property
    def _state(self) -> State:
        return self._fitted.state

    def _catch_up(self) -> Learner:
        """The learner, once the bookkeeping has been done for any events that wait."""
        if self._fitted.has_waiting:
            self._learner = self._fitted.draft()
        return self._fitted

    @locked
    def __getstate__(self) -> dict[str, object]:
        state = dict(vars(self))
        del state["_lock"]
        if self._learner:
            state["_learner"] = self._catch_up().copy()
        return state

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X, as an int."""
        encoder = self._state.encoder
        return len(encoder.reading.all_names(encoder.names)) if encoder.names else encoder.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, of shape (columns,). A model of arrays lacks this attribute."""
        if (names := self._state.encoder.names) is None:
            raise AttributeError("feature_names_in_: the model was fitted on an array")
        return np.array(self._state.encoder.reading.all_names(names), object)

    @property
    def left_out_(self) -> dict[str, str]:
        """A dict from the name of each column that the model does not use to the reason."""
        return dict(self._state.encoder.reading.left_out)

    @property
    def column_kinds_(self) -> dict[str, str | None]:
        """A dict from each column's name to its kind, "number" or "category".

        The kind is None for a column whose cells have all been missing.
        """
        encoder = self._state.encoder
        return {encoder.column_name(j): encoder.kind(j) for j in range(encoder.width)}

    @property
    @locked
    def n_rows_(self) -> int:
        """The number of rows that have been learnt, as an int."""
        return self._fitted.count

    @property
    @locked
    def log_evidence_(self) -> float:
        """The log marginal likelihood, log p(y | X), as a float.

        It is EP's estimate for the rows that `fit` revisited, plus the log predictive probability
        of each row that was learnt in a single pass.
        """
        return self._fitted.log_evidence

    @property
    @locked
    def drift_(self) -> float:
        """The drift in use, as a float. With a rate for each column, it is the greatest of them.

        With "auto", it is the rate that has lately done best at predicting some way ahead.
        """
        rates, best = self._current.upkeep.rates(self._state), np.argmax(self._state.scores)
        scale = max(rates.columns.values()) if rates.columns else 1.0
        return float(max(rates.members[best] * scale, rates.intercepts[best]))

    @property
    @locked
    def drifting_(self) -> str:
        """Which weights `drift_` moves: "all", "intercept", "some" or "none"."""
        rates, best = self._current.upkeep.rates(self._state), np.argmax(self._state.scores)
        if rates.members[best]:
            return "some" if rates.columns else "all"
        return "intercept" if rates.intercepts[best] else "none"

    @property
    @locked
    def n_late_rows_(self) -> int:
        """How many rows came with a time before the latest, and were learnt at that latest time."""
        return self._fitted.clock.late_rows

    @property
    @locked
    def n_wild_rows_(self) -> int:
        """How many rows were given less weight, for a number far outside its column's range."""
        return self._current.state.wild_rows

    @property
    @locked
    def wild_values_(self) -> dict[str, list[float]]:
        """A dict from the name of each column that has had wild values to some of those values.

        A model from `save` has forgotten them, and a diagonal or low-rank one knows only those of
        the columns that it centres.
        """
        state = self._current.state
        if not state.options.is_automatic:
            return {}
        columns, values = state.scaled_columns().tolist(), state.stats.wild_values()
        found = zip(map(state.encoder.column_name, columns), values, strict=True)
        return {name: wild.tolist() for name, wild in found if len(wild)}

    @property
    def covariance_(self) -> str | int:
        """The form of the covariance in use: "dense", "grouped", "diagonal", or its rank."""
        state = self._state
        if state.encoder.is_compact:
            return state.beliefs.rank or "diagonal"
        return "grouped" if state.encoder.groups else "dense"

    @property
    def n_weights_(self) -> int:
        """The number of weights, as an int. It includes intercepts and hashed weights."""
        state = self._state
        encoder = state.encoder
        size = encoder.named + encoder.hashed.buckets if encoder.hashed else encoder.total_size
        return size * state.response.blocks

    @property
    def _current(self) -> Learner:
        """The learner with any events that wait counted. Unlike `_catch_up`, it changes nothing."""
        learner = self._fitted
        return learner.draft() if learner.has_waiting else learner

    @property
    @locked
    def posterior_(self) -> Belief:
        """The posterior over the weights, whose `mean` has shape (n_weights_,).

        It is in the units of the columns as they were given, and centred as in `summary`. The
        intercept comes first, then the terms in the order of `summary`, then any hashed weights.
        With three or more classes, this layout is repeated for each class.

        It is a `Gaussian`, `DiagonalGaussian` or `LowRankGaussian`, according to `covariance_`.
        Centring makes a `Gaussian` singular, and leaves a low rank only its means and variances.
        That of a grouped model is a `Gaussian` up to 4,096 weights, and past that has only those.
        """
        return posterior.whole_posterior(self._current.reported)

    @property
    @locked
    def group_sd_(self) -> dict[str, float]:
        """A dict from each category column's name to the standard deviation of its levels.

        That is the root mean square of their weights before centring, averaged over the posterior
        and any classes. It estimates what a mixed model calls the random effect's sd.
        """
        return posterior.group_sds(self._state)

    @locked
    def _weights(self) -> tuple[Vector, Matrix]:
        """The intercepts, (blocks,), and the other weights, (blocks, terms)."""
        state = self._current.state
        means = posterior.posterior_means(state, posterior.shown_places(state.encoder))
        if state.options.fit_intercept:
            return means[:, 0], means[:, 1:]
        return np.zeros(len(means)), means

    @locked
    def summary(
        self,
        level: float = 0.95,
        *,
        reference: Mapping[str, object] | None = None,
        exponentiate: bool = False,
        max_levels: int | None = MAX_NAMED_LEVELS,
    ) -> Summary:
        """List each weight with its credible interval, in the units of the columns as given.

        A level is measured from its column's average row: the mean of the column's weights, each
        counted as often as it was seen. The intercept takes up that mean. With three or more
        classes, every weight is also measured from its mean over the classes.

        A diagonal or low-rank model leaves out hashed levels, and lists at most 1,000 terms of an
        array: those that were most often non-zero.

        Parameters
        ----------
        level : float, default 0.95
            The posterior probability of each central interval.
        reference : dict, optional
            For some category columns, the level from which to measure the others, as in
            {"variant": "A"}. None stands for the missing cell.
        exponentiate : bool, default False
            Whether to list exp(weight), which is an odds ratio or a rate ratio.
        max_levels : int or None, default 4096
            Of a column with more levels, only so many of the commonest are listed. None lists all.

        Returns
        -------
        Summary
            A list with a dict for each weight, which prints as a table.

        Raises
        ------
        InputError
            If `level` is not strictly between 0 and 1, `max_levels` is under 1, or `reference`
            names a column or a level that the model lacks.
        """
        state = self._current.reported
        references = reference_places(state.encoder, {} if reference is None else reference)
        most = None if max_levels is None else whole_number("max_levels", max_levels, 1)
        weights = posterior.listed_weights(state, most, references)
        places = np.array([weight.place for weight in weights], np.int64)
        summary = summarise(state, weights, posterior.posterior(state, places, references), level)
        return Summary(map(exponentiated, summary)) if exponentiate else summary

    def save(self, path: str | os.PathLike, notes: Document | None = None) -> None:
        """Write the model to a file that holds no training rows.

        The model that `cmgf.load` reads from it predicts the same and can continue learning. The
        file does hold the names of columns and levels, and summary statistics of each column. But
        of a column with over 64 levels it drops those of only one row, which then count as unseen.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        notes : dict, optional
            Any JSON data, which the loaded model has as `notes_`. By default, a model that was
            itself loaded keeps its notes.

        Raises
        ------
        InputError
            If `notes` is not JSON data.
        OSError
            If the file cannot be written.
        """
        self._write(path, "model", notes)

    def checkpoint(self, path: str | os.PathLike, notes: Document | None = None) -> None:
        """Write the model to a file from which learning resumes exactly as if it had not stopped.

        Unlike the file of `save`, it holds some training rows, so only its owner can read it.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced atomically.
        notes : dict, optional
            Any JSON data, as in `save`.

        Raises
        ------
        InputError, OSError
            As in `save`.
        """
        self._write(path, "checkpoint", notes)

    @locked
    def _write(self, path: str | os.PathLike, kind: str, notes: Document | None) -> None:
        document = schema.described(self._catch_up(), with_rows=kind == "checkpoint")
        notes = getattr(self, "notes_", {}) if notes is None else notes
        archive.write(path, kind, {"learner": document}, notes)
