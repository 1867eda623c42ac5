"""Every family, covariance and drift gives what release 0.2.0 gave, and its files still serve."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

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


def allowance_of(case, run, name):
    """Where EP's steps are not the release's, what its own stopping rule leaves open.

    A dense `fit` stops at a pass that moves it by 1e-4 standard deviations, as the release's did,
    but it damps and measures its passes differently. The evidence is flat there, so it gets none.

    Replay's revisions stop at 0.03 standard deviations. In one stream, a revision swings so hard
    that both rules damp it, and they stop at different points. The next revision makes that good,
    but the rows between the two have been scored by then.
    """
    is_dense = case.parameters.get("covariance", "dense") == "dense"
    if run == "fit" and is_dense and name not in ("scale", "evidence"):
        return 1e-4
    swings = case.name == "binary array 320 plain covariance=dense drift=0.0 prior_variance=2.0"
    return 3e-6 if swings and (run, name) == ("stream", "evidence") else 0


def assert_as_recorded(case, run, found, record):
    """Means agree in posterior standard deviations, and all else relative to its own size."""
    ends = np.cumsum([np.size(values) for values in found.values()])
    assert ends[-1] == len(record)
    wanted = dict(zip(found, np.split(record, ends[:-1]), strict=True))
    for name, values in found.items():
        unit = wanted[name.replace("mean", "sd")]
        differs = np.ravel(values) != wanted[name]
        if name.endswith("sd") and case.parameters.get("covariance") == 2:
            # The release left a low rank's correlations out of its intercepts' deviations.
            differs.reshape(3 if case.task == "multiclass" else 1, -1)[:, 0] = False
        gaps = np.ravel(values)[differs] - wanted[name][differs]
        tolerance = max(tolerance_of(case), allowance_of(case, run, name))
        assert np.all(abs(gaps) <= tolerance * abs(unit[differs])), (run, name)


@pytest.mark.filterwarnings("ignore::cmgf.OrderWarning")
@pytest.mark.parametrize("case", yardstick.CASES, ids=lambda case: case.name)
def test_results_and_files_are_those_of_the_release(case, recorded, tmp_path):
    runs = {"stream": yardstick.streamed(case, estimator(case.task, **case.parameters))}
    if f"{case.name}/fit" in recorded:
        runs["fit"] = yardstick.fitted(case)
    if f"{case.name}/file" in recorded:
        with zipfile.ZipFile(FOLDER / yardstick.FILES) as files:
            runs["file"] = yardstick.reopened(case, files.extract(case.name, tmp_path))
    for run, found in runs.items():
        assert_as_recorded(case, run, found, recorded[f"{case.name}/{run}"])
