"""The estimators behave as scikit-learn's do, and leave the importing program alone."""

import pickle
import subprocess
import sys
from pathlib import Path

from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import cmgf
from cmgf import OnlineClassifier, OnlineRegressor
from tests.cmgf.commands import ENVIRONMENT
from tests.cmgf.simulated import assert_same_posterior, base


@parametrize_with_checks([OnlineClassifier(), OnlineRegressor()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_finds_the_interaction():
    X, _ = base(200)
    pipeline = make_pipeline(PolynomialFeatures(), OnlineClassifier())
    search = GridSearchCV(pipeline, {"polynomialfeatures__degree": [1, 2]}, cv=3)
    search.fit(X, X[:, 0] * X[:, 1] > 0)
    assert search.best_params_ == {"polynomialfeatures__degree": 2}
    assert search.best_score_ > 0.9


def test_a_pickle_goes_on_learning_and_a_clone_starts_afresh():
    X, y = base(100)
    model = OnlineClassifier(replay=16)
    for x, label in zip(X[:50], y[:50], strict=True):
        model.learn_one(x, label)
    twin = pickle.loads(pickle.dumps(model))
    assert_same_posterior(twin.partial_fit(X[50:], y[50:]), model.partial_fit(X[50:], y[50:]), 0)
    assert clone(model).replay == 16
    assert not hasattr(clone(model), "coef_")


def test_imports_are_lazy_and_the_estimators_need_no_jax():
    program = """
import sys, cmgf
assert not {"jax", "sklearn", "numpy"} & set(sys.modules)
sys.modules["narwhals"] = None
try:
    cmgf.OnlineClassifier
except ImportError as error:
    print(error)
del sys.modules["narwhals"]
import numpy as np
X = np.random.default_rng(0).normal(size=(1000, 5))
model = cmgf.OnlineClassifier().fit(X, X[:, 0] > X[:, 1] ** 2)
model.predict_then_fit(X, X[:, 0] > X[:, 1] ** 2)
model.predict_proba_one(X[0]), model.learn_one(X[0], True), model.predict_interval(X)
assert "jax" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "app extra" in run.stdout


def test_the_changelog_has_the_version():
    assert f"## {cmgf.__version__}" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text()


def test_the_commands_start_without_the_slow_imports(tmp_path):
    rows = "".join(f"{k % 7},{'ab'[k % 2]},{'no' if k % 3 else 'yes'}\n" for k in range(60))
    (tmp_path / "t.csv").write_text("x,plan,y\n" + rows)
    program = """
import sys, cmgf.cli
for words in "fit t.csv -t y -o m", "predict m t.csv -o p.csv", "show m":
    sys.argv[1:] = words.split()
    try:
        cmgf.cli.main()
    except SystemExit as stop:
        assert not stop.code, stop
assert not {"sklearn", "scipy.stats", "pandas"} & set(sys.modules)
"""
    command = [sys.executable, "-c", program]
    run = subprocess.run(command, capture_output=True, cwd=tmp_path, env=ENVIRONMENT)
    assert run.returncode == 0, run.stderr.decode()
