"""Input past a limit is refused by name, in a process that has too little memory to try it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cmgf import OnlineClassifier
from refimpl.model import memory
from tests.cmgf.commands import ENVIRONMENT


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_every_limit_under_a_memory_cap():
    script = Path(__file__).parents[2] / "scripts" / "limits.py"
    run = subprocess.run([sys.executable, script], env=ENVIRONMENT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    rows = run.stdout.splitlines()[2:]
    assert len(rows) == 17
    assert all("limit" in row for row in rows)


def test_a_containers_memory_counts(tmp_path, monkeypatch):
    for name, text in (("capped", "1000000\n"), ("free", "max\n")):
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [*tmp_path.iterdir(), tmp_path / "none"])
    assert memory._available() == 1_000_000


def test_levels_that_will_be_hashed_are_never_given_names():
    ids = np.arange(50_000)
    model = OnlineClassifier(covariance="diagonal").partial_fit(
        pd.DataFrame({"id": pd.Categorical(ids)}), ids % 2
    )
    assert (model.covariance_, len(model.summary())) == ("diagonal", 1 + 4096)
