"""A resumed fit takes new columns and classes as the estimators do, and knows its own levels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cmgf
from refimpl import InputError
from tests.cmgf.commands import base, fit, predicted, run


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(table, name):
    table.to_csv(name, index=False)
    return name


def test_a_new_column_is_judged_and_learnt_as_in_python():
    table = base(400)
    first, later = table[:100].drop(columns="b"), table[100:]
    fit(f"{saved(first, 'first.csv')} -t y -o m")
    model = cmgf.load("m").partial_fit(later[["a", "b"]], later.y)
    view = fit(f"{saved(later.assign(order_id=later.index), 'later.csv')} --resume m -o m")
    assert (view["this_run"]["new_columns"], view["left_out"]) == (["b"], {"order_id": "id-like"})
    assert next(weight["low"] for weight in view["weights"] if weight["term"] == "b") > 1
    for rows, name in ((first, "first.csv"), (later, "later.csv")):
        expected = model.predict_proba(rows.drop(columns="y"))[:, 1]
        assert predicted(f"m {name}").p_1.to_numpy() == pytest.approx(expected)
    assert fit("first.csv --resume m")["rows"] == fit("later.csv --resume m")["rows"] == 400


def test_a_growing_file_that_gains_a_column_gives_the_fit_of_the_whole():
    table = base(400)
    fit(f"{saved(table[:100].drop(columns='b'), 't.csv')} -t y -o m")
    assert fit("base.csv --resume m -o m")["this_run"]["rows"] == 300
    fit("base.csv -t y -o whole")
    assert predicted("m base.csv").p_1.to_numpy() == pytest.approx(
        predicted("whole base.csv").p_1, abs=1e-4
    )


def test_listed_columns_stay_the_only_ones():
    table = base(100)
    fit(f"{saved(table[:50].drop(columns='b'), 'first.csv')} -t y --columns a -o m")
    view = fit(f"{saved(table[50:], 'later.csv')} --resume m")
    assert list(view["columns"]) == ["a"]
    assert "New columns that are not used: b." in view["remarks"]


@pytest.mark.parametrize("labels", [("No", "Yes", "Maybe"), (1, 2, 0)])
def test_a_new_class_is_learnt_unless_the_classes_were_given(labels):
    table = base(500)
    table["y"] = np.take(labels, np.where((table.index >= 100) & (table.a > 1), 2, table.y))
    fit(f"{saved(table[:100], 'first.csv')} -t y -o m")
    view = fit(f"{saved(table[100:], 'later.csv')} --resume m -o m")
    assert (view["family"], view["classes"]) == ("categorical", sorted(labels))
    assert view["log_loss"] < view["base_log_loss"]
    assert set(predicted("m later.csv").prediction[table.a[100:].to_numpy() > 2]) == {labels[2]}
    run("report m")
    fit(f"first.csv -t y --classes {labels[0]},{labels[1]} -o m")
    with pytest.raises(InputError, match="expected one of the classes"):
        fit("later.csv --resume m")


def test_labels_in_a_new_coding_are_not_new_classes():
    table = base(100)
    fit(f"{saved(table[:50], 'first.csv')} -t y -o m")
    with pytest.raises(InputError, match="expected one of the classes 0, 1"):
        fit(f"{saved(table[50:].assign(y=lambda t: 2 * t.y - 1), 'later.csv')} --resume m")


def test_a_last_row_is_no_total_if_the_model_knows_its_level():
    fit(f"{saved(base(60).assign(firm=['Total', 'Shell'] * 30), 't.csv')} -t y -o m")
    Path("new.csv").write_text("firm,a,b,y\nShell,1,2,0\nTotal,3,4,1\n")
    assert predicted("m new.csv").row.tolist() == [2, 3]
    assert fit("new.csv --resume m")["rows"] == 62
    Path("new.csv").write_text("firm,a,b,y\nShell,1,2,0\nSum,1,2,0\n")
    assert predicted("m new.csv").row.tolist() == [2]


def test_json_lines_may_lack_a_key_in_every_row():
    fit(f"{saved(base(60), 't.csv')} -t y -o m")
    Path("new.jsonl").write_text('{"a": 1.5}\n')
    expected = cmgf.load("m").predict_proba_one({"a": 1.5})[1]
    assert predicted("m new.jsonl").p_1[0] == pytest.approx(expected)


def test_compare_takes_dates_and_percentages():
    days = pd.date_range("2024-01-01", periods=60)
    cuts = np.arange(60) % 7 * 5
    table = pd.DataFrame(
        {"day": days, "cut": [f"{c}%" for c in cuts], "y": np.arange(60) + cuts / 2}
    )
    fit(f"{saved(table, 't.csv')} -t y -o m")
    line = "compare m day=2024-01-11 cut=20% --against day=2024-01-01 --against cut=10% --json"
    assert json.loads(run(line).stdout)["comparisons"][0]["estimate"] == pytest.approx(15, rel=1e-3)
    with pytest.raises(InputError, match="takes a percentage"):
        run("compare m cut=20 --against cut=10%")
