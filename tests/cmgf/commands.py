"""Runs the commands for the tests."""

import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from typer.testing import CliRunner

import cmgf
from cmgf.cli import app

PROGRAM = [sys.executable, "-m", "cmgf"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(cmgf.__file__).parents[1])}


def run(line, *more, stdin=None):
    result = CliRunner().invoke(
        app, [*line.split(), *map(str, more)], stdin, catch_exceptions=False
    )
    assert result.exit_code == 0, result.output
    return result


def fit(line, *more, stdin=None):
    return json.loads(run(f"fit --json {line}", *more, stdin=stdin).stdout)


def predicted(line):
    return pd.read_csv(io.StringIO(run(f"predict {line}").stdout))


def means(view):
    return np.array([weight["mean"] for weight in view["weights"]])


def base(rows, path="base.csv", shops=False):
    random = np.random.default_rng(rows)
    table = pd.DataFrame(random.normal(size=(rows, 2)).round(4), columns=["a", "b"])
    table["y"] = 1 * (random.random(rows) < expit(-0.5 + table.a + 2 * table.b))
    if shops:  # new levels keep coming
        table["shop"] = [f"s{random.integers(1 + 6 * i // rows)}" for i in range(rows)]
    table.to_csv(path, index=False)
    return table
