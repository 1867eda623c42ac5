"""A column is judged alike in a file, a frame and an event, and keeps its kind afterwards."""

import warnings
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import cmgf
from cmgf import ColumnWarning, OnlineClassifier, OnlineRegressor
from cmgf.columns.tally import Tally
from refimpl import InputError
from tests.cmgf.commands import fit, predicted

ROWS = 120
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=ROWS).round(3)
GROUP = RANDOM.integers(3, size=ROWS)
Y = (X + GROUP + RANDOM.normal(size=ROWS)).round(3)
DAYS = [date(2024, 1, 1) + timedelta(7 * i % 200) for i in range(ROWS)]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def named(*names):
    return np.array(names, object)[GROUP]


def model_of(**columns):
    return OnlineRegressor().fit(pd.DataFrame({"x": X, **columns}), Y)


JUDGED = {
    "key": ([f"k{i}" for i in range(ROWS)], None),
    "OrderID": (7000 + 3 * RANDOM.permutation(ROWS), None),
    "Unnamed: 0": (RANDOM.permutation(10 * ROWS)[:ROWS], None),
    "index": (np.arange(ROWS), None),
    "minute": (np.arange(ROWS), "number"),
    "shop_id": (10 + GROUP, "category"),
    "postcode": (named("00501", "02134", "10001"), "category"),
    "rooms": (named("1", "2", "3+"), "category"),
    "bus": ([f"{i % 40}{'a' * (i % 20 == 0)}" for i in range(ROWS)], "category"),
    "amount": ([" " if i % 9 == 0 else f"{3 * i / 7:.2f}" for i in range(ROWS)], "number"),
    "power": (["?" if i % 9 == 0 else str(50 + i) for i in range(ROWS)], "number"),
    "rain": (["T" if i % 9 == 0 else f"{i / 8}" for i in range(ROWS)], "number"),
    "price": ([f"${1000 + 37 * i:,}.00" for i in range(ROWS)], "number"),
    "share": ([f"{i % 40}%" for i in range(ROWS)], "number"),
    "wait": ([str(pd.Timedelta(hours=5 * i)) for i in range(ROWS)], "number"),
    "day": ([day.strftime("%d/%m/%Y") for day in DAYS], "date"),
}


@pytest.mark.parametrize("name", JUDGED)
def test_a_file_and_a_frame_give_the_same_model(name):
    cells, kind = JUDGED[name]
    frame = pd.DataFrame({name: cells, "x": X})
    frame.assign(y=Y).to_csv("t.csv", index=False)
    view = fit("t.csv -t y -o m")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = OnlineRegressor().fit(frame, Y)
    assert view["columns"].get(name) == kind
    assert view["left_out"] == model.left_out_ == ({} if kind else {name: "id-like"})
    assert [name in str(each.message) for each in caught] == ([] if kind else [True])
    assert list(model.feature_names_in_) == [name, "x"]

    expected = pytest.approx(predicted("m t.csv").prediction, abs=1e-6)
    model.save("python")
    assert predicted("python t.csv").prediction.to_numpy() == expected
    for each in (model, cmgf.load("python"), cmgf.load("m")):
        assert each.predict(frame) == expected
        assert [each.predict_one(row) for row in frame.to_dict("records")] == expected


@pytest.mark.parametrize("name", sorted(JUDGED.keys() - {"day"}))
def test_events_and_batches_give_the_same_stream(name):
    frame = pd.DataFrame({name: JUDGED[name][0], "x": X})
    # The first rows show what a column is, and each road is given the same ones.
    batched, single = (OnlineRegressor().partial_fit(frame[:20], Y[:20]) for _ in range(2))
    batched.partial_fit(frame[20:], Y[20:])
    for row, y in zip(frame[20:].to_dict("records"), Y[20:], strict=True):
        single.learn_one(row, y)
    assert single.coef_ == pytest.approx(batched.coef_)
    assert list(single.left_out_) == [name] * (name == "Unnamed: 0")


