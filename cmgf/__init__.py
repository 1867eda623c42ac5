"""Online Bayesian inference with the conditional moments Gaussian filter."""

from importlib.util import find_spec
from pathlib import Path

# PyPI has an unrelated "accel" that installs over ours. Looking at its files needs no JAX import.
_accel = find_spec("accel")
if _accel and _accel.origin and "refimpl" not in Path(_accel.origin).read_text(errors="replace"):
    raise ImportError(
        f"{_accel.origin} is an unrelated package named accel, which hides cmgf's own. "
        "Run `pip uninstall accel`, then install cmgf again with --force-reinstall."
    )
