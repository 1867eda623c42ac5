"""The types of arrays, and the namespace over which a formula is written once for both back ends.

The records and formulas that `accel` shares hold JAX arrays there, in the caller's precision. Those
have the interface of NumPy's, so one type describes both.
"""

from collections.abc import Callable
from types import ModuleType
from typing import ClassVar, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array: TypeAlias = NDArray[np.float64]  # with any number of axes, or none
Vector: TypeAlias = Array  # one axis
Matrix: TypeAlias = Array  # two axes
Scalar: TypeAlias = float | Array  # one number, or an array in its place
Flags: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Shape: TypeAlias = tuple[int, ...]
Seed: TypeAlias = int | np.random.Generator

# None, as the default of a field that is an array wherever it is read.
ABSENT = cast(Array, None)

SPECIAL_FUNCTIONS = (
    *("betainc", "erfcx", "expit", "gammaincc", "gammaln"),
    *("log_ndtr", "logsumexp", "ndtr", "ndtri"),
)


class Namespace:
    """NumPy's functions, `SPECIAL_FUNCTIONS` from `scipy.special`, and the methods below."""

    numpy: ModuleType = np
    special: ModuleType = special
    # What `__getattr__` finds under these names is no function to floats.
    all: Callable[..., Flags]
    isfinite: Callable[..., Flags]
    isinf: Callable[..., Flags]
    isnan: Callable[..., Flags]
    shape: Callable[..., Shape]
    linalg: ModuleType

    def __getattr__(self, name: str) -> Callable[..., Array]:
        function = getattr(self.special if name in SPECIAL_FUNCTIONS else self.numpy, name)
        setattr(self, name, function)
        return function

    def softplus(self, a: Array) -> Array:
        """log(1 + exp(a)), without overflow."""
        return np.maximum(a, 0) + np.log1p(np.exp(-abs(a)))

    def limits(self, a: Array) -> np.finfo:
        """The machine limits of the precision that `a` is in."""
        return np.finfo(getattr(a, "dtype", float))

    def derivative(self, function: Callable[[Array], Array], a: Array) -> Array:
        """The derivative of an elementwise function, here by a five-point stencil."""
        step = 2e-3 * (1 + abs(a) / 100)
        near = function(a + step) - function(a - step)
        far = function(a + 2 * step) - function(a - 2 * step)
        return (8 * near - far) / (12 * step)


NUMPY = Namespace()


class Random(Protocol):
    """The draws that a family may make. A `numpy.random.Generator` has them all."""

    def standard_normal(self, size: Shape) -> Array: ...

    def random(self, size: Shape) -> Array: ...

    def gumbel(self, *, size: Shape) -> Array: ...

    def standard_gamma(self, shape: Array) -> Array: ...

    def poisson(self, lam: Array) -> NDArray[np.number]: ...

    def binomial(self, n: NDArray[np.integer], p: Array) -> NDArray[np.number]: ...


class Node:
    """A record of arrays. `accel` makes every subclass a JAX pytree, users' subclasses too.

    Attributes named in `static` are structure, as strings and functions are: a new value
    compiles again. All the others are numbers that can be traced and differentiated.
    """

    static: ClassVar[tuple[str, ...]] = ()
    subclass_hooks: ClassVar[list[Callable[[type["Node"]], None]]] = []

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for hook in Node.subclass_hooks:
            hook(cls)


def as_array(value: Scalar) -> Array:
    """A plain number as an array with no axes. An array, of either back end, stays as it is."""
    return np.array(value) if isinstance(value, int | float) else value


def full_product(left: Array, right: Array) -> Array:
    """`left @ right`, for JAX's arrays in full precision, which is not a GPU's default.

    `accel`'s calls see to that themselves. This is for what users compute outside them.
    """
    for array in (left, right):
        if not isinstance(array, np.ndarray):
            return array.__array_namespace__().matmul(left, right, precision="highest")
    return left @ right


def as_matrix(xp: Namespace, covariance: Array) -> Matrix:
    """A covariance given as a diagonal or a matrix, as a matrix."""
    if covariance.ndim == 2:
        return covariance
    return covariance * xp.eye(len(covariance), dtype=covariance.dtype)
