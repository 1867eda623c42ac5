"""Rows that are sorted by their label mislead no fit that can read them again."""

import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cmgf import OnlineClassifier
from cmgf.commands.learning import Training
from cmgf.learning import intake, spool
from cmgf.tables import delimited
from cmgf.tables.table import Dialect, Table
from refimpl import InputError
from refimpl.model.rows import Rows
from tests.cmgf.commands import fit, means, run
from tests.cmgf.simulated import base, distance


@pytest.fixture(autouse=True)
def short_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(spool, "_RUN_NUMBERS", 2000)
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 1000)


def sorted_base(rows, seed=0):
    X, y = base(rows, seed)
    return X[np.argsort(y)], np.sort(y)


def batches(X, y):
    return lambda: ({"X": X[at : at + 250], "y": y[at : at + 250]} for at in range(0, len(y), 250))


def write(name, X, y):
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y}).to_csv(name, index=False)


def test_shuffling_keeps_each_row_once_even_if_the_source_fills_one_array_again():
    def source(buffer):
        for start in range(0, 9000, 300):
            buffer[:, 0] = np.arange(start, start + 300)
            yield Rows(buffer[:, 0], buffer)

    parts = list(spool.shuffled(source(np.zeros((300, 1)))))
    y = np.concatenate([rows.y for rows in parts])
    np.testing.assert_array_equal(np.sort(y), np.arange(9000))
    np.testing.assert_array_equal(np.concatenate([rows.inputs[:, 0] for rows in parts]), y)
    assert max(map(len, parts)) < 1500
    assert abs(np.corrcoef(y, np.arange(9000))[0, 1]) < 0.05


def test_a_compact_fit_shuffles_across_its_batches():
    X, y = sorted_base(4000)
    model = OnlineClassifier(1.0, covariance="diagonal").fit_batches(batches(X, y))
    assert model.n_rows_ == 4000
    assert distance(model.posterior_, OnlineClassifier(1.0).fit(X, y).posterior_) < 2


@pytest.mark.parametrize("covariance", ["dense", "diagonal"])
def test_a_model_goes_on_from_sorted_batches_and_an_error_changes_nothing(covariance):
    (X, y), (later, z) = base(300), sorted_base(5000, seed=1)
    model = OnlineClassifier(1.0, covariance=covariance).fit(X, y)
    before = model.coef_
    with pytest.raises(InputError, match="not among the classes"):
        model.partial_fit_batches(batches(later, np.append(z[:-1], 7)), classes=[0, 1])
    np.testing.assert_array_equal(model.coef_, before)
    model.partial_fit_batches(batches(later, z))
    wanted = OnlineClassifier(1.0).fit(np.r_[X, later], np.r_[y, z])
    assert model.n_rows_ == 5300
    assert distance(model.posterior_, wanted.posterior_) < (0.3 if covariance == "dense" else 2)


def test_the_command_learns_a_sorted_file_again_with_a_compact_model():
    write("sorted.csv", *sorted_base(4000))
    view, dense = fit("sorted.csv -t y --covariance diagonal"), fit("sorted.csv -t y")
    assert (view["rows"], view["passes"] > 1, view["looks_sorted"]) == (4000, True, True)
    assert means(view) == pytest.approx(means(dense), abs=0.02)


def test_the_command_resumes_on_a_sorted_file_and_on_rows_added_to_it(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**15)  # so that no table stays in memory
    parts = [base(3000), sorted_base(9000, seed=1), sorted_base(5000, seed=2)]
    write("first.csv", *parts[0])
    fit("first.csv -t y -o model")
    for count in (2, 3):
        write("later.csv", *map(np.concatenate, zip(*parts[1:count], strict=True)))
        view = fit("later.csv --resume model -o model")
        wanted = OnlineClassifier().fit(*map(np.concatenate, zip(*parts[:count], strict=True)))
        assert view["rows"] == wanted.n_rows_
        assert means(view) == pytest.approx(wanted.posterior_.mean, abs=0.01)


def test_a_full_disk_makes_a_fit_read_its_source_again(monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    source = batches(*sorted_base(2000))
    wanted = OnlineClassifier().fit_batches(source)
    monkeypatch.setattr(spool.Spool, "put", full)
    assert distance(OnlineClassifier().fit_batches(source).posterior_, wanted.posterior_) < 1e-9


def test_a_resumed_fit_that_is_stopped_in_a_sorted_file_ends_the_same(monkeypatch):
    write("first.csv", *base(600))
    write("sorted.csv", *sorted_base(5000, seed=1))
    fit("first.csv -t y --checkpoint state --checkpoint-every 500")
    wanted = fit("sorted.csv --resume state --checkpoint other")
    learn = Training._learn

    def stopping(learner, batch):
        if learner.notes.cursor.rows > 3000:
            raise InterruptedError
        learn(learner, batch)

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Training, "_learn", stopping)
        fit("sorted.csv --resume state")
    assert fit("sorted.csv --resume state") == wanted


@pytest.mark.parametrize("options", ["-t y", "--resume model"])
def test_a_long_pipe_is_revisited_like_a_file(options, monkeypatch):
    write("first.csv", *base(100, seed=1))
    fit("first.csv -t y -o model")
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**12)  # the first ones hold one class
    write("sorted.csv", *sorted_base(2000))
    piped = fit(f"- {options}", stdin=Path("sorted.csv").read_bytes())
    assert piped == fit(f"sorted.csv {options}")


def test_a_pipe_that_fills_the_disk_is_refused_with_the_cure(monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError("No space left on device")

    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**8)
    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x,y\n" + b"1,0\n" * 2000)))
    with pytest.raises(OSError, match=r"No space left.*set TMPDIR"):
        Table(Path("-"), Dialect()).make_rereadable()


@pytest.mark.parametrize("piped", [False, True])
def test_the_caution_follows_the_weights_through_later_fits(piped, monkeypatch):
    write("sorted.csv", *sorted_base(1500))
    write("also.csv", *sorted_base(300, seed=1))
    write("mixed.csv", *base(300, seed=2))
    with monkeypatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", 2**11)
        source = "- --checkpoint state" if piped else "sorted.csv"
        fit(f"{source} -t y -o m", stdin=Path("sorted.csv").read_bytes())
    for name in ("also.csv", "mixed.csv"):
        result = run(f"fit {name} --resume m -o m")
        assert ("biased" in result.stderr) == piped
        assert "does not matter" not in result.stdout


def test_a_source_that_cannot_start_again_is_refused_and_an_empty_one_is_not(monkeypatch):
    monkeypatch.setattr(intake, "MAX_WEIGHTS", 20)
    X, y = pd.DataFrame({"shop": [f"s{i // 20}" for i in range(1000)]}), np.arange(1000) % 2
    model, once = OnlineClassifier().fit(X[:40], y[:40]), batches(X, y)()
    with pytest.raises(InputError, match="same every time"):
        model.partial_fit_batches(lambda: once)
    assert model.partial_fit_batches(list).n_rows_ == 40
    model.partial_fit_batches(batches(X, y))
    assert (model.n_rows_, model.covariance_) == (1040, "diagonal")
