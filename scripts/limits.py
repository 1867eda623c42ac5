"""Shows input past each limit being refused, in a process whose memory is capped at 2 GiB.

python scripts/limits.py
"""

import gzip
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

CAP = 2**31


def _command(*arguments: Any) -> None:
    from cmgf.cli import app

    app([*map(str, arguments)], standalone_mode=False)


def _files(folder: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    def fit(name: str, text: str, *options: str) -> Callable[[], Any]:
        (folder / name).write_text(text)
        return partial(_command, "fit", folder / name, *options)

    yield "50,000 columns", fit("wide", ("1," * 49_999 + "1\n") * 200, "-t", "last")
    labels = "".join(f"{i % 7},k{i}\n" for i in range(3_000_000))
    yield "3,000,000 classes", fit("classes", f"x,y\n{labels}", "-t", "y")
    options = "-t", "x", "--categorical", "y", "--covariance", "dense"
    yield "3,000,000 levels, dense", fit("levels", f"x,y\n{labels}", *options)
    yield "svmlight index 2,000,000,000", fit("sparse", "1 2000000000:1\n0 1:1\n")
    (folder / "line").write_bytes(gzip.compress(b"x,y\n") + gzip.compress(b"1" * 2**24) * 256)
    yield "a line of 4 GiB, gzipped", partial(_command, "fit", folder / "line", "-t", "y")
    with open(folder / "model", "wb") as file:
        file.truncate(2**32)
    yield "a model file of 4 GiB", partial(_command, "show", folder / "model")


def _calls() -> Iterator[tuple[str, Callable[[], Any]]]:
    import numpy as np
    import pandas as pd

    import accel
    import cmgf
    import refimpl
    from refimpl import GLM, Bernoulli, GaussHermite, Gaussian

    ids, new = np.arange(3_000_000), cmgf.OnlineClassifier
    yield "3,000,000 classes", partial(new().fit, np.zeros((len(ids), 1)), ids)
    levels = pd.DataFrame({"id": pd.Categorical(ids)})
    yield "3,000,000 levels, dense", partial(new(covariance="dense").fit, levels, ids % 2)
    yield "1,000,000 weights, dense", partial(new(covariance="dense").fit, np.eye(2, 10**6), [0, 1])
    yield "rank 1,000 of 1,000,000", partial(new(covariance=1000).fit, np.eye(2, 10**6), [0, 1])
    yield "1,000 arms of 1,000 weights", partial(cmgf.Bandit(range(1000)).decide_one, np.ones(1000))

    y, X = np.zeros(50_000), np.zeros((50_000, 200))
    model, huge = (GLM(Bernoulli(), Gaussian(np.zeros(size), 1.0)) for size in (200, 10**6))
    general = refimpl.StateSpaceModel(np.zeros(12), 1.0, lambda z: z, 0.0, np.sum, lambda z: 1.0)

    def reference(model: Any, method: Any, *data: Any) -> Any:
        return refimpl.ConditionalMomentsFilter(model, method).filter(*data)

    for name, run in (("refimpl", reference), ("accel", accel.conditional_moments_filter)):
        yield f"{name}: 10^12 grid points", partial(run, general, GaussHermite(10), y)
        yield f"{name}: a history of 50,000 x 200 x 200", partial(run, model, None, y, X)
        yield f"{name}: a covariance of 1,000,000 weights", partial(run, huge, None, y[:0], X[:0])


def refusals() -> Iterator[tuple[str, float, str]]:
    """Each input's name, the seconds until its `LimitError`, and the message."""
    import cmgf.commands.fit
    import cmgf.loading  # noqa: F401 (so that no time is an import's)
    from refimpl import LimitError

    with tempfile.TemporaryDirectory() as folder:
        for prefix, cases in (("command: ", _files(Path(folder))), ("", _calls())):
            for name, call in cases:
                start = time.perf_counter()
                try:
                    call()
                except LimitError as error:
                    seconds = time.perf_counter() - start
                    yield prefix + name, seconds, str(error).replace(f"{folder}/", "")
                else:
                    raise SystemExit(f"{name} was not refused")


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    print("| input | seconds | message |\n|---|---|---|")
    for name, seconds, message in refusals():
        print(f"| {name} | {seconds:.2f} | {message} |", flush=True)