@pytest.mark.parametrize("options", [{}, {"drift": 1e-5}, {"covariance": "diagonal"}])
def test_a_stream_of_text_finds_numbers_that_begin_with_whole_ones(options):
    amounts = np.r_[20, 7, 20, 10 * X[3:]].round(2)
    by_text, by_number = OnlineClassifier(**options), OnlineClassifier(**options)
    for amount, name, label in zip(amounts, named("1", "2", "3"), Y > 1, strict=True):
        by_text.learn_one({"amount": f"{amount:g}", "code": name}, label)
        by_number.learn_one({"amount": amount, "code": name}, label)
    assert by_text.column_kinds_ == {"amount": "number", "code": "category"}
    by_text.save("m")
    # The first three rows have told it nothing of the amount.
    assert cmgf.load("m").coef_[0, 0] == pytest.approx(by_number.coef_[0, 0], rel=0.3)


@pytest.mark.parametrize("option", ["", "--categorical key"])
def test_a_commands_model_names_no_level_that_came_once(option):
    keys = [f"Once{i}" if i < 70 else f"Twice{i // 2}" for i in range(ROWS)]
    pd.DataFrame({"key": keys, "y": Y}).to_csv("t.csv", index=False)
    assert fit(f"t.csv -t y -o m {option}")["levels"] == {"key": 95}
    assert b"Twice40" in Path("m").read_bytes()
    assert b"once" not in Path("m").read_bytes().lower()


@pytest.mark.parametrize("gap", ["-", "None", "?"])
def test_a_stream_may_begin_with_a_gap(gap):
    model = OnlineRegressor()
    for cell in (gap, "1.25", gap, 2.5):
        model.learn_one({"x": 1.0, "c": cell}, 1.0)
    assert model.column_kinds_["c"] == "number"


def test_a_batch_may_lack_every_cell_of_a_category_while_another_is_grouped():
    frame = pd.DataFrame({"note": named("a", "b", "c"), "key": JUDGED["key"][0]})
    model = OnlineRegressor().partial_fit(frame[:20], Y[:20])
    model.partial_fit(frame[20:].assign(note=None), Y[20:])
    assert (model.covariance_, model.n_rows_) == ("grouped", ROWS)


def test_parquets_durations_are_days_too():
    frame = pd.DataFrame({"x": X, "c": pd.to_timedelta(GROUP, "h")})
    frame.to_parquet("t.parquet")
    model = model_of(c=frame.c)
    model.save("m")
    assert predicted("m t.parquet").prediction.to_numpy() == pytest.approx(model.predict(frame))


def test_nested_keys_are_columns_in_a_file_and_in_an_event():
    rows = [{"x": x, "user": {"age": int(age)}} for x, age in zip(X, GROUP, strict=True)]
    pd.DataFrame(rows).assign(y=Y).to_json("t.jsonl", orient="records", lines=True)
    fit("t.jsonl -t y -o m")
    expected = pytest.approx(predicted("m t.jsonl").prediction)
    for model in (cmgf.load("m"), OnlineRegressor().fit(rows, Y)):
        assert list(map(model.predict_one, rows)) == expected


def test_a_bandit_refuses_a_context_with_no_known_key():
    bandit = cmgf.Bandit(["a", "b"])
    bandit.decide_one({"age": 30})
    with pytest.raises(InputError, match="no key of this row, such as 'q'"):
        bandit.decide_one({"q": 1})


def test_a_remote_code_that_came_twice_is_no_measurement():
    model = model_of(term=np.r_[999_999, 999_999, 100 + 50 * Y[2:]])
    assert abs(model.predict_one({"x": 0.0, "term": 999_999})) < 5


def test_saving_a_stream_with_ids_does_not_inflate_their_variance(data):
    frame = pd.read_csv(data / "telco/Telco-Customer-Churn.csv")
    y = frame.pop("Churn")
    OnlineClassifier().partial_fit(frame[:300], y[:300]).save("m")
    assert cmgf.load("m").partial_fit(frame[300:350], y[300:350]).group_sd_["customerID"] < 1


def test_telco_through_pandas_has_the_commands_columns(data):
    path = data / "telco/Telco-Customer-Churn.csv"
    frame = pd.read_csv(path)
    y = frame.pop("Churn")
    with pytest.warns(ColumnWarning, match="customerID"):
        model = OnlineClassifier().fit(frame, y)
    view = fit("-t Churn", path)
    assert model.column_kinds_ == view["columns"]
    assert model.column_kinds_["TotalCharges"] == "number"
    weights = {weight["term"]: weight["mean"] for weight in view["weights"]}
    assert {row["term"]: row["mean"] for row in model.summary()} == pytest.approx(weights, abs=5e-3)
    model.save("m")
    assert frame.customerID[0].encode() not in Path("m").read_bytes()


