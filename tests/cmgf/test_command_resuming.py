"""However a fit is stopped, each row is learnt once and the last model stays whole."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cmgf
from cmgf.commands.learning import Training
from cmgf.tables import delimited
from refimpl import InputError
from tests.cmgf.commands import ENVIRONMENT, PROGRAM, base, fit, means, run


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outcome(view):
    return view["rows"], view["log_loss"], view["base_log_loss"], view["weights"]


@pytest.mark.parametrize("options", ["-t y", "-t y --drift auto", "-t a --drift 0.001"])
def test_a_fit_stopped_at_every_checkpoint_ends_as_if_never_stopped(monkeypatch, options):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2**10)
    base(450, shops=True)
    expected = fit(f"base.csv {options} --checkpoint-every 100")
    keep, stops = Training.keep, []

    def keep_and_stop(learner):
        keep(learner)
        if learner.notes.cursor.rows not in stops:
            stops.append(learner.notes.cursor.rows)
            raise InterruptedError

    monkeypatch.setattr(Training, "keep", keep_and_stop)
    with pytest.raises(InterruptedError):
        fit(f"base.csv {options} --checkpoint-every 100 --checkpoint state")
    base(50, "other.csv", shops=True)
    with pytest.raises(InputError, match="stopped after 100 rows of another table"):
        fit("other.csv --resume state")
    for _ in range(4):
        with pytest.raises(InterruptedError):
            fit("base.csv --resume state")
    assert stops == [100, 200, 300, 400, 450]
    assert outcome(fit("base.csv --resume state")) == outcome(expected)


def test_a_fit_killed_at_random_moments_loses_no_row():
    base(6000, shops=True)
    line = "base.csv -t y --checkpoint-every 40 -o model"
    expected, random, state = fit(line), np.random.default_rng(), Path("state")
    command = [*PROGRAM, "fit", *line.split(), "--checkpoint", state, "--resume", state]
    for _ in range(3):
        written = state.exists() and state.stat().st_mtime_ns
        with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as child:
            while child.poll() is None and written == (state.exists() and state.stat().st_mtime_ns):
                time.sleep(0.005)
            time.sleep(random.uniform(0, 0.1))
            child.kill()
        assert child.returncode == -signal.SIGKILL
    assert 0 < cmgf.load(state).n_rows_ < 6000
    assert outcome(fit("base.csv --resume state")) == outcome(expected)


def test_resuming_learns_only_the_rows_that_are_new():
    table = base(1300)
    table[:1100].to_csv("growing.csv", index=False)
    first = fit("growing.csv -t y -o model")
    assert outcome(fit("growing.csv --resume model -o model")) == outcome(first)
    base(70, "other.csv")
    assert fit("other.csv --resume model")["rows"] == 1170
    assert means(fit("base.csv --resume model")) == pytest.approx(means(fit("base.csv -t y")))
    table.drop(index=1050).to_csv("edited.csv", index=False)
    with pytest.raises(InputError, match="cannot be told apart"):
        fit("edited.csv --resume model")


def test_a_full_disk_gives_one_line_and_leaves_the_model_whole():
    resource = pytest.importorskip("resource")
    base(40)
    fit("base.csv -t a")  # so that nothing is left to compile, which would be announced
    fit("base.csv -t y -o model")
    before = Path("model").read_bytes()
    limit = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (2000, 2000))"
    program = f"{limit}; import sys; sys.dont_write_bytecode = True; import cmgf.__main__"
    command = [sys.executable, "-c", program, "fit", "base.csv", "-t", "a", "-o", "model"]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "File too large" in result.stderr
    assert Path("model").read_bytes() == before
    assert sorted(os.listdir()) == ["base.csv", "model"]


def test_the_notes_of_the_first_release_still_resume():
    text = "".join(f"{i * 7 % 11},{'Ab' if i % 3 else 'Cd'},{int(i % 5 < 2)}\n" for i in range(60))
    Path("table.csv").write_text("x,shop,y\n" + text)
    table = pd.read_csv("table.csv")
    notes = json.loads(Path(__file__).with_name("command_notes_1.json").read_text())
    cmgf.OnlineClassifier().fit(table[["x", "shop"]][:40], table.y[:40]).save("old", notes=notes)
    view = fit("table.csv --resume old -o new")
    assert "Resumed after the first 40, which were learnt before." in view["remarks"]
    assert means(view) == pytest.approx(means(fit("table.csv -t y")))
    run("report new")
    table[::-1].to_csv("reversed.csv", index=False)
    assert fit("reversed.csv --resume new")["rows"] == 60
