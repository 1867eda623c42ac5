"""Measures whole runs of the `cmgf` command, each in a process of its own.

python scripts/benchmark_command.py start      beside a pandas and scikit-learn script
python scripts/benchmark_command.py million    the same, on a million rows of two and six classes
python scripts/benchmark_command.py memory     1 and 10 million rows, as CSV, Parquet and a pipe
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from itertools import product
from pathlib import Path
from typing import NamedTuple

from timing import TIME_LIMIT, print_header, print_row

CMGF = [sys.executable, "-m", "cmgf"]
PEER = """
import sys, pandas
from sklearn.linear_model import LogisticRegression
table = pandas.read_csv(sys.argv[1], header=0 if sys.argv[2:] else None).rename(columns=str)
y = table.pop(table.columns[-1])
X = pandas.get_dummies(table)
LogisticRegression().fit((X - X.mean()) / X.std(), y)
"""
# Run apart, because a child's peak memory starts from that of its parent.
GENERATE = """
import sys, numpy, pyarrow, pyarrow.csv, pyarrow.parquet
path, (rows, width, classes) = sys.argv[1], map(int, sys.argv[2:])
random = numpy.random.default_rng(0)
by_class = numpy.random.default_rng(1).normal(0, 0.5, (width, classes))
writer = None
for start in range(0, rows, 100_000):
    X = random.normal(size=(min(100_000, rows - start), width)).round(3)
    shop = random.integers(5, size=len(X))
    y = 1 * (random.logistic(size=len(X)) < X @ numpy.linspace(-1, 1, width) + 0.2 * shop)
    if classes > 2:
        scores = X @ by_class + random.gumbel(size=(len(X), classes))
        y = numpy.array([f"c{c}" for c in range(classes)])[scores.argmax(axis=1)]
    columns = {f"x{j}": x for j, x in enumerate(X.T)}
    table = pyarrow.table(columns | {"shop": numpy.array([*"abcde"])[shop], "y": y})
    kind = pyarrow.parquet.ParquetWriter if path.endswith("parquet") else pyarrow.csv.CSVWriter
    writer = writer or kind(path, table.schema)
    writer.write_table(table)
writer.close()
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float


def run(command: list[str | Path], stdin: Path | None = None, limit: float = TIME_LIMIT) -> Run:
    """The wall time and peak resident memory of a command, which is stopped at `limit` seconds."""
    with open(stdin or os.devnull, "rb") as source:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdin=source, stdout=subprocess.DEVNULL)
        timer = threading.Timer(limit, child.kill)
        timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        timer.cancel()
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{command[1:]} failed, or ran past {limit} seconds")
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Run(time.perf_counter() - start, usage.ru_maxrss / unit)


def start_up(folder: Path, data: Path, names: list[str]) -> None:
    """Small fits, where imports and compilation would dominate. The best of three each."""
    print_header("table", "cmgf fit, s", "pandas + scikit-learn, s", "ratio")
    for name in names:
        ours: list[str | Path] = [*CMGF, "fit", data / name, "-t", "last", "-o", folder / "model"]
        peer: list[str | Path] = [sys.executable, "-c", PEER, data / name]
        pairs = [(run(ours).seconds, run(peer).seconds) for _ in range(3)]
        fit, script = map(min, zip(*pairs, strict=True))
        print_row(name, fit, script, fit / script)
    print(f"\ncmgf --help: {min(run([*CMGF, '--help']).seconds for _ in range(3)):.2f} s")


def million(folder: Path, rows: int) -> None:
    """Large fits, each beside the script on the same file. The best of three each."""
    headings = [f"{who}, {unit}" for unit in ("s", "MiB") for who in ("cmgf fit", "script")]
    print_header("table", *headings, "time ratio", "memory ratio")
    path = folder / "table.csv"
    for classes, width in product((2, 6), (8, 30)):
        run([sys.executable, "-c", GENERATE, path, *map(str, (rows, width, classes))])
        ours: list[str | Path] = [*CMGF, "fit", path, "-ty", "-o", folder / "model"]
        peer: list[str | Path] = [sys.executable, "-c", PEER, path, "with a header"]
        pairs = [(run(ours), run(peer)) for _ in range(3)]
        fit, script = map(min, zip(*pairs, strict=True))
        times, peaks = (fit.seconds, script.seconds), (fit.megabytes, script.megabytes)
        ratios = times[0] / times[1], peaks[0] / peaks[1]
        print_row(f"{classes} classes, {width} numbers and a category", *times, *peaks, *ratios)


def memory(folder: Path, rows: int, cases: list[str]) -> None:
    """Ten times the rows should take ten times as long, in the same memory."""
    sizes = (rows, 10 * rows)
    headings = [f"{size:,} rows, {unit}" for unit in ("s", "MiB") for size in sizes]
    print_header("case", *headings, "memory ratio")
    model = folder / "model"
    for case in cases:
        runs = []
        for size in sizes:
            path = folder / f"{size}.{'parquet' if case == 'parquet' else 'csv'}"
            if not path.exists():
                run([sys.executable, "-c", GENERATE, path, str(size), "8", "2"])
            command: list[str | Path] = ["fit", "-" if case == "pipe" else path, "-ty", "-o", model]
            if case == "predict":
                if not model.exists():
                    run([*CMGF, *command])
                command = ["predict", model, path]
            runs.append(run([*CMGF, *command], path, limit=10 * TIME_LIMIT))
        seconds, peaks = zip(*runs, strict=True)
        print_row(case, *seconds, *peaks, peaks[1] / peaks[0])


def main() -> None:
    cases = ["csv", "parquet", "pipe", "predict"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["start", "million", "memory"])
    parser.add_argument("--data", type=Path, default=os.environ.get("CMGF_DATA"))
    parser.add_argument("--tables", nargs="+", default=["german/german.csv"], help="in --data")
    parser.add_argument("--rows", type=int, default=1_000_000, help="for memory, the fewer")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "memory":
            memory(Path(folder), arguments.rows, arguments.cases)
        elif arguments.part == "million":
            million(Path(folder), arguments.rows)
        elif arguments.data is None:
            parser.error("set CMGF_DATA or --data to the folder of public data sets")
        else:
            start_up(Path(folder), arguments.data, arguments.tables)


if __name__ == "__main__":
    main()
