"""A resumed fit learns no row twice, and takes every row that is new."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import cmgf
from cmgf.commands import fingerprints
from cmgf.commands.fingerprints import Ledger, Recorder
from cmgf.commands.learning import Training
from cmgf.commands.recognising import Remainder, known_at_end
from cmgf.tables import delimited
from cmgf.tables.chunks import Chunk
from refimpl import InputError
from tests.cmgf.commands import base, fit, means, run


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**12)


def learn(table, options="--resume m -o m"):
    table.to_csv("t.csv", index=False)
    return fit(f"t.csv {options}")


def log(rows, seed=0, variants=2, rate=0.2):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {"variant": random.integers(variants, size=rows), "y": 1 * (random.random(rows) < rate)}
    )


def corrected(table):
    return table.assign(y=table.y ^ (table.index == 10))


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def chunk(table):
    return Chunk([pa.array(table[name], pa.float64()) for name in table], np.arange(len(table)))


def ledger_of(*tables):
    ledger = Ledger()
    for table in tables:
        Recorder(ledger)(chunk(table))
    return ledger


def verdict(ledger, table):
    """The rows that are known at the start, and whether the rest would be refused."""
    hashes = ledger.hashes([chunk(table)])
    rows, others = known_at_end(hashes, ledger.tables)
    return rows, any(map(Remainder(hashes[rows:]).overlaps, others))


@pytest.mark.parametrize("make", [base, log])
def test_exports_that_hold_earlier_ones_add_only_their_new_rows(make):
    table = make(900)
    learn(table[600:], "-t y -o m")
    newest_first = learn(table[300:])
    assert "Skipped the last 300, which were learnt before." in newest_first["remarks"]
    assert means(newest_first) == pytest.approx(means(learn(table[300:], "-t y")), abs=1e-3)
    assert learn(table[:300])["rows"] == 900
    for again in (table[600:], table[300:], table):
        view = learn(again)
        assert (view["rows"], view["this_run"]["rows"]) == (900, 0)


@pytest.mark.parametrize("make", [base, log])
def test_the_same_rows_in_another_order_are_known(make):
    table = make(1000)
    assert verdict(ledger_of(table), shuffled(table)) == (1000, False)


@pytest.mark.parametrize(
    ("make", "export"),
    [
        (base, corrected),
        (log, corrected),
        (log, lambda table: table.drop(index=10)),
        (base, lambda table: table[390:]),
        (base, lambda table: shuffled(table[300:])),
        (base, shuffled),
        (base, lambda table: table[100:250]),
    ],
)
def test_rows_that_cannot_be_told_apart_are_refused_unless_all_are_called_new(make, export):
    table = make(600)
    learn(table[:400], "-t y -o m")
    before = Path("m").read_bytes()
    with pytest.raises(InputError, match=r"Give only the new rows.*--all-new"):
        learn(export(table))
    assert Path("m").read_bytes() == before
    assert fit("t.csv --resume m --all-new")["rows"] == 400 + len(export(table))


@pytest.mark.parametrize("order", [shuffled, lambda table: table.sort_values(["variant", "y"])])
@pytest.mark.parametrize(("variants", "rate"), [(1, 0.02), (2, 0.2), (50, 0.3), (1000, 0.1)])
def test_a_new_log_is_new_however_many_of_its_rows_recur(order, variants, rate):
    days = [
        order(log(rows + seed, seed, variants, rate)) for seed, rows in enumerate([200, 3000] * 6)
    ]
    for count in range(1, len(days)):
        assert verdict(ledger_of(*days[:count]), days[count]) == (0, False)


def test_sorted_logs_may_begin_alike():
    start = pd.DataFrame({"variant": range(8), "y": 0})
    days = [pd.concat([start, log(500, seed).sort_values(["variant", "y"]) + 8]) for seed in (0, 1)]
    assert verdict(ledger_of(days[0]), days[1]) == (0, False)


def test_a_short_table_with_one_row_corrected_is_noticed():
    table = base(12)
    assert verdict(ledger_of(table), shuffled(corrected(table))) == (0, True)


def test_a_few_equal_rows_are_chance():
    table = base(200)
    assert verdict(ledger_of(table[:100]), table[97:]) == (0, False)


def test_the_ledger_is_bounded_and_still_knows_a_growing_file(monkeypatch):
    monkeypatch.setattr(fingerprints, "MOST_TABLES", 3)
    table = base(2000)
    ledger = ledger_of(*(table[start : start + 300] for start in range(0, 1800, 300)))
    assert len(json.dumps(ledger.to_json())) < 3 * 2500
    assert verdict(ledger, table) == (1800, False)
    assert verdict(ledger, table[:600]) == (0, True)


def test_a_fingerprint_does_not_depend_on_the_batches():
    table, record = log(500, variants=200), Recorder(ledger := Ledger())
    for start in range(0, 500, 7):
        record(chunk(table[start : start + 7]))
    assert ledger == ledger_of(table)


def test_a_fit_stopped_in_a_newest_first_export_goes_on(monkeypatch):
    table, keep = base(600), Training.keep
    learn(table[400:], "-t y --checkpoint m --checkpoint-every 100")

    def keep_and_stop(training):
        keep(training)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Training, "keep", keep_and_stop)
        learn(table, "--resume m")
    assert cmgf.load("m").n_rows_ == 300
    assert means(fit("t.csv --resume m")) == pytest.approx(means(fit("t.csv -t y")), abs=1e-3)


def test_an_endless_pipe_is_known_by_its_first_part(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**9)
    table = base(900)
    learn(table[:100], "-t y --checkpoint m")
    learn(table[800:], "--resume m")
    with pytest.raises(InputError, match="cannot be told apart"):
        fit("- --resume m", stdin=corrected(table[:800]).to_csv(index=False))
    assert fit("- --resume m", stdin=table[:800].to_csv(index=False))["rows"] == 900


def test_rows_that_another_export_has_rounded_are_not_learnt_again():
    table = base(600).assign(a=lambda t: t.a / 3, b=lambda t: t.b / 7)
    learn(table[:500], "-t y -o m")
    for rounded in (table.round(6), table.astype("float32").astype(float)):
        with pytest.raises(InputError, match="learnt before"):
            learn(rounded[50:], "--resume m")


def test_this_run_has_its_own_loss_and_names_new_columns():
    table = base(300)
    first, later = learn(table[:100], "-t y -o m"), learn(table[100:].assign(c=1), "--resume m")
    loss = later["this_run"]["log_loss"]
    assert 100 * first["log_loss"] + 200 * loss == pytest.approx(300 * later["log_loss"])
    said = " ".join(run("fit t.csv --resume m").stdout.split())
    assert f"On this run's 200 rows: {loss:.4f}" in said
    assert "New columns, which start at their prior: c." in said


@pytest.mark.parametrize(
    ("first", "resumed"), [("-o m", "--resume m -o m"), ("--checkpoint m", "--resume m")]
)
def test_a_second_fit_of_one_model_is_refused_while_the_first_runs(monkeypatch, first, resumed):
    table, stream = base(90), Training.stream
    learn(table[:30], f"-t y {first}")

    def meanwhile(training, values):
        monkeypatch.setattr(Training, "stream", stream)
        with pytest.raises(InputError, match="another fit is writing m"):
            learn(table[60:], resumed)
        stream(training, values)

    monkeypatch.setattr(Training, "stream", meanwhile)
    learn(table[30:60], resumed)
    assert learn(table[60:], resumed)["rows"] == 90
    assert sorted(path.name for path in Path().iterdir()) == ["base.csv", "m", "t.csv"]
