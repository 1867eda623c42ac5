"""Chooses among the families that a target allows, by predicting rows before learning them."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pyarrow as pa
from scipy.special import entr, log_ndtr

from cmgf.arrays import Vector
from cmgf.commands import sampling
from cmgf.commands.options import FitOptions, new_model
from cmgf.commands.sampling import Sample
from cmgf.estimators.building import Estimator
from cmgf.responses.table import CATEGORICAL, NEGATIVE_BINOMIAL, NORMAL, POISSON
from cmgf.tables.chunks import Chunk
from cmgf.tables.schema import Arguments, Schema
from refimpl.model.errors import InputError, NumericalError

# With fewer rows than these, in all or for each class, a win would be luck.
_FEWEST_ROWS, _FEWEST_PER_CLASS = 30, 8
_ENOUGH_SCORED = 125  # rows
# Past these numbers of weights, a trial does without replay, and then without correlations.
_MOST_REPLAYED, _MOST_CORRELATED = 64, 256
# Where the columns say little, all families predict nearly the same means, and on true counts
# chance alone leaves a count family this far behind the Normal.
_TIED_SQUARES, _TIED_NATS = 1.05, 0.02
# A clear win is one of this much, and of this many standard errors.
_CLEAR_SHARE, _CLEAR_NATS, _CLEAR_ERRORS = 0.25, 0.1, 2
# More values than these are seldom labels, and must be closer too.
_MOST_UNORDERED = 10
# A count's mean may reach this multiple of the greatest count, on rows just past the sample's.
_MOST_OVERSHOOT = 5


class Trial(TypedDict):
    """How well a family predicted a sample of so many `rows`. One that failed has no scores."""

    family: str
    rows: int
    log_loss: float | None
    rmse: float | None
    overshoots: bool


@dataclass(frozen=True)
class _Losses:
    """Each scored row's y, its negative log probability, and the squared error of its mean."""

    y: Vector
    log: Vector
    squared: Vector
    overshoots: bool


def best(
    allowed: list[Schema], options: FitOptions, draw: Callable[[], Sample | None]
) -> tuple[Schema, list[Trial]]:
    """The schema to use, and the trials from best to worst. The first is taken on no evidence."""
    if len(allowed) == 1 or (sample := draw()) is None:
        return allowed[0], []
    values = sampling.shuffled(allowed[0], sample.values)
    rows = len(values.rows)
    schemas = {s.family: s for s in allowed if rows >= _FEWEST_PER_CLASS * len(s.classes or ())}
    if rows < _FEWEST_ROWS or len(schemas) == 1:
        return allowed[0], []
    tried = {family: _losses(schema, options, values) for family, schema in schemas.items()}
    losses = {family: found for family, found in tried.items() if found}
    if not losses:
        return allowed[0], []
    winner = _winner(losses)
    others = sorted(losses.keys() - {winner}, key=lambda family: losses[family].log.mean())
    ranked = [winner, *others, *(family for family in tried if family not in losses)]
    return schemas[winner], [_trial(family, rows, tried[family]) for family in ranked]


def _trial(family: str, rows: int, losses: _Losses | None) -> Trial:
    return {
        "family": family,
        "rows": rows,
        "log_loss": float(losses.log.mean()) if losses else None,
        "rmse": float(losses.squared.mean() ** 0.5) if losses else None,
        "overshoots": bool(losses and losses.overshoots),
    }


def _winner(losses: dict[str, _Losses]) -> str:
    normal, winner = losses.get(NORMAL.name), next(iter(losses))
    # The Poisson has no dispersion to learn, so it takes a tie.
    handicaps = {POISSON.name: 0.0, NEGATIVE_BINOMIAL.name: _TIED_NATS / 4}
    if counts := {
        name: losses[name].log.mean() + handicaps[name] for name in handicaps if name in losses
    }:
        likelier = min(counts, key=counts.__getitem__)
        if normal is None or _suits_counts(losses[likelier], normal):
            winner = likelier
    classes = losses.get(CATEGORICAL.name)
    if classes and normal and _suits_classes(classes, losses[winner], normal):
        return CATEGORICAL.name
    return winner


def _suits_counts(counts: _Losses, normal: _Losses) -> bool:
    """The log loss alone would reward a wide tail, however wild the predicted means."""
    likelier = counts.log.mean() < normal.log.mean() + _TIED_NATS
    closer = counts.squared.mean() < normal.squared.mean() * _TIED_SQUARES
    return bool(likelier and closer and not counts.overshoots)


