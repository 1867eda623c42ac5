"""The parts of a document that summarise columns: their statistics and their scaling."""

from cmgf.features.quantiles import TAIL_VALUES, NumberStats
from cmgf.features.scaling import Scaling
from cmgf.features.stats import ColumnStats
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, places


def described_stats(stats: ColumnStats) -> Document:
    return {
        "total": stats.total,
        "mean": stats.mean,
        "squares": stats.squares,
        "graded": stats.is_graded,
        "low": stats.low,
        "high": stats.high,
    }


def stats(document: Document, width: int) -> ColumnStats:
    """The statistics of so many columns."""
    total, mean, squares, graded, low, high = (
        floats(document[key], width)
        for key in ("total", "mean", "squares", "graded", "low", "high")
    )
    return ColumnStats(total, mean, squares, graded > 0, low, high)


def described_numbers(numbers: NumberStats) -> Document:
    longest = numbers.lengths.max(initial=0)
    extremes = {"extremes": numbers.extremes[..., :longest], "lengths": numbers.lengths}
    return (
        described_stats(numbers.between)
        | extremes
        | {"ranges": numbers.least_ranges, "sentinels": numbers.earlier_sentinels}
    )


def numbers(document: Document, width: int) -> NumberStats:
    """The statistics of so many numeric columns."""
    found = NumberStats.around(
        stats(document, width),
        floats(document["ranges"], width),
        floats(document["sentinels"], width),
    )
    found.lengths[:] = places(floats(document["lengths"], width), 2 * TAIL_VALUES + 1)
    longest = int(found.lengths.max(initial=0))
    found.extremes[..., :longest] = floats(document["extremes"], 2, width, longest)
    return found


def described_scaling(scaling: Scaling) -> Document:
    return {
        "places": scaling.places,
        "centre": scaling.centre,
        "scale": scaling.scale,
        "graded": scaling.is_graded,
        "middle": scaling.middle,
        "reach": scaling.reach,
        "sentinel": scaling.sentinel,
    }


def scaling(document: Document, size: int) -> Scaling:
    """The scaling of some of so many places."""
    at = places(document["places"], size)
    keys = "centre", "scale", "graded", "middle", "reach", "sentinel"
    centre, scale, graded, *wildness = (floats(document[key], len(at)) for key in keys)
    return Scaling(at, centre, scale, graded > 0, *wildness)
