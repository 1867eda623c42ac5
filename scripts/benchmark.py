"""cmgf's speed beside dynamax and scikit-learn, in one run.

pip install ".[bench]"
python scripts/benchmark.py [SECTION ...]
"""

import argparse

import workloads as jobs
from timing import Timing, measure, print_header, print_row

COLUMNS = ("cmgf us/row", "peer us/row", "ratio", "cmgf first call s", "peer first call s")


def compare(label: str, ours: Timing, peer: Timing) -> None:
    print_row(
        label, ours.per_row, peer.per_row, peer.per_row / ours.per_row, ours.first, peer.first
    )


def notebook() -> None:
    """The notebook's `StateSpaceModel`, with its whole history."""
    print_header("StateSpaceModel, beside dynamax", *COLUMNS)
    for rows in (1000, 50_000):
        for method in ("EKF", "UKF", "Gauss-Hermite 5"):
            peer = measure(jobs.dynamax, "history", "Bernoulli", method, rows, 3)
            compare(f"{method}, {rows:,} rows", measure(jobs.our_notebook, method, rows, 3), peer)
            if rows == 1000:
                compare(
                    "the same, under jit", measure(jobs.our_notebook, method, rows, 3, True), peer
                )
    print_header("Gauss-Hermite 5 over the full state, 10 rows", "first call s")
    for columns in (3, 6):
        print_row(
            f"d = {columns}", measure(jobs.our_notebook, "Gauss-Hermite 5", 10, columns).first
        )


def glm() -> None:
    """The last belief of a `GLM`. The peer is dynamax's EKF, on fewer rows where it is slow."""
    print_header("GLM, beside dynamax's EKF", *COLUMNS)
    cases = [("Bernoulli", d) for d in (3, 10, 30, 100, 300, 1000)]
    for family, columns in [*cases, ("Poisson", 10), ("Poisson", 100), ("softmax", 10)]:
        size = columns * (10 if family == "softmax" else 1)
        rows = min(200_000, 10**7 // size) // (10 if family == "softmax" else 1)
        peer = measure(
            jobs.dynamax, "last", family, "EKF", min(rows, 20 + 10**7 // size**2), columns
        )
        for method in ("EKF", "moment matching"):
            ours = measure(jobs.our_filter, family, method, rows, columns, {})
            compare(f"{family}, d = {size}, {method}", ours, peer)


def widths() -> None:
    """Logistic regression's last belief, about the width at which rows start to go in blocks."""
    print_header("EKF, both under jit, 10,000 rows", *COLUMNS)
    for columns in range(20, 41):
        ours = measure(jobs.our_compiled_filter, "EKF", 10_000, columns)
        peer = measure(jobs.dynamax, "last", "Bernoulli", "EKF", 10_000, columns)
        compare(f"d = {columns}", ours, peer)


def blocks() -> None:
    """The blocked filter against the matrix-multiply rate, counting 4 d^2 operations a row."""
    print_header("d = 1000, EKF", "GFLOP/s", "jnp.matmul GFLOP/s", "share")
    rate = 4e3 / measure(jobs.our_filter, "Bernoulli", "EKF", 16_384, 1000, {}).per_row
    peak = 1e3 / measure(jobs.matrix_product, 2000).per_row
    print_row("static weights", rate, peak, rate / peak)


def drift() -> None:
    """What drift adds to the plain filter."""
    print_header("moment matching", "with, us/row", "without, us/row", "ratio")
    job = jobs.our_filter, "Bernoulli", "moment matching", 30_000, 300
    added, plain = measure(*job, {"drift": jobs.DRIFT}).per_row, measure(*job, {}).per_row
    print_row("drift, 30,000 x 300", added, plain, added / plain)


def laplace() -> None:
    """The batch fit."""
    print_header("Laplace, beside scikit-learn", *COLUMNS)
    size = 200_000, 100
    compare("200,000 x 100", measure(jobs.our_laplace, *size), measure(jobs.scikit_learn, *size))


def dynamic() -> None:
    """Logistic regression with weights that follow a random walk."""
    print_header("random walk, beside dynamax's EKF", *COLUMNS)
    for job, ours in (("smoother", jobs.our_smoother), ("gradient", jobs.our_gradient)):
        for columns in (3, 10):
            peer = measure(jobs.dynamax, job, "Bernoulli", "EKF", 10_000, columns)
            for method in ("EKF", "moment matching"):
                compare(
                    f"{job}, d = {columns}, {method}", measure(ours, method, 10_000, columns), peer
                )
    peer = measure(jobs.dynamax, "last", "Bernoulli", "EKF", 200, 3, 10_000)
    for method in ("EKF", "moment matching"):
        compare(
            f"bank, 10,000 x 200, d = 3, {method}",
            measure(jobs.our_bank, method, 10_000, 200, 3),
            peer,
        )


if __name__ == "__main__":
    in_order = notebook, glm, widths, blocks, drift, laplace, dynamic
    sections = {each.__name__: each for each in in_order}
    parser = argparse.ArgumentParser(description="cmgf's speed beside its peers")
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; default all")
    names = parser.parse_args().sections or list(sections)
    if unknown := set(names) - set(sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    for name in names:
        sections[name]()
