"""Which models can be fitted in shards: those whose posterior is the prior times the sites."""

from collections.abc import Iterator
from contextlib import contextmanager

from cmgf.learning.options import Options
from refimpl import InputError, LimitError

_DENSE_ONLY = (
    "shards need a dense or grouped covariance. A diagonal or low-rank belief drops correlations "
    "after every row, so it is no product of the prior and a factor for each shard"
)


def check_shardable(estimator: object) -> Options:
    """The estimator's options, unless they rule sharding out."""
    options = Options.checked(vars(estimator))
    if options.drifts:
        raise InputError(
            "a model with drift cannot be fitted in shards: its weights follow the rows in their "
            "order, and shards are learnt side by side. Leave drift at 0, or fit in one process"
        )
    if options.covariance not in ("auto", "dense", "grouped"):
        raise InputError(f"covariance is {options.covariance!r}, but {_DENSE_ONLY}")
    return options


@contextmanager
def dense_only() -> Iterator[None]:
    """Explain why shards cannot turn to the compact covariance that a limit's message offers."""
    try:
        yield
    except LimitError as error:
        if "dense covariance" not in str(error):
            raise
        raise LimitError(f"{error} in one process: {_DENSE_ONLY}") from None
