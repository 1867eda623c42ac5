"""The loops that can be compiled, each under a name. Each is a C function of structs and numbers.

The filter reaches a family through its address. So a form of belief and a family are each compiled
once, when first used, and not once for every pair of them.
"""

from collections.abc import Callable
from typing import NamedTuple

from numba import types

from cmgf.kernel import (
    bank,
    classes,
    covariance,
    diagonal,
    encoding,
    events,
    extremes,
    families,
    gains,
    grouped,
    loop,
    low_rank,
    pairs,
    predictions,
    sites,
    square_root,
)
from cmgf.kernel.batches import Division, Pairs
from cmgf.kernel.layout import (
    Cells,
    Design,
    Encoding,
    Events,
    Model,
    Records,
    Sorting,
    SparseDesign,
    Workspace,
)
from cmgf.kernel.native import StructType

_CELLS, _DESIGN, _ENCODING, _EVENTS, _MODEL, _RECORDS, _WORKSPACE = map(
    StructType, (Cells, Design, Encoding, Events, Model, Records, Workspace)
)
_INT, _FLOAT = types.int64, types.float64
_FILTER = (_MODEL, _CELLS, _RECORDS, _WORKSPACE, _INT, _INT, _INT, _INT)
_MATCH, _EXPECT = (_RECORDS, _INT, _INT), (_RECORDS, _INT, _INT, _FLOAT)


class Entry(NamedTuple):
    """A loop, with the types of its arguments and of its result."""

    function: Callable
    arguments: tuple[types.Type, ...]
    result: types.Type = _INT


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

_FORMS = {
    "covariance": covariance,
    "square_root": square_root,
    "grouped": grouped,
    "diagonal": diagonal,
    "low_rank": low_rank,
}

ENTRIES = {
    "design": Entry(encoding.design_rows, (_ENCODING, _CELLS, _DESIGN)),
    "sparse_design": Entry(
        encoding.design_sparse_rows, (_ENCODING, _CELLS, StructType(SparseDesign), _WORKSPACE)
    ),
    "sort_cells": Entry(extremes.sort_cells, (StructType(Sorting),)),
    "pair_variances": Entry(pairs.pair_variances, (StructType(Pairs),)),
    "pair_squares": Entry(pairs.pair_squares, (StructType(Pairs),)),
    "divide_out": Entry(pairs.divide_out, (StructType(Division),)),
    "weigh_members": Entry(bank.weigh_members, (_MODEL, _RECORDS, _INT, _INT)),
    "joint_gains": Entry(gains.joint_gains, (_RECORDS, _WORKSPACE, _INT, _INT)),
    "predict_event": Entry(events.predict_event, (_EVENTS, _INT, _INT, *[_FLOAT] * 3), _FLOAT),
    "learn_event": Entry(events.learn_event, (_EVENTS, _INT, *[_FLOAT] * 6)),
    "match_weighted_Bernoulli": Entry(
        sites.scalar_matcher(families.BernoulliParameters, sites.by_weighted_label), _MATCH
    ),
    "match_Categorical": Entry(sites.class_matcher(sites.match_jointly, sites.win), _MATCH),
    "match_weighted_Categorical": Entry(
        sites.class_matcher(sites.match_jointly, sites.weighted_win), _MATCH
    ),
    "match_independent_classes": Entry(
        sites.class_matcher(classes.match_independently, sites.win), _MATCH
    ),
    "match_weighted_independent_classes": Entry(
        sites.class_matcher(classes.match_independently, sites.weighted_win), _MATCH
    ),
    "expect_independent_classes": Entry(classes.expect_independent_classes, _EXPECT),
    "expect_Categorical": Entry(predictions.expect_classes, _EXPECT),
}
for _name, (_parameters, _site, _mean) in _SCALAR_FAMILIES.items():
    ENTRIES[f"match_{_name}"] = Entry(sites.scalar_matcher(_parameters, _site), _MATCH)
    ENTRIES[f"expect_{_name}"] = Entry(predictions.scalar_expecter(_parameters, _mean), _EXPECT)
for _name, _form in _FORMS.items():
    ENTRIES[f"filter_{_name}"] = Entry(loop.filter_of(_form), _FILTER)
