"""The estimators.

`Classifier` and `Regressor` do the work, and are what the commands use. The public classes in
`scikit` add scikit-learn's conventions, which take longer to import than a small fit takes to run.
"""

from refimpl.model import memory


def _physical_memory() -> int:
    import psutil  # only a request for much memory comes here

    return psutil.virtual_memory().total


# refimpl has only NumPy and SciPy, and so must guess on Windows.
memory.physical_memory = _physical_memory
