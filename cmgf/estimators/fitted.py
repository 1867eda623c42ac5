"""An estimator's state, and all that can be read from it or written out."""

import os
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cmgf.arrays import Indices, Matrix, Vector
from cmgf.estimators.summary import Summary, summarise
from cmgf.learning import posterior
from cmgf.learning.learner import Learner
from cmgf.learning.state import State
from cmgf.locking import Lockable, locked
from cmgf.responses.base import Response
from cmgf.storage import archive, schema
from cmgf.storage.archive import Document
from refimpl import Belief


class Fitted(Lockable, BaseEstimator):
    """The learnt attributes, each computed from the state when it is asked for."""

    _learner: Learner | None = None

    def _response(self) -> Response:
        """The kind of target that the parameters ask for."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return self._learner is not None

    @property
    def _fitted(self) -> Learner:
        if self._learner is None:
            check_is_fitted(self)
        assert self._learner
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
        state = dict(super().__getstate__())
        del state["_lock"]
        if self._learner:
            state["_learner"] = self._catch_up().copy()
        return state

    @property
    def n_features_in_(self) -> int:
        """The number of columns of X, as an int."""
        return self._state.encoder.width

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names, of shape (columns,). A model of arrays lacks this attribute."""
        if (names := self._state.encoder.names) is None:
            raise AttributeError("feature_names_in_: the model was fitted on an array")
        return np.array(names, object)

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
        """The drift in use, as a float. With "auto", it is the rate that has lately done best."""
        return float(self._fitted.upkeep.rates(self._state)[np.argmax(self._state.scores)])

    @property
    def covariance_(self) -> str | int:
        """The form of the covariance in use: "dense", "diagonal", or its rank as an int."""
        state = self._state
        return (state.beliefs.rank or "diagonal") if state.encoder.is_compact else "dense"

    @property
    def n_weights_(self) -> int:
        """The number of weights, as an int. It includes intercepts and hashed weights."""
        state = self._state
        hashed = state.encoder.hashed.buckets if state.encoder.hashed else 0
        return (state.encoder.named + hashed) * state.response.blocks

    @property
    @locked
    def posterior_(self) -> Belief:
        """The posterior over the weights, whose `mean` has shape (n_weights_,).

        It is a `Gaussian`, `DiagonalGaussian` or `LowRankGaussian`, according to `covariance_`, in
        the units of the columns as they were given. The intercept comes first, then the terms in
        the order of `summary`, then any hashed weights. With three or more classes, this layout
        is repeated for each class.
        """
        return self._posterior(self._state.encoder.shown_places(), correlated=True)

    def _posterior(self, places: Indices, correlated: bool) -> Belief:
        belief = posterior.posterior(self._state, places, correlated)
        labels = self._state.response.labels
        # If the greater of two labels was seen first, it has the code 0.
        is_flipped = labels and labels.order == [1, 0]
        return replace(belief, mean=-belief.mean) if is_flipped else belief

    @locked
    def _weights(self) -> tuple[Vector, Matrix]:
        """The intercepts, (blocks,), and the other weights, (blocks, terms)."""
        state = self._state
        means = self.posterior_.mean.reshape(state.response.blocks, -1)
        if state.options.fit_intercept:
            return means[:, 0], means[:, 1:]
        return np.zeros(len(means)), means

    @locked
    def summary(self, level: float = 0.95) -> Summary:
        """List each weight with its credible interval, in the units of the columns as given.

        A diagonal or low-rank model leaves out hashed levels, and lists at most 1,000 terms of an
        array: those that were most often non-zero.

        Parameters
        ----------
        level : float, default 0.95
            The posterior probability of each central interval.

        Returns
        -------
        Summary
            A list with a dict for each weight, which prints as a table.

        Raises
        ------
        InputError
            If `level` is not strictly between 0 and 1.
        """
        weights = posterior.listed_weights(self._state)
        places = np.array([weight.place for weight in weights], np.int64)
        return summarise(self._state, weights, self._posterior(places, correlated=False), level)

    def save(self, path: str | os.PathLike, notes: Document | None = None) -> None:
        """Write the model to a file that holds no training rows.

        The model that `cmgf.load` reads from it predicts the same and can continue learning. The
        file does hold the names of columns and levels, and summary statistics of each column.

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
