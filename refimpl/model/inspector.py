"""Turns arguments into arrays and rejects bad values, with messages that name the cause."""

from contextlib import suppress
from typing import TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from refimpl.model.arrays import NUMPY, Array, Flags, Namespace
from refimpl.model.constants import indefinite_share
from refimpl.model.errors import InputError, Status
from refimpl.model.trees import Rebuild, flattened

Formulas = TypeVar("Formulas")


class Inspector:
    """Checks values at once. `accel` extends it to record faults in values that are traced."""

    dtype: DTypeLike = np.float64

    def namespace(self, *values: object) -> Namespace:
        """The namespace in which to compute with these values."""
        return NUMPY

    def array(self, name: str, value: object, dtype: DTypeLike | None = None) -> Array:
        """`value` as an array of floats."""
        if type(value) is np.ndarray and value.dtype == (dtype or self.dtype):
            return value
        try:
            if np.iscomplexobj(cast(ArrayLike, value)):
                raise TypeError("complex numbers")
            if isinstance(value, np.ma.MaskedArray):
                value = np.ma.filled(value.astype(float), np.nan)
            with np.errstate(over="ignore"):
                return np.asarray(value, dtype or self.dtype)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of real numbers ({error})") from None

    def integers(self, name: str, value: object) -> Array | None:
        """`value` as an array of its own type if it holds integers or booleans, or else None."""
        with suppress(TypeError, ValueError):  # `array` has the message for these
            if (array := np.asarray(value)).dtype.kind in "biu" and not np.ma.is_masked(value):
                return array
        return None

    def flattened(self, tree: object) -> tuple[list[object], Rebuild]:
        """The arrays in a tree of inputs, and the function that puts them back."""
        return flattened(tree)

    def pinned(self, family: Formulas) -> Formulas:
        """A family whose formulas will be compiled. Here they never are."""
        return family

    def require(
        self, good: bool | Flags, status: Status, name: str, value: ArrayLike, rule: str
    ) -> None:
        """Raise unless `good`, which is shaped like `value` or its leading axes, always holds."""
        if np.asarray(good).all():
            return
        index = tuple(int(i) for i in np.argwhere(~np.asarray(good))[0])
        place = f"{name}[{', '.join(map(str, index))}]" if index else name
        row = f" (row {index[0]})" if index and status is not Status.BAD_MODEL else ""
        found = np.asarray(value)[index]
        raise InputError(f"{place}{row}{f' is {found:g}' if found.ndim == 0 else ''}: {rule}")

    def finite(self, name: str, value: object, status: Status = Status.BAD_MODEL) -> Array:
        """`value` as an array with no NaN or inf."""
        value = self.array(name, value)
        good = self.namespace(value).isfinite(value)
        rule = "it must be finite in the precision in use; replace or drop it"
        self.require(good, status, name, value, rule)
        return value

    def positive(self, name: str, value: object, status: Status = Status.BAD_MODEL) -> Array:
        """`value` as an array of finite numbers above zero."""
        value = self.finite(name, value, status)
        self.require(value > 0, status, name, value, "it must be above zero")
        return value

    def scalar(self, name: str, value: Array) -> Array:
        """`value`, which must be a single number."""
        if value.ndim:
            raise InputError(f"{name} must be one number, not of shape {value.shape}")
        return value

    def positive_scalar(self, name: str, value: object) -> Array:
        """`value` as one finite number above zero."""
        return self.scalar(name, self.positive(name, value))

    def covariance(self, name: str, value: object, size: int, over_time: bool = False) -> Array:
        """A covariance as a diagonal (size,), a matrix, or with `over_time` a stack of them.

        A scalar stands for a multiple of the identity.
        """
        value = self.finite(name, value)
        xp = self.namespace(value)
        stacked = over_time and value.shape[1:] == (size, size)
        if value.shape not in ((), (size,), (size, size)) and not stacked:
            raise InputError(
                f"{name} has shape {value.shape}, but the state has {size} entries: give a "
                f"scalar, ({size},) or ({size}, {size})"
                + (f", or (rows, {size}, {size})" if over_time else "")
            )
        variances = value if value.ndim < 2 else xp.diagonal(value, axis1=-2, axis2=-1)
        rule = "a variance cannot be negative"
        self.require(variances >= 0, Status.BAD_MODEL, f"{name} variance", variances, rule)
        if value.ndim < 2:
            return xp.broadcast_to(value, (size,))
        rule = "a covariance must be symmetric and positive semi-definite"
        self.require(self.is_covariance(value, variances), Status.BAD_MODEL, name, value, rule)
        return value

    def is_covariance(self, matrix: Array, variances: Array) -> bool | Flags:
        """Whether a matrix is symmetric and positive semi-definite, whatever its units."""
        xp = self.namespace(matrix)
        if xp is NUMPY and np.count_nonzero(matrix) == np.count_nonzero(variances):
            return True
        scale = xp.sqrt(xp.where(variances > 0, variances, 1))
        correlation = matrix / scale[..., None] / scale[..., None, :]
        slack = indefinite_share(matrix.dtype)
        symmetric = xp.all(abs(correlation - correlation.mT) <= slack)
        padded = correlation + slack * xp.eye(matrix.shape[-1], dtype=matrix.dtype)
        try:
            # JAX reports an indefinite matrix by NaN, NumPy by raising.
            return symmetric & xp.all(xp.isfinite(xp.linalg.cholesky(padded)))
        except np.linalg.LinAlgError:
            return False


def whole_number(name: str, value: object, least: int) -> int:
    """`value`, which must be an integer of at least `least`."""
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def checked_tail(level: float) -> float:
    """The probability left out on each side of a central interval."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}")
    return (1 - level) / 2
