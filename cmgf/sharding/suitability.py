"""Which models can be fitted in shards: those whose posterior is the prior times the sites."""

from typing import Any

from cmgf.engine.options import Options
from refimpl import InputError


def check_shardable(estimator: Any) -> Options:
    """The estimator's options, unless they rule sharding out."""
    options = Options.checked(estimator._family(), 1, vars(estimator))
    if options.drift != 0:
        raise InputError(
            "a model with drift cannot be fitted in shards: its weights follow the rows in their "
            "order, and shards are learnt side by side. Leave drift at 0, or fit in one process"
        )
    return options