def _suits_classes(classes: _Losses, numbers: _Losses, normal: _Losses) -> bool:
    """Whether classes are clearly closer than the best family of `numbers`, or clearly likelier."""
    if _is_clear(numbers.squared - classes.squared, _CLEAR_SHARE * numbers.squared.mean()):
        return not _is_clear(classes.log - numbers.log, _CLEAR_NATS)
    shares = np.unique(normal.y, return_counts=True)[1] / len(normal.y)
    if len(shares) > _MOST_UNORDERED:
        return False
    # Classes fit any histogram, that of ratings too, so only what the columns add is counted.
    for_shape = _normal_losses(normal.y - normal.y.mean()).mean() - entr(shares).sum()
    likelier = _is_clear(normal.log - for_shape - classes.log, _CLEAR_NATS)
    as_close = classes.squared.mean() < numbers.squared.mean() * _TIED_SQUARES
    return bool(likelier and as_close and _is_clear(numbers.log - classes.log, _CLEAR_NATS))


def _is_clear(gains: Vector, least: float) -> bool:
    return bool(gains.mean() > max(least, _CLEAR_ERRORS * gains.std() / len(gains) ** 0.5))


def _losses(schema: Schema, options: FitOptions, values: Chunk) -> _Losses | None:
    """The losses after a burn-in of half the rows, or None if the family fails.

    A small sample is also learnt backwards, so that each of its rows is scored.
    """
    half = len(values.rows) // 2
    orders = [values, values.part(slice(None, None, -1))] if half < _ENOUGH_SCORED else [values]
    scored = []
    try:
        with warnings.catch_warnings(action="ignore"):
            for ordered in orders:
                model = _cheap_model(schema, options, values)
                # As the command will, it settles on the first rows, unless that is costly.
                burn_in = model.fit if model.replay else model.partial_fit
                burn_in(classes=schema.classes, **_arguments(schema, ordered.part(slice(half))))
                given = _arguments(schema, ordered.part(slice(half, None)))
                predicted, scores = model.score_then_fit(classes=schema.classes, **given)
                means = predicted @ np.array(schema.classes) if schema.classes else predicted
                scored.append([given["y"], means, -scores])
            y, means, log = np.hstack(scored)
            if schema.response.is_gaussian:
                # One wild cell can throw a line far off, and a count family would then pass.
                means = means.clip(y.min() - np.ptp(y), y.max() + np.ptp(y))
                log = _normal_losses(y - means)
            squared = (y - means) ** 2
            if not np.isfinite(log.sum() + squared.var()):
                return None
            return _Losses(y, log, squared, _overshoots(model, schema, values))
    except (InputError, NumericalError, ArithmeticError, np.linalg.LinAlgError):
        return None


def _arguments(schema: Schema, values: Chunk) -> Arguments:
    """A shuffled sample has no use for times, and has its weights in its rows' repeats."""
    given = schema.arguments(values)
    given.pop("times", None)
    given.pop("sample_weight", None)
    return given


def _cheap_model(schema: Schema, options: FitOptions, values: Chunk) -> Estimator:
    inputs = schema.width or sum(
        len(column.unique()) if pa.types.is_dictionary(column.type) else 1
        for column in values.columns
    )
    weights = inputs * len(schema.classes or [None])
    covariance = "diagonal" if weights > _MOST_CORRELATED else "auto"
    model = new_model(schema, options | {"drift": 0.0, "covariance": covariance})
    if weights > _MOST_REPLAYED:
        model.replay = 0
    return model


def _normal_losses(errors: Vector) -> Vector:
    """The negative log of a Normal's mass on the unit interval about each y, given its error."""
    sd = max(np.sqrt(np.mean(errors**2)), 1e-6)
    # On so narrow an interval the difference loses its digits, and the density is as good.
    if sd > 1e3:
        return 0.5 * (errors / sd) ** 2 + np.log(sd * np.sqrt(2 * np.pi))
    near, far = log_ndtr((0.5 - abs(errors)) / sd), log_ndtr((-0.5 - abs(errors)) / sd)
    return -near - np.log(-np.expm1(far - near))


def _overshoots(model: Estimator, schema: Schema, values: Chunk) -> bool:
    """Whether an exponential mean runs away on a heavy-tailed column, as a later row may show."""
    if not schema.response.has_log_link or schema.column("exposure"):
        return False
    if (beyond := sampling.beyond(schema, values)) is None:
        return False
    means = model.predict(schema.arguments(beyond)["X"])
    return not means.max() <= _MOST_OVERSHOOT * values.columns[0].to_numpy().max()
