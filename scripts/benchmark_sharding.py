"""Times one sharded fit on one single-threaded worker and on two, beside a fit in one process.

python scripts/benchmark_sharding.py [--rows 4000000] [--columns 20] [--shards 16]
"""

import argparse
import gc
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timing import print_header, print_row

from cmgf import OnlineClassifier, fit_shards
from cmgf.accuracy import divergence
from cmgf.sharding.clusters import local_client


def write(path: Path, rows: int, columns: int, seed: int) -> Path:
    random = np.random.default_rng(seed)
    X = random.normal(size=(columns, rows)).round(3)
    y = random.logistic(size=rows) < np.linspace(-2, 2, columns) / columns**0.5 @ X
    pq.write_table(pa.table({f"x{j}": x for j, x in enumerate(X)} | {"y": 1 * y}), path)
    return path


def read(path: Path) -> Iterator[dict[str, Any]]:
    """On one thread, so that a lone worker cannot borrow a second core."""
    for batch in pq.ParquetFile(path, pre_buffer=False).iter_batches(2**15, use_threads=False):
        yield {"X": pa.table(batch).drop_columns("y"), "y": batch["y"].to_numpy()}


def best(call: Callable[[], Any], rounds: int) -> float:
    return min(timeit.repeat(call, "gc.enable()", number=1, repeat=rounds, globals={"gc": gc}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--shards", type=int, default=16)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        size = given.rows // given.shards, given.columns
        paths = [write(Path(folder, f"{i}.parquet"), *size, i) for i in range(given.shards)]
        small = [write(Path(folder, f"small{i}.parquet"), 100, given.columns, i) for i in range(4)]

        single, model, seconds = OnlineClassifier(), OnlineClassifier(), []
        alone = best(partial(single.fit_batches, lambda: chain(*map(read, paths)), [0, 1]), 1)
        print_header("fit", "start, s", "fit, s", "passes", "times one worker", "KL, nats")
        for workers in (1, 2):
            start = time.perf_counter()
            with local_client(workers) as client:
                fit_shards(model, small, read, client, [0, 1])  # for the workers' imports
                starting = time.perf_counter() - start
                seconds.append(best(partial(fit_shards, model, paths, read, client, [0, 1]), 3))
            gap = abs(divergence(single.posterior_, model.posterior_))
            figures = starting, seconds[-1], model.n_iter_, seconds[0] / seconds[-1], gap
            print_row(("1 worker", "2 workers")[workers - 1], *figures)
        print_row("one process", 0, alone, single.n_iter_, seconds[0] / alone, 0)


if __name__ == "__main__":
    main()
