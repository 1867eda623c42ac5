"""An estimator's state, and all that can be read from it or written out."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from cmgf import storage
from cmgf.engine.learner import Learner
from cmgf.estimators.labels import Labels
from cmgf.estimators.summary import Summary, summarise
from refimpl.model.arrays import Array


class Fitted(BaseEstimator):
    """The learnt attributes, each computed from the state when it is asked for."""

    _state: Learner
    _labels: Labels | None = None

    def _family(self) -> str:
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    @property
    def _learner(self) -> Learner:
        if "_state" not in vars(self):
            check_is_fitted(self)
        return self._state

    def _adopt(self, learner: Learner, labels: Labels | None) -> None:
        self._state, self._labels = learner, labels

    @property
    def n_features_in_(self) -> int:
        return self._learner.vocabulary.width

    @property
    def feature_names_in_(self) -> Array:
        if self._learner.vocabulary.names is None:
            raise AttributeError("feature_names_in_: the model was fitted on an array")
        return np.array(self._learner.vocabulary.names, object)

    @property
    def column_kinds_(self) -> dict[str, str | None]:
        """Each column's kind: "number", "category", or None if it has only been missing."""
        vocabulary = self._learner.vocabulary
        return {vocabulary.name(j): vocabulary.kind(j) for j in range(vocabulary.width)}

    @property
    def n_rows_(self) -> int:
        """How many rows have been learnt."""
        return self._learner.count

    @property
    def log_evidence_(self) -> float:
        """log p(y | X): EP's estimate after `fit`, plus each streamed row's log probability."""
        return self._learner.log_evidence

    @property
    def drift_(self) -> float:
        """The drift in use: under "auto", the rate that has predicted best of late."""
        learner = self._learner
        return float(getattr(learner, "rates", [0.0])[np.argmax(learner.scores)])

    @property
    def _noise(self) -> float:
        return float(softmax(self._learner.scores) @ self._learner.noises)

    @property
    def covariance_(self) -> str | int:
        """The covariance in use: "dense", "diagonal" or a rank."""
        return self._learner.covariance

    @property
    def n_weights_(self) -> int:
        """The number of weights, which is more than `summary` lists for a very wide model."""
        learner = self._learner
        return len(learner.places(False)) * learner.options.blocks

    @property
    def posterior_(self) -> Any:
        """The belief about the weights, in the user's units: intercept first, then by column."""
        return self._posterior(listed=False)

    def _posterior(self, listed: bool) -> Any:
        posterior, labels = self._learner.posterior(listed), self._labels
        # If the greater of two labels was seen first, it has the code 0.
        flipped = labels and labels.order == [1, 0]
        return replace(posterior, mean=-posterior.mean) if flipped else posterior

    def _weights(self) -> tuple[Array, Array]:
        """The intercepts, (blocks,), and the other weights, (blocks, terms)."""
        options = self._learner.options
        means = self.posterior_.mean.reshape(options.blocks, -1)
        return means[:, 0] * options.fit_intercept + 0.0, means[:, options.fit_intercept :]

    def summary(self, level: float = 0.95) -> Summary:
        """Each weight and its credible interval, in the user's units, as a list of dicts.

        A compact model leaves out hashed levels, and all but the commonest columns of an array.
        """
        learner, labels = self._learner, self._labels
        classes = labels.known if labels and labels.blocks > 1 else (None,)
        return summarise(learner, self._posterior(listed=True), classes, level)

    def save(self, path: str | os.PathLike, notes: dict[str, Any] | None = None) -> None:
        """Write the model, with no training row. `cmgf.load` reads it, and it can go on learning.

        `notes` is any JSON data of yours, and comes back as `notes_`.
        """
        self._write(path, "model", self._learner.without_rows(), notes)

    def checkpoint(self, path: str | os.PathLike, notes: dict[str, Any] | None = None) -> None:
        """`save`, with the rows that an exact resume needs. Only its owner can read the file."""
        self._write(path, "checkpoint", self._learner, notes)

    def _write(self, path: str | os.PathLike, kind: str, learner: Learner, notes: Any) -> None:
        notes = getattr(self, "notes_", {}) if notes is None else notes
        storage.write(path, kind, {"learner": learner, "labels": self._labels}, notes)
