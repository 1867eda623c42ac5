"""Saved models and checkpoints: what they hold, and what happens when they are hurt."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cmgf
from cmgf.storage import archive
from refimpl import InputError
from tests.cmgf.simulated import assert_same_posterior, estimator, expected, messy

FIXTURES = Path(__file__).parent / "model_files"
SETTINGS = [
    ("binary", {"replay": 16}),
    ("multiclass", {"prior_variance": 1.0}),
    ("normal", {}),
    ("binary", {"prior_variance": 1.0, "drift": 0.01}),
    ("negative_binomial", {}),
    ("normal", {"drift": "auto"}),
]


def halfway(task, parameters):
    X, y, _ = messy(task, 60)
    return estimator(task, **parameters).partial_fit(X[:30], y[:30]), X, y


@pytest.mark.parametrize(("task", "parameters"), SETTINGS)
def test_a_checkpoint_resumes_to_the_last_bit(task, parameters, tmp_path):
    model, X, y = halfway(task, parameters)
    model.checkpoint(tmp_path / "model", notes={"rows": 30})
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
    resumed = cmgf.load(tmp_path / "model")
    assert (resumed.notes_, resumed.resumable_) == ({"rows": 30}, True)
    assert resumed.get_params() == model.get_params()
    found = resumed.predict_then_fit(X[30:], y[30:])
    np.testing.assert_array_equal(found, model.predict_then_fit(X[30:], y[30:]))
    assert_same_posterior(resumed, model, 0)


def test_a_checkpoint_resumes_in_a_new_process_with_its_clock(tmp_path):
    (X, y, _), times = messy("binary", 1000), np.arange(1000) ** 1.2
    X.assign(y=y, t=times)[500:].to_parquet(tmp_path / "rest")
    model = cmgf.OnlineClassifier(drift=1e-4).partial_fit(X[:500], y[:500], times=times[:500])
    model.checkpoint(tmp_path / "model")
    program = """
import sys, cmgf, pandas
X = pandas.read_parquet(sys.argv[2])
cmgf.load(sys.argv[1]).partial_fit(X, X.pop("y"), times=X.pop("t")).save(sys.argv[1])
"""
    subprocess.run(
        [sys.executable, "-c", program, tmp_path / "model", tmp_path / "rest"], check=True
    )
    whole = cmgf.OnlineClassifier(drift=1e-4).partial_fit(X, y, times=times)
    assert_same_posterior(cmgf.load(tmp_path / "model"), whole)


@pytest.mark.parametrize(("task", "parameters"), SETTINGS)
def test_a_saved_model_holds_no_row_and_goes_on_learning(task, parameters, tmp_path):
    model, X, y = halfway(task, parameters)
    model.partial_fit(X[30:32], y[30:32]).save(tmp_path / "model")  # just after a tuning
    with zipfile.ZipFile(tmp_path / "model") as parts:
        assert not [name for name in parts.namelist() if name.endswith(("/y", "/cells"))]
    content = (tmp_path / "model").read_bytes()
    for value in [*X.income[:30], *X.age.dropna()[:20], *(y[:30] if task == "normal" else [])]:
        assert np.float64(value).tobytes() not in content
        assert repr(float(value)).encode() not in content
    loaded = cmgf.load(tmp_path / "model")
    np.testing.assert_array_equal(expected(loaded, X), expected(model, X))
    assert_same_posterior(
        loaded.partial_fit(X[32:], y[32:]), model.partial_fit(X[32:], y[32:]), 0.7
    )


@pytest.mark.parametrize(
    "name",
    [
        "v1-model",
        "v1-checkpoint",
        "v1-drifting-checkpoint",
        "v1-diagonal-checkpoint",
        "v1-rank-model",
    ],
)
def test_files_of_earlier_releases_open(name):
    """These files are never to be written again. Their notes hold what they then predicted."""
    model = cmgf.load(FIXTURES / f"{name}.cmgf")
    X, before = pd.DataFrame(model.notes_["X"]), model.n_rows_
    np.testing.assert_allclose(expected(model, X), model.notes_["predictions"], rtol=1e-7)
    for _ in range(10):
        model.partial_fit(X, model.notes_["y"])
    assert model.n_rows_ == before + 10 * len(X)


@pytest.mark.parametrize("version", [1, 2])
def test_damage_is_reported_or_harmless(version, tmp_path):
    wanted, path = cmgf.load(FIXTURES / "v1-model.cmgf"), tmp_path / "model"
    wanted.save(path)
    whole = (path if version == 2 else FIXTURES / "v1-model.cmgf").read_bytes()
    for content in (b"", b"a,b\n1,2\n", whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            cmgf.load(path)
    for at in range(0, len(whole), 17):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        try:
            model = cmgf.load(path)
        except InputError as error:
            assert "damaged" in str(error)
        else:
            assert_same_posterior(model, wanted, 0)


@pytest.mark.parametrize("covariance", ["dense", "diagonal", 2])
def test_no_array_of_the_wrong_size_reaches_the_kernel(covariance, tmp_path):
    path = tmp_path / "model"
    halfway("negative_binomial", {"covariance": covariance})[0].checkpoint(path)
    with open(path, "rb") as file:
        state = archive.read(file).state

    def arrays(document):
        for key, value in document.items():
            if isinstance(value, dict):
                yield from arrays(value)
            elif isinstance(value, np.ndarray) and value.size:
                yield document, key, value

    found = list(arrays(state))
    assert len(found) > 20
    for document, key, array in found:
        document[key] = array[:-1]
        archive.write(path, "checkpoint", state, {})
        with pytest.raises(InputError, match="damaged"):
            cmgf.load(path)
        document[key] = array


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as parts:
        parts.writestr("header.json", json.dumps({"format": "cmgf", "version": 99}))
    with pytest.raises(InputError, match=r"version 99.*upgrade"):
        cmgf.load(tmp_path / "model")


def test_a_full_disk_leaves_the_file_before(tmp_path, monkeypatch):
    model, path = halfway("binary", {})[0], tmp_path / "model"
    model.save(path)
    before = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.checkpoint(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_saved_model_does_not_judge_its_noise_by_the_next_few_rows(tmp_path):
    X, y, _ = messy("normal", 2048)
    model = cmgf.OnlineRegressor(drift=1e-6).partial_fit(X[:-1], y[:-1])
    model.save(tmp_path / "model")
    loaded = cmgf.load(tmp_path / "model").partial_fit(X[-1:], y[-1:])
    assert loaded.noise_variance_ == model.noise_variance_
