"""The command chooses a family by how well it predicts, and says so."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from cmgf.commands import sampling
from cmgf.estimators.regressor import Regressor
from cmgf.tables import delimited
from refimpl import NumericalError
from tests.cmgf.commands import fit, predicted, run

TARGETS = {
    "rare events": lambda random, X: random.poisson(np.exp(0.3 * X[:, 0] - 0.5)),
    "bursts": lambda random, X: random.poisson(
        np.exp(1 + X[:, 0] / 2 - random.gumbel(size=len(X)))
    ),
    "ratings": lambda random, X: random.normal(3.5 + X[:, 0]).round().clip(1, 5),
    "amounts": lambda random, X: random.normal(500 + 300 * X[:, 0], 50).round().clip(0),
    "labels": lambda random, X: random.gumbel(np.c_[X, -X]).argmax(axis=1),
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def simulated(kind, rows=400):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 2)).round(3)
    return pd.DataFrame(X, columns=["a", "b"]).assign(y=TARGETS[kind](random, X))


def fitted(table, options=""):
    table.to_csv("t.csv", index=False)
    return fit(f"t.csv -t y {options}")


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("rare events", "poisson"),
        ("bursts", "negative_binomial"),
        ("ratings", "normal"),
        ("amounts", "normal"),
        ("labels", "categorical"),
    ],
)
def test_whole_numbers_get_the_family_that_made_them(kind, family):
    assert fitted(simulated(kind))["family"] == family


@pytest.mark.parametrize(
    ("file", "target", "family"),
    [
        ("polio/polio.csv", "Cases", "negative_binomial"),
        ("vandrivers/Seatbelts.csv", "VanKilled", "poisson"),
        ("shuttle/shuttle.tst", "last --covariance diagonal --drift 1e-9", "categorical"),
    ],
)
def test_public_counts_and_classes(data, file, target, family):
    assert fit(f"-t {target}", data / file)["family"] == family


def test_balances_are_no_counts_though_they_are_whole(data):
    table = pd.read_csv(data / "balance/balance.csv").rename(columns={"Balance": "y"})
    table[300:].to_csv("held.csv", index=False)
    assert fitted(table[:300], "-o model")["family"] == "normal"
    errors = predicted("model held.csv").prediction - table.y[300:].to_numpy()
    assert np.sqrt(np.mean(errors**2)) < 110


def test_the_choice_and_the_second_are_told_and_kept():
    view = fitted(load_iris(as_frame=True).frame.rename(columns={"target": "y"}), "-o model")
    first, second, *_ = view["family_trials"]
    assert (view["classes"], first["family"], second["family"]) == (
        [0, 1, 2],
        "categorical",
        "normal",
    )
    run("report model")
    for text in (run("show model").stdout, Path("model.html").read_text()):
        assert f"Second came normal (log loss {second['log_loss']:.3f}" in " ".join(text.split())


def test_a_count_whose_mean_runs_away_in_a_tail_loses():
    random = np.random.default_rng(0)
    stays = np.append(random.poisson(0.3, 399), 12)
    table = pd.DataFrame({"stays": stays, "y": random.poisson(np.exp(0.4 * stays))})
    view = fitted(table)
    assert view["family"] == "normal"
    assert view["family_trials"][1]["overshoots"]


@pytest.mark.parametrize("source", ["t.csv", "-"])
def test_the_sample_stands_for_all_of_a_sorted_table(monkeypatch, source):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**11)
    monkeypatch.setattr(sampling, "ROWS", 200)
    text = simulated("labels", 1500).sort_values("y").to_csv(index=False)
    Path("t.csv").write_text(text)
    view = fit(f"{source} -t y", stdin=text)
    assert (view["family"], view["family_trials"][0]["rows"]) == ("categorical", 200)


def test_a_table_of_frequencies_is_judged_as_its_rows_would_be():
    table = simulated("rare events").assign(a=lambda t: t.a > 0)[["a", "y"]]
    by_row, counted = fitted(table), fitted(table.value_counts().reset_index(), "--weight count")
    assert counted["family_trials"] == by_row["family_trials"] != []


def test_an_exposure_leaves_only_the_counts():
    trials = fitted(simulated("bursts").assign(hours=2), "--exposure hours")["family_trials"]
    assert [trial["family"] for trial in trials] == ["negative_binomial", "poisson"]


def test_a_wild_cell_does_not_count_against_the_normal():
    table = simulated("bursts").iloc[:200].copy()
    table.iloc[0, table.columns.get_loc("a")] = 1e6
    (normal,) = (t for t in fitted(table)["family_trials"] if t["family"] == "normal")
    assert normal["rmse"] < 2 * table.y.std()


def test_a_family_that_fails_loses(monkeypatch):
    score = Regressor.score_then_fit

    def failing(model, **given):
        if model.family == "poisson":
            raise NumericalError
        return score(model, **given)

    monkeypatch.setattr(Regressor, "score_then_fit", failing)
    first, *_, last = fitted(simulated("rare events"))["family_trials"]
    assert (first["family"], last["family"], last["rmse"]) == ("negative_binomial", "poisson", None)


@pytest.mark.parametrize("options", ["-t a", "-t y --family poisson", "-t label"])
def test_one_candidate_needs_no_sample(monkeypatch, options):
    monkeypatch.delattr(sampling, "draw")
    simulated("ratings").assign(label=lambda t: t.y).to_csv("t.csv", index=False)
    assert fit(f"t.csv {options}")["family_trials"] == []
