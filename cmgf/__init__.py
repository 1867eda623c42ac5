"""Online Bayesian inference with the conditional moments Gaussian filter."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cmgf.bandits.bandit import Bandit
    from cmgf.estimators.comparison import Comparison
    from cmgf.estimators.scikit import OnlineClassifier, OnlineRegressor
    from cmgf.estimators.scoring import get_scorer
    from cmgf.limits import ColumnWarning, OrderWarning
    from cmgf.loading import load
    from cmgf.river import as_river
    from cmgf.sharding.fitting import fit_shards

__version__ = "0.3.0"

__all__ = [
    "Bandit",
    "ColumnWarning",
    "Comparison",
    "OnlineClassifier",
    "OnlineRegressor",
    "OrderWarning",
    "as_river",
    "fit_shards",
    "get_scorer",
    "load",
]

# Each name is imported when it is first used, so that `import cmgf` costs nothing.
_HOMES = {
    "Bandit": "cmgf.bandits.bandit",
    "ColumnWarning": "cmgf.limits",
    "Comparison": "cmgf.estimators.comparison",
    "OnlineClassifier": "cmgf.estimators.scikit",
    "OnlineRegressor": "cmgf.estimators.scikit",
    "OrderWarning": "cmgf.limits",
    "as_river": "cmgf.river",
    "fit_shards": "cmgf.sharding.fitting",
    "get_scorer": "cmgf.estimators.scoring",
    "load": "cmgf.loading",
}
SHARDING_MODULES = ("dask", "distributed", "cryptography")
_OPTIONAL_MODULES = ("sklearn", "narwhals", "numba", "threadpoolctl", "river", *SHARDING_MODULES)
_EXTRAS = {"as_river": "river", "fit_shards": "dask"}  # any other name needs "app"

# PyPI has an unrelated "accel" that installs over ours. Looking at its files needs no JAX import.
_accel = find_spec("accel")
if _accel and _accel.origin and "refimpl" not in Path(_accel.origin).read_text(errors="replace"):
    raise ImportError(
        f"{_accel.origin} is an unrelated package named accel, which hides cmgf's own. "
        "Run `pip uninstall accel`, then install cmgf again with --force-reinstall."
    )


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'cmgf' has no attribute {name!r}")
    try:
        home = import_module(_HOMES[name])
        if (
            _HOMES[name] != "cmgf.limits" and find_spec("numba") is None
        ):  # it is imported only later
            raise ModuleNotFoundError("No module named 'numba'", name="numba")
        return getattr(home, name)
    except ModuleNotFoundError as error:
        missing = str(error.name).partition(".")[0]
        if missing not in _OPTIONAL_MODULES:
            raise
        extra = _EXTRAS.get(name, "app")
        cure = f'pip install ".[{extra}]"'
        raise ImportError(f"cmgf.{name} needs the {extra} extra: {cure}") from error


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
