"""The loops that can be compiled, each under a name. Each is a C function of structs and numbers.

The filter reaches a family through its address. So a form of belief and a family are each compiled
once, when first used, and not once for every pair of them.
"""

from collections.abc import Callable
from typing import NamedTuple

from numba import types

from cmgf.kernel import (
    dense,
    diagonal,
    encoding,
    events,
    families,
    gains,
    loop,
    low_rank,
    predictions,
    sites,
)
from cmgf.kernel.layout import Cells, Encoding, Events, Model, Records, Workspace
from cmgf.kernel.native import StructType

_CELLS, _ENCODING, _EVENTS, _MODEL, _RECORDS, _WORKSPACE = map(
    StructType, (Cells, Encoding, Events, Model, Records, Workspace)
)
_INT, _FLOAT = types.int64, types.float64


class Entry(NamedTuple):
    """A loop, the first arguments that make one variant of it, and the types of the others."""

    function: Callable
    constants: tuple[object, ...]
    arguments: tuple[types.Type, ...]
    result: types.Type = _INT


def _filter(*constants: object) -> Entry:
    arguments = (_MODEL, _CELLS, _RECORDS, _WORKSPACE, _INT, _INT, _INT, _INT)
    return Entry(loop.filter_rows, constants, arguments)


def _match(function: Callable, *constants: object) -> Entry:
    return Entry(function, constants, (_RECORDS, _INT, _INT))


def _expect(function: Callable, *constants: object) -> Entry:
    return Entry(function, constants, (_RECORDS, _INT, _INT, _FLOAT))


# For each family with one predictor: its parameters, its site, and its E[y].
_SCALAR_FAMILIES = {
    "Bernoulli": (families.BernoulliParameters, sites.by_label, predictions.by_label),
    "Binomial": (families.BinomialParameters, sites.by_quadrature, predictions.by_label),
    "Normal": (families.NormalParameters, sites.exactly, predictions.by_moments),
    "Poisson": (families.PoissonParameters, sites.by_quadrature, predictions.by_moments),
    "NegativeBinomial": (
        families.NegativeBinomialParameters,
        sites.by_quadrature,
        predictions.by_moments,
    ),
}

ENTRIES = {
    "design": Entry(encoding.design_rows, (), (_ENCODING, _CELLS, _WORKSPACE, _INT, _INT)),
    "predict_event": Entry(events.predict_event, (), (_EVENTS, _CELLS, *[_FLOAT] * 3), _FLOAT),
    "learn_event": Entry(events.learn_event, (), (_EVENTS, _CELLS, *[_FLOAT] * 6)),
    "match_weighted_Bernoulli": _match(
        sites.match_scalars, families.BernoulliParameters, sites.by_weighted_label
    ),
    "match_Categorical": _match(sites.match_classes, sites.win),
    "match_weighted_Categorical": _match(sites.match_classes, sites.weighted_win),
    "expect_Categorical": _expect(predictions.expect_classes),
}
for _name, (_parameters, _site, _mean) in _SCALAR_FAMILIES.items():
    ENTRIES[f"match_{_name}"] = _match(sites.match_scalars, _parameters, _site)
    ENTRIES[f"expect_{_name}"] = _expect(predictions.expect_scalars, _parameters, _mean)
for _name, _form in {"dense": dense, "diagonal": diagonal, "low_rank": low_rank}.items():
    ENTRIES[f"filter_{_name}"] = _filter(_form, gains.scalar_gains)
    ENTRIES[f"filter_joint_{_name}"] = _filter(_form, gains.joint_gains)
