"""Model files: a zip of one JSON header and NumPy arrays. docs/file-format.md describes it."""

import dataclasses
import json
import os
import zipfile
from typing import Any, BinaryIO

import numpy as np
from scipy import sparse

from cmgf.engine.compact import CompactLearner
from cmgf.engine.drifting import DriftingLearner
from cmgf.engine.noise import Recent
from cmgf.engine.options import Options
from cmgf.engine.priors import Prior
from cmgf.engine.static import StaticLearner
from cmgf.engine.target import Target
from cmgf.estimators.labels import Labels
from cmgf.features.centring import Centring
from cmgf.features.magnitudes import Magnitudes
from cmgf.features.scaling import Moments, Scaling
from cmgf.features.vocabulary import Term, Vocabulary
from cmgf.features.wide import WideVocabulary
from cmgf.files import replacing
from refimpl import DiagonalGaussian, Gaussian, InputError, LowRankGaussian, SquareRootGaussian
from refimpl.model.replay import Memory
from refimpl.model.rows import Rows, Site

FORMAT, VERSION = "cmgf", 1
_HEADER = "header.json"
# All that a file can make. These names and their fields are the format: a field may be added, with
# a default and a new VERSION, but none may be renamed or change its meaning.
_RECORDS: dict[str, Any] = {
    "static": StaticLearner,
    "drifting": DriftingLearner,
    "compact": CompactLearner,
    "options": Options,
    "vocabulary": Vocabulary,
    "wide_vocabulary": WideVocabulary,
    "magnitudes": Magnitudes,
    "centring": Centring,
    "term": Term,
    "labels": Labels,
    "scaling": Scaling,
    "moments": Moments,
    "target": Target,
    "prior": Prior,
    "gaussian": Gaussian,
    "square_root_gaussian": SquareRootGaussian,
    "diagonal_gaussian": DiagonalGaussian,
    "low_rank_gaussian": LowRankGaussian,
    "memory": Memory,
    "recent": Recent,
    "rows": Rows,
    "site": Site,
}
_NAMES = {kind: name for name, kind in _RECORDS.items()}


class NewerFileError(InputError):
    """The file is from a later release."""


def write(path: str | os.PathLike, kind: str, state: dict[str, Any], notes: Any) -> None:
    """Replace `path` with a "model" or a "checkpoint", or leave it as it was."""
    arrays: dict[str, np.ndarray] = {}
    encoded = {name: _encoded(value, name, arrays) for name, value in state.items()}
    header = {"format": FORMAT, "version": VERSION, "kind": kind, "notes": notes, "state": encoded}
    try:
        text = json.dumps(header)
    except TypeError as error:
        raise InputError(f"notes must be JSON data: {error}") from None
    with replacing(path, private=kind == "checkpoint") as file, zipfile.ZipFile(file, "w") as out:
        out.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            out.writestr(zipfile.ZipInfo(name), array.astype("<f8", copy=False).tobytes())


def read(file: BinaryIO) -> tuple[str, dict[str, Any], Any]:
    """The kind, state and notes of a file. Damage raises whatever it happens to cause."""
    with zipfile.ZipFile(file) as archive:
        # Nothing is compressed, so a small file cannot ask for much memory.
        if any(each.compress_type != zipfile.ZIP_STORED for each in archive.infolist()):
            raise ValueError("it has a compressed part")
        header = json.loads(archive.read(_HEADER))
        if header["format"] != FORMAT:
            raise ValueError("it is in another format")
        if header["version"] > VERSION:
            raise NewerFileError(
                f"{file.name} has format version {header['version']}, which is newer than this "
                f"release of cmgf can read ({VERSION}): upgrade cmgf"
            )
        state = {name: _decoded(value, archive) for name, value in header["state"].items()}
        return header["kind"], state, header["notes"]


def _encoded(value: Any, place: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[place] = value
        return {"array": place, "shape": value.shape}
    if sparse.issparse(value):
        entries = value.tocoo()
        triples = _encoded(np.array([entries.data, *entries.coords]), place, arrays)
        return {"sparse": triples, "shape": value.shape}
    if type(value) in _NAMES:
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        parts = {name: _encoded(getattr(value, name), f"{place}/{name}", arrays) for name in names}
        return {"record": _NAMES[type(value)], **parts}
    if isinstance(value, tuple):
        return [_encoded(part, f"{place}/{i}", arrays) for i, part in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return tuple(_decoded(part, archive) for part in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return np.frombuffer(archive.read(value["array"]), "<f8").reshape(value["shape"]).copy()
    if "sparse" in value:
        data, *at = _decoded(value["sparse"], archive)
        return sparse.csr_array((data, tuple(x.astype(int) for x in at)), tuple(value["shape"]))
    parts = {name: _decoded(part, archive) for name, part in value.items() if name != "record"}
    return _RECORDS[value["record"]](**parts)
