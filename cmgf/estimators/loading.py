"""From a file back to an estimator."""

import os
from dataclasses import asdict
from typing import Any

import numpy as np

from cmgf import storage
from cmgf.estimators.classifier import OnlineClassifier
from cmgf.estimators.regressor import OnlineRegressor
from refimpl import InputError
from refimpl.model.memory import check_fits


def load(path: str | os.PathLike) -> Any:
    """The estimator or bandit that `save` or `checkpoint` wrote. Nothing in the file is run.

    Its `notes_` are those that were saved, and `resumable_` says whether it was a checkpoint.
    """
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        check_fits(f"opening {path}", 2 * size, "Check that it is a model, or use a larger machine")
        try:
            kind, state, notes = storage.read(file)
            if "arms" in state:
                from cmgf.bandits.bandit import Bandit

                return Bandit.restored(state, notes)
            return rebuilt(kind, state, notes)
        except storage.NewerFileError:
            raise
        # A flipped bit can make the zip reader, the JSON parser or NumPy raise almost anything.
        except Exception as error:
            raise InputError(f"{path} is damaged, or is not a cmgf model ({error})") from error


def rebuilt(kind: str, state: dict, notes: dict) -> OnlineClassifier | OnlineRegressor:
    """The estimator around a learner and its labels."""
    learner, labels = state["learner"], state["labels"]
    parameters = asdict(learner.options)
    family, blocks = parameters.pop("family"), parameters.pop("blocks")
    estimator = OnlineClassifier() if family == "classes" else OnlineRegressor(family)
    estimator.set_params(**parameters)._adopt(learner, labels)
    estimator.notes_, estimator.resumable_ = notes, kind == "checkpoint"
    learner.options.checked(estimator._family(), blocks, parameters)
    if (labels is None) == (family == "classes") or getattr(labels, "blocks", 1) != blocks:
        raise ValueError("its labels do not suit its weights")
    if not all(np.isfinite(row["mean"] + row["sd"]) for row in estimator.summary()):
        raise ValueError("a weight is not finite")
    return estimator
