import os
from pathlib import Path

import jax
import pytest
from hypothesis import HealthCheck, settings

# Workers inherit this: BLAS threads that spin would starve the other workers.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
jax.config.update("jax_enable_x64", True)

_common = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", max_examples=10, derandomize=True, **_common)
settings.register_profile("thorough", max_examples=200, **_common)
_profile = os.environ.get("HYPOTHESIS_PROFILE", "quick")
settings.load_profile(_profile)
# Most of the suite's time is compiling. The thorough profile, and each test that starts a process
# of its own, compile as users do.
jax.config.update("jax_disable_most_optimizations", _profile == "quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    if not os.environ.get("CMGF_DATA"):
        pytest.skip("set CMGF_DATA to the folder of public data sets")
    return Path(os.environ["CMGF_DATA"])
