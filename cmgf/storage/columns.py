"""The `vocabulary` of a document: a model's columns, and the places of their weights."""

from dataclasses import replace

import numpy as np

from cmgf.features.encoder import Encoder
from cmgf.features.groups import Groups
from cmgf.features.reading import Reading
from cmgf.features.terms import Hashed, Levels, Missing, Numbers, Present
from cmgf.storage.archive import Document
from cmgf.storage.checking import places, whole
from refimpl.model.memory import check_fits


def described(encoder: Encoder) -> Document:
    """An array's columns follow the intercept in order, so they are not listed."""
    document: Document = {
        "width": encoder.width,
        "names": encoder.names,
        "reading": encoder.reading.to_json(),
        "buckets": encoder.buckets,
        "groups": encoder.groups
        and [_described_group(encoder.groups, column) for column in encoder.groups.counts],
    }
    if encoder.names is None:
        return document
    for key, term in (
        ("numbers", encoder.numbers),
        ("missing", encoder.missing),
        ("present", encoder.present),
    ):
        document[key] = {"columns": term.columns.tolist(), "places": term.places.tolist()}
    document["levels"] = [
        {"column": column, "names": list(term.by_name), "places": term.places.tolist()}
        for column, term in encoder.levels.items()
    ]
    return document | {
        "late": encoder.late,
        "first_bucket": encoder.hashed.start if encoder.hashed else None,
    }


def _described_group(groups: Groups, column: int) -> Document:
    levels = dict(groups.levels(column))
    return {
        "column": column,
        "names": list(levels),
        "rows": np.fromiter(levels.values(), float, len(levels)),
    }


def _groups(documents: list[Document], width: int) -> Groups:
    by_name = {}
    for each in documents:
        (column,) = places([each["column"]], width).tolist()
        rows = places(each["rows"], 2**62)
        by_name[column] = dict(zip(map(str, each["names"]), rows.tolist(), strict=True))
    rows = np.sort([row for levels in by_name.values() for row in levels.values()])
    if not np.array_equal(rows, np.arange(len(rows))):
        raise ValueError("its grouped levels do not fill its table")
    return Groups(by_name, {column: len(levels) for column, levels in by_name.items()})


def restored(document: Document, has_intercept: bool) -> Encoder:
    width, buckets = whole(document["width"]), whole(document["buckets"])
    groups = None if document["groups"] is None else _groups(document["groups"], width)
    if groups and (buckets or (groups.counts and document["names"] is None)):
        raise ValueError("its groups do not suit its columns")
    reading = Reading.from_json(document.get("reading"))
    if document["names"] is None:
        check_fits(f"a model of {width:,} columns", 64 * width, "Check that it is a model")
        numbers = Numbers().extended(np.arange(width), has_intercept)
        return Encoder(
            width, None, has_intercept, numbers, buckets=buckets, groups=groups, reading=reading
        )

    def read(key: str) -> tuple[np.ndarray, np.ndarray]:
        pairs = np.array([document[key]["columns"], document[key]["places"]])
        return places(pairs[0], width), places(pairs[1], 2**62)

    levels = {}
    for term in document["levels"]:
        (column,) = places([term["column"]], width).tolist()
        by_name = dict(zip(map(str, term["names"]), map(whole, term["places"]), strict=True))
        levels[column] = Levels(column, by_name)
    first = document["first_bucket"]
    hashed = None if first is None else Hashed(whole(first), buckets)
    names = tuple(map(str, document["names"]))
    numbers, missing = Numbers(*read("numbers")), Missing(*read("missing"))
    late = whole(document.get("late", 0))
    present = Present(*read("present")) if late else Present()
    late_numbers = numbers.columns[numbers.columns >= width - late]
    if late > width or not np.array_equal(present.columns, late_numbers):
        raise ValueError("its late columns do not suit its terms")
    encoder = Encoder(
        width,
        names,
        has_intercept,
        numbers,
        levels,
        missing,
        buckets,
        hashed,
        groups,
        reading,
        late,
        present,
    )
    if not reading.first_names:
        kinds = {name: encoder.kind(column) for column, name in enumerate(names)}
        encoder = replace(encoder, reading=Reading.of_kinds(kinds))
    named = np.sort(np.concatenate([term.places for term in encoder.terms if term is not hashed]))
    if len(names) != width or not np.array_equal(named, np.arange(len(named))):
        raise ValueError("its terms do not suit its columns")
    if encoder.named > encoder.size - (buckets if hashed else 0) or (hashed and not buckets):
        raise ValueError("its buckets overlap its terms")
    return encoder