def test_a_saved_index_cannot_leak_the_label():
    frame = pd.DataFrame({"noise": RANDOM.normal(size=2000), "y": np.arange(2000) // 1000})
    frame.sample(600, random_state=0).to_csv("t.csv")
    view = fit("t.csv -t y")
    assert view["left_out"] == {"col1": "id-like"}
    assert view["log_loss"] > 0.68


def test_whole_numbers_as_text_and_categorical_dtypes_stay_levels():
    model = model_of(code=named("1", "20", "300"), size=pd.Categorical(named("1.5", "2.5", "4")))
    assert model.column_kinds_ == {"x": "number", "code": "category", "size": "category"}
    assert not model_of(key=pd.Categorical(JUDGED["key"][0])).left_out_


def test_a_column_that_recurs_is_a_group_however_many_levels_it_has():
    users = RANDOM.permutation(np.arange(12_000) // 2)
    y = np.sin(users) + 0.1 * RANDOM.normal(size=len(users))
    pd.DataFrame({"user": [f"u{user}" for user in users], "y": y}).to_csv("t.csv", index=False)
    view = fit("t.csv -t y")
    assert (view["levels"], view["covariance"]) == ({"user": 6000}, "grouped")


@pytest.mark.parametrize("pattern", ["{}", "user-{:08}", "{:x}@shop.example"])
def test_levels_are_counted_closely_in_bounded_memory(pattern):
    halves = [Tally("t", wants_levels=True), Tally("t", wants_levels=True)]
    for tally, start in zip(halves, (0, 20_000), strict=True):
        tally.add(pa.array([pattern.format(start + i) for i in range(40_000)]), np.arange(40_000))
    both = Tally.plus(*halves)
    assert both.distinct == pytest.approx(60_000, rel=0.05)
    assert len(both.levels) + len(both.hashes) < 7000


def test_long_ids_stay_apart():
    model = model_of(user_id=2**60 + GROUP)
    assert [row["level"] for row in model.summary()[2:]] == [str(2**60 + k) for k in range(3)]
    assert len({model.predict_one({"user_id": 2**60 + k}) for k in range(3)}) == 3


@pytest.mark.parametrize(
    ("learnt", "known", "given"),
    [
        (pd.Categorical(GROUP > 0), "True", True),
        (named("False", "True", "True"), "True", 1),
        (named("0", "1", "1"), "1", "TRUE"),
        (named("01", "02", "10"), "01", 1),
        (named("00501", "02134", "10001"), "00501", "501"),
        (GROUP > 0, True, "true"),
        (named("1", "2", "3"), "1", "1.0"),
        (named(" Private", "NA", "New  York"), " Private", " Private"),
        (named(" Private", "NA", "New  York"), "NA", "NA"),
        (named(" Private", "NA", "New  York"), "New  York", "New  York"),
        (pd.to_timedelta(GROUP, "h"), timedelta(hours=2), pd.Timedelta(hours=2)),
        (GROUP * 1.5, 1.5, "1.5"),
        (DAYS, DAYS[5], "2024-02-05"),
        (DAYS, DAYS[5], "5 Feb 2024"),
        (JUDGED["day"][0], "05/02/2024", datetime(2024, 2, 5)),
    ],
)
def test_a_cell_of_another_kind_is_read_rightly(learnt, known, given):
    model = model_of(c=learnt)
    expected = model.predict_one({"x": 0.0, "c": known})
    assert expected != model.predict_one({"x": 0.0, "c": None})
    assert model.predict_one({"x": 0.0, "c": given}) == pytest.approx(expected)
    assert model.predict(pd.DataFrame({"x": [0.0], "c": [given]})) == pytest.approx([expected])
    model.save("m")
    Path("new.csv").write_text(f"x,c\n0,{given}\n")
    assert predicted("m new.csv").prediction[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("learnt", "given", "in_a_file"),
    [
        (named("10%", "30%", "50%"), 30, True),
        (named("10%", "30%", "50%"), "30", True),
        (GROUP * 20.5, "30%", True),
        (GROUP * 20.5, "high", True),
        (GROUP * 20.5, date(2024, 1, 1), True),
        (DAYS, 19_800, True),
        (DAYS, "01/02/2024", True),
        (named("01", "001", "02"), 1, True),
        (named("a", "b", "c"), 2, False),
        (named("a", "b", "c"), date(2024, 1, 1), False),
    ],
)
def test_a_cell_that_could_be_misread_is_refused(learnt, given, in_a_file):
    model = model_of(c=learnt)
    with pytest.raises(InputError, match="'c'"):
        model.predict_one({"x": 0.0, "c": given})
    with pytest.raises(InputError, match="'c'"):
        model.predict(pd.DataFrame({"x": [0.0], "c": [given]}))
    model.save("m")
    Path("new.csv").write_text(f"x,c\n0,{given}\n")
    if in_a_file:
        with pytest.raises(InputError, match="'c'"):
            predicted("m new.csv")


def test_a_misspelt_key_is_named():
    model = model_of(carrier=named("AA", "UA", "DL"))
    for call in (
        model.predict_one,
        lambda x: model.learn_one(x, 1.0),
        lambda x: model.predict([x]),
    ):
        with pytest.raises(InputError, match="'Carrier' is new to the model, which has 'carrier'"):
            call({"x": 1.0, "Carrier": "AA"})
    with pytest.raises(InputError, match=r"no key of this row, such as 'features\.x'"):
        model.predict_one({"features": {"x": 1.0}})
    assert model.predict_one({"x": 1.0, "note": [1]}) == model.predict_one({"x": 1.0})


VALUES = pd.DataFrame(
    {
        "stamp": pd.to_datetime(DAYS).tz_localize("Asia/Tokyo").where(GROUP > 0),
        "day": DAYS[::-1],
        "wait": pd.to_timedelta(GROUP, "h"),
        "count": pd.Series(GROUP, dtype="Int64").where(X > -1),
        "word": pd.Series(named("a", "b", None), dtype="string"),
        "flag": pd.Series(X > 0, dtype="boolean").where(X < 1),
        "money": [Decimal(f"{x}") for x in X],
        "band": pd.qcut(X, 3),
        "month": pd.PeriodIndex(DAYS, freq="M"),
        "owner": [UUID(int=int(k)) for k in GROUP],
    }
)


def test_a_model_takes_its_own_training_rows_in_any_shape():
    model = OnlineRegressor().fit(VALUES, Y)
    expected, records = pytest.approx(model.predict(VALUES)), VALUES.to_dict("records")
    assert [model.predict_one(row) for row in records] == expected
    assert [model.predict_one(row) for _, row in VALUES.iterrows()] == expected
    sparse_records = [{key: x for key, x in row.items() if not pd.isna(x)} for row in records]
    arrow = pa.table(VALUES.astype({"owner": str, "band": str, "month": str}))
    newest = pl.from_arrow(arrow).to_arrow(compat_level=pl.CompatLevel.newest())
    for table in (
        records,
        sparse_records,
        VALUES.to_dict("list"),
        arrow,
        pl.from_arrow(arrow),
        newest,
    ):
        assert model.predict(table) == expected
        assert OnlineRegressor().fit(table, Y).predict(VALUES) == expected
    events = OnlineRegressor()
    for row, y in zip(records, Y, strict=True):
        events.learn_one(row, y)
    assert events.coef_ == pytest.approx(OnlineRegressor().partial_fit(VALUES, Y).coef_)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": 1.0, "b": 2.0}, "'a' is no list of cells"),
        ({"a": [1, 2], "b": [1]}, "'a' has 2 and 'b' has 1"),
        ([{"a": [1]}, {"a": [2]}], "column 'a' holds"),
        (pd.DataFrame({"a": [{}, {}]}), "column 'a' holds"),
        (pd.DataFrame({"a": ["b"] * 200 + [[1]]}), "column 'a' must hold"),
        (pl.LazyFrame({"a": [1, 2]}), "collect it first"),
        ({"a": [datetime.now(UTC), 1.0]}, "column 'a' holds"),
        ({"a": ["1.5", "2.5", "about 3"]}, "row 2, column 'a': 'about 3' is not a number"),
        ({"a": ["01/02/2024", "03/04/2024"]}, "can be read in two ways.*to_datetime"),
        ({"a": [f"k{i}" for i in range(12)]}, "no column is left.*'a' is id-like"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(table, message):
    with pytest.raises(InputError, match=message):
        OnlineRegressor().fit(table, [1.0, 2.0])
