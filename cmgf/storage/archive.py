"""The container: an uncompressed zip of one JSON header and the arrays that it refers to."""

import json
import os
import zipfile
from typing import Any, BinaryIO, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from cmgf.files import replacing
from refimpl import InputError

FORMAT, VERSION = "cmgf", 2
_HEADER = "header.json"

# JSON data, in which an array may stand for any value. The values come from a file, so they have no
# static type, and whoever reads one checks what it holds.
Document: TypeAlias = dict[str, Any]


class NewerFileError(InputError):
    """The file is from a later release."""


class Contents(NamedTuple):
    """`kind` is "model" or "checkpoint", and `notes` are the user's."""

    version: int
    kind: str
    state: Document
    notes: Document


def write(path: str | os.PathLike, kind: str, state: Document, notes: Document) -> None:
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
            out.writestr(
                zipfile.ZipInfo(name), np.ravel(array).astype("<f8", copy=False).view("u1").data
            )


def read(file: BinaryIO) -> Contents:
    """What a file of this or any earlier version holds. Damage raises whatever it happens to."""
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
        return Contents(header["version"], header["kind"], state, header["notes"])


def _encoded(value: object, place: str, arrays: dict[str, np.ndarray]) -> object:
    if isinstance(value, np.ndarray):
        arrays[place] = value
        return {"array": place, "shape": value.shape}
    if isinstance(value, sparse.csr_array):
        entries = value.tocoo()
        triples = _encoded(np.array([entries.data, *entries.coords]), place, arrays)
        return {"sparse": triples, "shape": value.shape}
    if isinstance(value, dict):
        return {name: _encoded(part, f"{place}/{name}", arrays) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(part, f"{place}/{i}", arrays) for i, part in enumerate(value)]
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: object, archive: zipfile.ZipFile) -> object:
    if isinstance(value, list):
        return [_decoded(part, archive) for part in value]
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return _array(value, archive)
    if "sparse" in value:
        data, *at = _array(value["sparse"], archive)
        return sparse.csr_array((data, tuple(x.astype(int) for x in at)), tuple(value["shape"]))
    return {name: _decoded(part, archive) for name, part in value.items()}


def _array(reference: Document, archive: zipfile.ZipFile) -> np.ndarray:
    return np.frombuffer(archive.read(reference["array"]), "<f8").reshape(reference["shape"]).copy()
