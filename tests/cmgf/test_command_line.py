"""Fitting and predicting, as users run them."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import cmgf
from cmgf.tables import delimited
from refimpl import GLM, Bernoulli, Gaussian, InputError, LaplaceApproximation
from tests.cmgf.commands import ENVIRONMENT, PROGRAM, base, fit, means, predicted, run


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("file", "target", "family", "rows", "left_out"),
    [
        ("adult/adult-train.csv.gz", "last", "bernoulli", 32561, []),
        ("bank/bank-additional.csv", "y", "bernoulli", 4119, []),
        ("telco/Telco-Customer-Churn.csv", "Churn", "bernoulli", 7043, ["customerID"]),
        ("german/german.csv", "21", "bernoulli", 1000, []),
        ("spambase/spambase.data", "result", "bernoulli", 4601, []),
        ("mushroom/agaricus-lepiota.data", "first", "bernoulli", 8124, []),
        ("elec2/elec.csv.gz", "class", "bernoulli", 45312, []),
        ("segment/segment.csv", "category", "categorical", 2310, []),
        ("bike/hour.csv.gz", "cnt", "normal", 17379, []),
    ],
)
def test_public_tables_as_they_lie(data, monkeypatch, file, target, family, rows, left_out):
    monkeypatch.undo()  # compile where that pays
    view = fit("--target", target, data / file)
    assert (view["family"], view["rows"], [*view["left_out"]]) == (family, rows, left_out)
    assert view["log_loss"] < 0.9 * view["base_log_loss"]


def test_the_command_gives_what_the_estimator_gives():
    table = base(300, shops=True)
    X, y = table.drop(columns="y"), table.y
    view, model = fit("base.csv -t y -o model"), cmgf.OnlineClassifier().fit(X, y)
    assert means(view) == pytest.approx(model.posterior_.mean, abs=1e-6)
    before = cmgf.OnlineClassifier().predict_then_fit(X, y, classes=[0, 1])
    assert view["log_loss"] == pytest.approx(-np.log(before[np.arange(300), y]).mean())
    assert view["base_log_loss"] == pytest.approx(stats.entropy(np.bincount(y)))
    del view["remarks"]
    assert json.loads(run("show model --json").stdout) == view

    X.loc[0, "shop"], X.loc[1, "a"] = "unseen", np.nan
    X[["shop", "b", "a"]].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    low, high = model.predict_interval(X, level=0.5)
    expected = np.c_[model.predict_proba(X)[:, 1], low[:, 1], high[:, 1]]
    model.save("from-python")
    for name in ("model", "from-python"):
        result = predicted(f"{name} new.csv --level 0.5")
        assert result[["p_1", "low_1", "high_1"]].to_numpy() == pytest.approx(expected, abs=1e-6)
        assert result.prediction.tolist() == model.predict(X).tolist()
        assert "shop=s5" in run(f"show {name}").stdout
    for name, reader in (("p.parquet", pd.read_parquet), ("p.csv.gz", pd.read_csv)):
        run("predict from-python new.csv --level 0.5 -o", name)
        pd.testing.assert_frame_equal(reader(name), result)


def test_columns_without_names_match_by_position():
    table = base(100)[["y", "a", "b"]]
    table.to_csv("labelled.csv", header=False, index=False)
    table[["a", "b"]].to_csv("unlabelled.csv", header=False, index=False)
    table[["a"]].to_csv("narrow.csv", header=False, index=False)
    fit("labelled.csv -t first -o model")
    assert predicted("model labelled.csv").equals(predicted("model unlabelled.csv"))
    Path("words.csv").write_text("e,x,s\np,x,y\ne,b,s\n" * 5)
    Path("two.csv").write_text("x,s\nb,y\n")
    fit("words.csv -t first -o words")
    assert predicted("words two.csv").row.tolist() == [1, 2]
    with pytest.raises(InputError, match="has 1 columns, and the model's table had 3"):
        predicted("model narrow.csv")


@pytest.mark.parametrize(
    ("options", "settings", "roles"),
    [
        ("--exposure n --family poisson", {"family": "poisson"}, {"exposure": "n"}),
        ("--trials n", {"family": "binomial"}, {"trials": "n"}),
        (
            "--family normal --weight n --time t --drift 0.01",
            {"drift": 0.01},
            {"sample_weight": "n", "times": "t"},
        ),
    ],
)
def test_columns_with_a_role_reach_the_estimator(options, settings, roles):
    table, random = base(120), np.random.default_rng(1)
    table = table.assign(n=random.integers(1, 9, 120), t=random.integers(0, 3, 120).cumsum())
    table["y"] = random.binomial(table.n, expit(table.a))
    table.to_csv("counts.csv", index=False)
    given = {role: table[name] for role, name in roles.items()}
    model = cmgf.OnlineRegressor(**settings).fit(table[["a"]], table.y, **given)
    view = fit(f"counts.csv -t y --columns a -o model {options}")
    assert means(view) == pytest.approx(model.posterior_.mean, abs=1e-6)
    assert view["log_loss"] < view["base_log_loss"]
    table.assign(t=table.t + 1000).to_csv("later.csv", index=False)
    given = {k: x + 1000 * (k == "times") for k, x in given.items() if k != "sample_weight"}
    expected = np.c_[
        model.predict(table[["a"]], **given), *model.predict_interval(table[["a"]], **given)
    ]
    result = predicted("model later.csv")[["prediction", "low", "high"]]
    assert result.to_numpy() == pytest.approx(expected, abs=1e-5)


def test_a_sorted_file_is_reread_and_a_sorted_pipe_is_told(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**15)
    table = base(20_000).sort_values("y")
    table.to_csv("sorted.csv", index=False)
    glm = GLM(Bernoulli(), Gaussian(np.zeros(3), np.eye(3)))
    X = np.c_[np.ones(len(table)), table[["a", "b"]]]
    batch = LaplaceApproximation(glm).fit(table.y.to_numpy(), inputs=X).posterior
    view = fit("sorted.csv -t y --prior-variance 1")
    assert np.abs((means(view) - batch.mean) / np.sqrt(batch.covariance.diagonal())).max() < 0.1

    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**11)
    piped = gzip.compress(table[::10].to_csv(index=False).encode())
    warning = " ".join(run("fit - -t y --checkpoint state", stdin=piped).stderr.split())
    assert "their order may have biased the weights" in warning


def test_what_was_decided_for_the_user_is_said():
    rows = "".join(f"u{i},{i % 3},{('yes', 'no')[i % 2]}\n" for i in range(40))
    Path("t.csv").write_text(f"Export\nuser,x,y\n{rows}a,1,\nb,1,yse\nc,1,YES\nTotal,42,\n")
    said = " ".join(run("fit t.csv -t y").stdout.split())
    for words in (
        "Softmax regression of y (3 classes) on 42 rows",
        "Skipped row 1: text above the table. Skipped row 46: a total.",
        "In y, yes and YES count as one level. Classes with one row, perhaps misspelt: 'yse'.",
        "Skipped 1 row with no target. The model was not saved.",
        "Left out as id-like: user.",
    ):
        assert words in said


def test_wild_values_and_late_rows_are_told_and_unsorted_times_are_refused():
    table = base(200).assign(t=np.arange(200) ^ 1)
    table.loc[50, "a"] = 999_999
    table.to_csv("t.csv", index=False)
    said = " ".join(run("fit t.csv -t y --time t --drift intercept=1e-3").stdout.split())
    assert "outside its column's range: 1 row, as with a = 999999." in said
    assert "since they came late: 100 rows. The intercept drifts, with a variance of 0.001" in said
    with pytest.raises(InputError, match=r"by row \d+, many rows are far earlier"):
        fit("t.csv -t y --time b --drift auto")


def test_a_short_pipe_is_as_good_as_a_file():
    base(200).to_parquet("base.parquet")
    for name in ("base.csv", "base.parquet"):
        piped = fit("- -t y", stdin=Path(name).read_bytes())
        assert means(piped) == pytest.approx(means(fit("base.csv -t y")), abs=1e-9)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit bad.csv -t y --family poisson", "row 3, column 'y': expected a count, found -2"),
        ("fit bad.csv -t y --classes 1,3", "row 3, column 'y': expected one of the classes 1, 3"),
        ("fit bad.csv -t y --classes a,b", "row 2, column 'y': expected one of the classes 'a'"),
        ("fit bad.csv -t x --weight y", "row 3, column 'y': expected a weight"),
        ("fit bad.csv -t x --exposure t", "row 4, column 't': expected a value, found nothing"),
        ("fit base.csv -t y --drift a=1,c=2", "rate for 'c', but the model has no such column"),
        ("fit bad.csv -t y --time x", "needs --drift"),
        ("fit bad.csv", "--target: x, t, y"),
        ("fit bad.csv --resume model", "lacks the model's column 'a', 'b'"),
        ("fit base.csv --resume model --drift 1", "--drift differs"),
        ("fit base.csv -t y -o base.csv", "another use"),
        ("fit base.csv -t y -o absent/model", "no folder absent"),
        ("fit base.csv -t y -o -", "standard output"),
        ("predict model base.csv -o model", "another use"),
        ("predict model base.csv --level 95", "between 0 and 1"),
        ("show base.csv", "base.csv"),
    ],
)
def test_a_failed_command_names_the_cause_and_changes_no_file(line, message):
    base(20)
    fit("base.csv -t y -o model")
    Path("bad.csv").write_text("x,t,y\n1,2,1\n4,5,-2\n6,,3\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=message):
        run(line + " -o model" * (line.startswith("fit") and " -o " not in line))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_naming_the_log_as_the_output_does_not_replace_it():
    base(20)
    fit("base.csv -t y -o model")
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        command = [*PROGRAM, "predict", "model", "base.csv", "-o", "log"]
        subprocess.run(command, env=ENVIRONMENT, stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + run("predict model base.csv -o -").stdout


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)$", result.stderr, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "sklearn", "duckdb", "matplotlib"}
