"""From a file back to an estimator or a bandit."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from cmgf.bandits.bandit import Bandit
from cmgf.estimators.building import Estimator, estimator_around, plain_estimator_around
from cmgf.learning.learner import Learner
from cmgf.storage import archive, schema, version1
from cmgf.storage.targets import FamilyNeededError
from refimpl import Family, InputError
from refimpl.model.memory import check_fits

if TYPE_CHECKING:
    from cmgf.estimators.scikit import PublicEstimator

Loaded = TypeVar("Loaded", bound=Estimator)


def load(path: str | os.PathLike, family: Family | None = None) -> "PublicEstimator | Bandit":
    """Read an estimator or a bandit that `save` or `checkpoint` wrote.

    Files from this and every earlier release can be read. They hold no pickle, so reading one
    runs no code from it.

    Parameters
    ----------
    path : str or path-like
        The file.
    family : refimpl.Family, optional
        The regressor's family, if it is of a class that you wrote, which a file cannot hold.

    Returns
    -------
    OnlineClassifier, OnlineRegressor or Bandit
        The model. Its `notes_` are those that were saved, and an estimator's `resumable_` says
        whether the file was a checkpoint.

    Raises
    ------
    InputError
        If the file is damaged, is from a later release, or needs a `family`.
    LimitError
        If the file is too large for the memory.
    OSError
        If the file cannot be opened.
    """
    return _read(path, family, estimator_around)


def load_plain(path: str | os.PathLike, family: Family | None = None) -> Estimator | Bandit:
    """Do what `load` does, but give an estimator that needs no scikit-learn."""
    return _read(path, family, plain_estimator_around)


def _read(
    path: str | os.PathLike, family: Family | None, around: Callable[[Learner], Loaded]
) -> Loaded | Bandit:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        check_fits(f"opening {path}", 2 * size, "Check that it is a model, or use a larger machine")
        try:
            return _model(archive.read(file), family, around)
        except (archive.NewerFileError, FamilyNeededError, ImportError):
            raise
        # A flipped bit can make the zip reader, the JSON parser or NumPy raise almost anything.
        except Exception as error:
            raise InputError(f"{path} is damaged, or is not a cmgf model ({error})") from error


def _model(
    contents: archive.Contents, family: Family | None, around: Callable[[Learner], Loaded]
) -> Loaded | Bandit:
    state = version1.upgraded(contents.state) if contents.version == 1 else contents.state
    if "arms" in state:
        return Bandit._restored(state, contents.notes, family)
    estimator = around(schema.restored(state["learner"], family))
    estimator.notes_, estimator.resumable_ = contents.notes, contents.kind == "checkpoint"
    if not all(np.isfinite(row["mean"] + row["sd"]) for row in estimator.summary()):
        raise ValueError("a weight is not finite")
    return estimator
