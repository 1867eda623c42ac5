"""`cmgf show` from a reference, `cmgf compare`, and columns of many levels."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cmgf
from cmgf.commands.overview import ranked
from refimpl import InputError
from tests.cmgf.commands import fit, run


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("comparing"), np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(200),
            "plan": random.choice(["Basic", "Plus", "<i>[b]", ""], 200),
            "a=b": random.choice(["x=1", "y"], 200),
            "price": random.integers(900, 1500, 200),
        }
    )
    table["y"] = 1 * (random.logistic(size=200) + 2 * (table.plan == "Plus") > 0.5)
    table.to_csv(folder / "table.csv", index=False)
    fit("-t y -o", folder / "model", folder / "table.csv")
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_show_takes_references_and_gives_ratios():
    model, line = cmgf.load("model"), "show model --reference PLAN=basic --reference a=b=x=1"
    wanted = model.summary(reference={"plan": "Basic", "a=b": "x=1"}, exponentiate=True)
    view = json.loads(run(f"{line} --exponentiate --json").stdout)
    assert (view["weights"], view["group_sd"]) == (wanted, model.group_sd_)

    shown = run(f"{line} --exponentiate").stdout
    plus = next(row for row in wanted if row["level"] == "Plus")
    assert "The levels of plan are measured from Basic." in shown
    assert re.search(rf"odds ratio.*plan=Plus +{plus['mean']:.4g} +{plus['low']:.4g}", shown, re.S)
    assert re.search(rf"plan +4 +{model.group_sd_['plan']:.3g}", shown)


def test_compare_gives_what_the_estimator_gives():
    model = cmgf.load("model")
    line = "compare model plan=Plus --against plan= --at price=$1,200 --level 0.9 --exponentiate"
    rows = {"plan": "Plus", "price": 1200}, {"plan": None, "price": 1200}
    ratio, gap = model.compare(*rows, 0.9, exponentiate=True), model.compare(*rows, 0.9, of="mean")
    assert json.loads(run(f"{line} --json").stdout)["comparisons"] == [
        {"of": "predictor", "class": None, **ratio._asdict()},
        {"of": "mean", "class": None, **gap._asdict()},
    ]
    shown = run(line).stdout
    assert re.search(rf"90% low.*odds ratio +{ratio.estimate:.4g} +{ratio.low:.4g}", shown, re.S)
    assert re.search(rf"difference in probability +{gap.estimate:.4g}", shown)
    assert "plan=<i>[b] against" in run("compare model plan=<i>[b] --against plan=Plus").stdout


def test_compare_has_a_line_for_each_class():
    cmgf.OnlineClassifier().fit(pd.DataFrame({"g": list("aabbab")}), list("xxyyzz")).save("three")
    shown = run("compare three g=b --against g=a").stdout
    signs = re.findall(r"(\w): difference in (score|probability) +(-?)", shown)
    assert [each for each in signs if each[0] != "z"] == [
        ("x", "score", "-"),
        ("y", "score", ""),
        ("x", "probability", "-"),
        ("y", "probability", ""),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("show model --reference plan", "not of the form COLUMN=VALUE"),
        ("show model --reference plans=Plus", "no column 'plans'. Nearest: 'plan'"),
        ("show model --reference plan=Pluss", "no level 'Pluss'. Nearest: 'Plus'"),
        ("show model --reference price=3", "'price' is not a category"),
        ("show model --reference id=3", "left column 'id' out"),
        ("compare model plan=Gold --against plan=Plus", "no level 'Gold'"),
        ("compare model price=dear --against price=1", "takes a number, and 'dear' is not"),
        ("compare model plan=Plus price=1 --against price=2", "only one side has column 'plan'"),
        ("compare model price=1 --against price=2 --at price=3", "'price' is given twice"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(InputError, match=message):
        run(line)


def test_many_levels_are_listed_in_part(monkeypatch):
    shops = [f"s{j:02}" for j in range(70)]
    X = pd.DataFrame({"<u>shop": 2 * shops + shops[20:]})
    model = cmgf.OnlineRegressor(covariance="diagonal").fit(X, np.sin(np.arange(190)))
    model.save("shops")
    shown = run("show shops").stdout
    assert re.findall(r"shop=(\w+)", shown) == shops[20:]
    assert "--levels" in shown
    assert "--levels" not in run("show shops --levels 70").stdout

    monkeypatch.setattr("cmgf.commands.report.MAX_LISTED", 50)
    run("report shops")
    page = Path("shops.html").read_text()
    assert sorted(re.findall(r"shop=(\w+)", page)) == shops[20:]
    assert f"&lt;u&gt;shop</bdi></td><td>70</td><td>{model.group_sd_['<u>shop']:.3g}<" in page


def test_many_clear_levels_do_not_hide_another_column():
    levels = [{"column": "id", "mean": mean, "sd": 1} for mean in range(10, 40)]
    found = ranked([*levels, {"column": "age", "mean": -3, "sd": 1}])
    assert [weight["mean"] for weight in found] == [39, 38, 37, 36, 35, -3, *range(34, 9, -1)]
