"""Release 0.2.0's files still serve, and under a fixed prior its results still hold."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import cmgf
from tests.cmgf import yardstick
from tests.cmgf.simulated import estimator

FOLDER = Path(__file__).parent / "model_files"


@pytest.fixture(scope="module")
def recorded():
    with np.load(FOLDER / yardstick.RESULTS) as results:
        yield results


def tolerance_of(case):
    """1e-6, but for a dense softmax whose fixed prior meets a raw column of about 50,000.

    The rows say nothing of the weights' sum over the classes, so its variance is some 1e12 times
    that of their differences. Changing the inputs' last bit moved the release's own means by
    3.5e-3 standard deviations.
    """
    is_raw = case.parameters.get("prior_variance") and case.parameters["covariance"] == "dense"
    return 5e-3 if is_raw and case.task == "multiclass" else 1e-6


def gaps(case, found, record):
    """By name, the worst gap: of means in standard deviations, and of all else relative."""
    ends = np.cumsum([np.size(values) for values in found.values()])
    assert ends[-1] == len(record)
    wanted, worst = dict(zip(found, np.split(record, ends[:-1]), strict=True)), {}
    for name, values in found.items():
        unit, differs = wanted[name.replace("mean", "sd")], np.ravel(values) != wanted[name]
        if name.endswith("sd") and case.parameters.get("covariance") == 2:
            # The release left a low rank's correlations out of its intercepts' deviations.
            differs.reshape(3 if case.task == "multiclass" else 1, -1)[:, 0] = False
        worst[name] = np.max(
            abs(np.ravel(values)[differs] - wanted[name][differs]) / abs(unit[differs]), initial=0
        )
    return worst


def assert_same_stream(case, worst):
    """Replay revises at other row counts than the release did, so other rows are left stale."""
    if case.parameters["covariance"] == "dense" and not case.parameters["drift"]:
        assert worst["mean"] < 0.15
        assert worst["sd"] < 0.05
    else:
        assert max(worst.values()) <= tolerance_of(case)


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


FIXED = [case for case in yardstick.CASES if "prior_variance" in case.parameters]


@named([case for case in yardstick.CASES if case.rows == yardstick.ROWS])
def test_a_file_opens_as_it_was_and_goes_on_learning(case, recorded, tmp_path):
    with zipfile.ZipFile(FOLDER / yardstick.FILES) as files:
        found = yardstick.reopened(case, files.extract(case.name, tmp_path))
    worst = gaps(case, found, recorded[f"{case.name}/file"])
    assert max(gap for name, gap in worst.items() if "opened" in name) <= tolerance_of(case)
    # The automatic prior is not the release's. Nor is the noise, which it tuned on a mere four rows
    # if a file held none.
    if case in FIXED and (case.task != "normal" or cmgf.load(tmp_path / case.name).resumable_):
        assert_same_stream(case, worst)
    else:
        assert worst["evidence"] < 0.02


@named(FIXED)
def test_a_stream_under_a_fixed_prior_is_the_releases(case, recorded):
    found = yardstick.streamed(case, estimator(case.task, **case.parameters))
    assert_same_stream(case, gaps(case, found, recorded[f"{case.name}/stream"]))


@named([case for case in FIXED if not case.parameters["drift"]])
def test_a_fit_under_a_fixed_prior_is_the_releases_dense_one(case, recorded):
    """EP stops at a pass that moves it by 1e-4 standard deviations, and a diagonal fit at 0.1."""
    worst = gaps(
        case, yardstick.fitted(case), recorded[f"{case.name.replace('diagonal', 'dense')}/fit"]
    )
    if case.parameters["covariance"] == "diagonal":
        assert worst["mean"] < 0.3
    else:
        assert max(worst.values()) <= max(tolerance_of(case), 1e-4)
