"""svmlight files and compact covariances on the command line."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import cmgf
from cmgf.tables import delimited
from refimpl import InputError
from tests.cmgf.commands import fit, means, predicted, run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2000)


def rows(count, width, seed=0):
    random = np.random.default_rng(seed)
    X = sparse.random_array((count, 30), density=0.2, rng=random, format="csr")
    y = 1 * (random.logistic(size=count) < X @ np.linspace(-4, 4, 30))
    places = (X.indices * (width - 1) // 29).astype(np.int32)
    return sparse.csr_array((X.data.round(3) + 0.5, places, X.indptr), (count, width)), y


@pytest.mark.parametrize(
    ("width", "option", "form"),
    [(30, "", "dense"), (30, "--covariance 3", 3), (2**17, "", "diagonal")],
)
def test_fit_predict_show_and_report_match_python(width, option, form):
    X, y = rows(300, width)
    dump_svmlight_file(X, y, "train", comment="with a comment")
    with gzip.open("test.gz", "wb") as file:
        dump_svmlight_file(X[:50], 2 * y[:50] - 1, file)
        file.write(b"\n-1\n+1 9999999:1\n")
    view, model = fit(f"train -o m.cmgf {option}"), cmgf.OnlineClassifier(covariance=form)
    model = model.partial_fit(X, y) if form == 3 else model.fit(X, y)
    assert (view["covariance"], view["weight_count"]) == (form, width + 1)
    np.testing.assert_allclose(means(view), [row["mean"] for row in model.summary()], atol=1e-4)
    found, empty = predicted("m.cmgf test.gz"), sparse.csr_array((2, width))
    wanted = model.predict_proba(sparse.vstack([X[:50], empty]))[:, 1]
    np.testing.assert_allclose(found.p_1, wanted, atol=1e-4)
    assert found.row.tolist() == [*range(1, 51), 52, 53]
    assert f"Covariance: {form if form != 3 else 'rank 3'}," in run("show m.cmgf").stdout
    if form == "diagonal":
        run("report m.cmgf")
        assert f"{width + 1:,}" in Path("m.html").read_text()


@pytest.mark.parametrize(
    ("option", "width", "form"),
    [("", 40, "dense"), ("--drift 1e-4", 40, "dense"), ("", 5000, "diagonal")],
)
def test_a_later_file_may_bring_new_features_and_other_labels(option, width, form):
    (X, y), (later, z) = rows(60, 30), rows(200, width, seed=1)
    dump_svmlight_file(X, y, "first")
    dump_svmlight_file(later, 2 * z - 1, "second")
    fit(f"first --checkpoint m.cmgf {option}")
    view = fit("second --resume m.cmgf")
    assert (view["rows"], view["classes"], view["covariance"]) == (260, [0, 1], form)
    learnt = {weight["term"]: weight["mean"] for weight in view["weights"]}
    found = [learnt[f"x{j}"] for j in np.unique(later.indices)]
    assert np.corrcoef(found, np.arange(30))[0, 1] > 0.8
    assert fit("second --resume m.cmgf")["weights"] == view["weights"]


@pytest.mark.parametrize("line", ["1 5:1 2:1", "1 2:x", "1,0 2:1", "1 2:nan", "1 99999999999:1"])
def test_a_bad_row_is_named(line):
    Path("train").write_text("1 2:1\n0 3:1\n" * 300 + f"\n{line}\n1 2:1\n")
    with pytest.raises(InputError, match=f"row 602: '{line}'"):
        fit("train")


def test_a_column_of_very_many_levels_is_used_on_request(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**21)
    shop = np.tile(np.arange(5000), 2)  # a saved model would drop a level of one row
    pd.DataFrame({"shop": [f"s{i}" for i in shop], "y": shop % 2}).to_csv("t.csv", index=False)
    assert fit("t.csv -t y --categorical shop")["covariance"] == "grouped"
    view = fit("t.csv -t y --categorical shop --covariance diagonal -o m.cmgf")
    assert (view["covariance"], len(view["weights"])) == ("diagonal", 4097)
    assert np.mean(predicted("m.cmgf t.csv").prediction == shop % 2) > 0.99


def test_too_many_levels_are_grouped_unless_dense_is_asked_for():
    lines = "".join(f"v{i % 900}," * 5 + f"{i % 2}\n" for i in range(1800))
    Path("t.csv").write_text(f"c0,c1,c2,c3,c4,y\n{lines}")
    assert fit("t.csv -t y")["covariance"] == "grouped"
    with pytest.raises(InputError, match=r"needs 4,501 weights.*c0 .900"):
        fit("t.csv -t y --covariance dense")


def test_files_that_do_not_suit_the_model_are_refused():
    Path("train").write_text("1 2:1\n0 3:1\n")
    Path("t.csv").write_text("a,y\n1,0\n3,1\n2,0\n")
    fit("train -o sparse.cmgf"), fit("t.csv -t y -o table.cmgf")
    bandit = Path(__file__).parent / "model_files" / "v1-bandit.cmgf"
    for line, message in [
        ("predict sparse.cmgf t.csv", "svmlight rows"),
        ("predict table.cmgf train", "it is svmlight"),
        ("fit train --ignore 2", "leave out --ignore"),
        (f"show {bandit}", "holds a bandit"),
    ]:
        with pytest.raises(InputError, match=message):
            run(line)


def test_counts_stay_counts_though_their_column_is_called_label():
    X, _ = rows(200, 30)
    dump_svmlight_file(X, np.random.default_rng(0).poisson(2, 200), "counts")
    assert fit("counts")["family"] == "poisson"


def test_levels_in_rows_with_no_target_need_no_weight(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**21)
    lines = "".join(f"k{i},{i % 2 if i < 30 else ''}\n" for i in range(6000))
    Path("t.csv").write_text(f"k,y\n{lines}")
    assert fit("t.csv -t y --categorical k --covariance dense")["weight_count"] == 31
