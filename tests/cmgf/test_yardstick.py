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


def assert_as_recorded(found, record, tolerance):
    """Means agree in posterior standard deviations, and all else relative to its own size."""
    ends = np.cumsum([np.size(values) for values in found.values()])
    assert ends[-1] == len(record)
    wanted = dict(zip(found, np.split(record, ends[:-1]), strict=True))
    for name, values in found.items():
        unit = wanted[name.replace("mean", "sd")]
        differs = np.ravel(values) != wanted[name]
        gaps = np.ravel(values)[differs] - wanted[name][differs]
        assert np.all(abs(gaps) <= tolerance * abs(unit[differs])), name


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
        assert_as_recorded(found, recorded[f"{case.name}/{run}"], tolerance_of(case))
