"""Where the commands write, and what they refuse to write over."""

import gzip
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import cmgf
from refimpl import InputError
from tests.cmgf.commands import ENVIRONMENT, base, fit, predicted, run


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    base(20)
    fit("base.csv -t y -o model --checkpoint state")
    Path("t.csv").write_bytes(Path("base.csv").read_bytes())


@pytest.fixture
def table_as_input():
    own = os.dup(0)
    with open("t.csv") as file:
        os.dup2(file.fileno(), 0)
    yield
    os.dup2(own, 0)
    os.close(own)


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("line", ["fit - -t y", "predict model -", "report model"])
def test_standard_input_is_not_written_over(table_as_input, line):
    before = contents()
    with pytest.raises(InputError, match=r"t\.csv is this command's standard input"):
        run(f"{line} -o t.csv", stdin=Path("t.csv").read_bytes())
    assert contents() == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit base.csv -t y -o t.csv", "is not a model"),
        ("fit base.csv -t y --checkpoint t.csv", "is not a model"),
        ("predict model base.csv -o state", "holds a checkpoint"),
        ("report state -o model", "holds a model"),
        ("predict model base.csv --json -o t.csv", "name the output .jsonl"),
    ],
)
def test_a_file_of_another_kind_is_not_written_over(line, message):
    before = contents()
    with pytest.raises(InputError, match=message):
        run(line)
    assert contents() == before


@pytest.mark.parametrize("line", ["fit base.csv --resume model", "predict model t.csv"])
def test_a_device_and_a_named_pipe_get_what_a_file_does(line):
    Path("file").touch()  # as mktemp leaves it
    run(f"{line} -o file")
    run(f"{line} -o {os.devnull}")
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as thread:
        end = os.open("pipe", os.O_RDWR)  # so that the reader ends even if the command fails
        read = thread.submit(Path("pipe").read_bytes)
        try:
            run(f"{line} -o pipe")
        finally:
            os.close(end)
        assert read.result() == Path("file").read_bytes()
    assert Path("pipe").is_fifo()


def test_a_replaced_file_keeps_its_mode_and_a_checkpoint_stays_private():
    for name in ("model", "state", "t.csv"):
        os.chmod(name, 0o664)
    own = os.umask(0o022)
    try:
        fit("base.csv -t y -o model --checkpoint state")
        run("predict model base.csv -o t.csv")
    finally:
        os.umask(own)
    modes = [os.stat(name).st_mode & 0o777 for name in ("model", "state", "t.csv")]
    assert modes == [0o664, 0o600, 0o664]


def test_termination_while_writing_leaves_no_draft_and_no_lock():
    before = contents()
    program = (
        "import os, signal; os.fsync = lambda _: signal.raise_signal(signal.SIGTERM); "
        "import cmgf.__main__"
    )
    line = "fit base.csv --resume model -o model"
    command = [sys.executable, "-c", program, *line.split()]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (-signal.SIGTERM, "")
    assert contents() == before
    assert cmgf.load("model").n_rows_ == 20


def test_a_gzipped_tsv_has_tabs():
    run("predict model base.csv -o p.tsv.gz")
    assert pd.read_csv("p.tsv.gz", sep="\t").equals(predicted("model base.csv"))


def test_json_lines_keep_every_digit_and_all_text():
    texts = ["00501", "=1+1", 'a "b"\nc', "né"] * 5
    pd.read_csv("base.csv").assign(Row=texts).to_csv("t.csv", index=False)
    printed = run("predict model t.csv --keep Row --json").stdout
    rows = [*map(json.loads, printed.splitlines())]
    assert [row.pop("Row") for row in rows] == texts
    for name in ("p.jsonl", "p.ndjson", "p.jsonl.gz", "p.parquet"):
        run("predict model t.csv --keep Row -o", name)
    assert rows == pd.read_parquet("p.parquet").drop(columns="Row").to_dict("records")
    assert Path("p.jsonl").read_bytes() == Path("p.ndjson").read_bytes() == printed.encode()
    assert gzip.decompress(Path("p.jsonl.gz").read_bytes()) == printed.encode()
