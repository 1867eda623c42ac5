"""Scorers that predict at the rows' options. Those of scikit-learn pass `predict` nothing but X."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, update_wrapper

import sklearn.metrics
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest

from cmgf.learning.validation import ROW_OPTIONS, RowOptions

Scorer = Callable[..., float]

_PREDICTING = ("predict", "predict_proba", "decision_function")


def get_scorer(scoring: str | Scorer) -> Scorer:
    """Make a scikit-learn scorer that predicts at each row's `exposure`, `trials` and `times`.

    Cross-validation hands it those options once metadata routing is on, by
    `sklearn.set_config(enable_metadata_routing=True)`. Any `sample_weight` goes to the metric.

    Parameters
    ----------
    scoring : str or callable
        The name of one of scikit-learn's scorers, such as "neg_mean_poisson_deviance", or a scorer
        from `sklearn.metrics.make_scorer`.

    Returns
    -------
    callable
        A value for `scoring=`. It is called as `scorer(estimator, X, y, **options)`, where the
        estimator may be the last step of a pipeline.

    Raises
    ------
    ValueError
        If no scorer has that name.
    """
    return _RowScorer(sklearn.metrics.get_scorer(scoring))


@dataclass(frozen=True)
class _RowScorer:
    scorer: Scorer

    def __call__(
        self,
        estimator: BaseEstimator,
        X: object,
        y: object,
        sample_weight: object = None,
        **options: object,
    ) -> float:
        weighting = {} if sample_weight is None else {"sample_weight": sample_weight}
        return self.scorer(_WithOptions(estimator, options), X, y, **weighting)

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        for name in ROW_OPTIONS:
            request.score.add_request(param=name, alias=True)
        return request


@dataclass(frozen=True)
class _WithOptions:
    """Stands in for an estimator, and adds the options to each call that predicts."""

    estimator: BaseEstimator
    options: RowOptions

    def __getattr__(self, name: str) -> object:
        found = getattr(self.estimator, name)
        if name not in _PREDICTING:
            return found
        # A scorer tells the methods apart by their __name__.
        return update_wrapper(partial(found, **self.options), found)
