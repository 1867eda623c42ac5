"""The small array namespace over which formulas are written once, for NumPy and JAX alike."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import numpy as np
from scipy import special

# A NumPy array, a JAX array or a plain number.
Array: TypeAlias = Any

SPECIAL_FUNCTIONS = (
    *("betainc", "erfcx", "expit", "gammaincc", "gammaln"),
    *("log_ndtr", "logsumexp", "ndtr", "ndtri"),
)


class Namespace:
    """NumPy's functions, `SPECIAL_FUNCTIONS` from `scipy.special`, and the methods below."""

    numpy: Any = np
    special: Any = special

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.special if name in SPECIAL_FUNCTIONS else self.numpy, name)
        setattr(self, name, function)
        return function

    def softplus(self, a: Array) -> Array:
        """log(1 + exp(a)), without overflow."""
        return np.maximum(a, 0) + np.log1p(np.exp(-abs(a)))  # far quicker than np.logaddexp

    def limits(self, a: Array) -> Any:
        """The machine limits of the precision that `a` is in."""
        return np.finfo(getattr(a, "dtype", float))

    def derivative(self, function: Callable[[Array], Array], a: Array) -> Array:
        """The derivative of an elementwise function, here by a five-point stencil."""
        step = 2e-3 * (1 + abs(a) / 100)
        near = function(a + step) - function(a - step)
        far = function(a + 2 * step) - function(a - 2 * step)
        return (8 * near - far) / (12 * step)


NUMPY = Namespace()


class Node:
    """A record of arrays. `accel` makes every subclass a JAX pytree, users' subclasses too.

    Attributes named in `static` are structure, as strings and functions are: a new value
    compiles again. All the others are numbers that can be traced and differentiated.
    """

    static: ClassVar[tuple[str, ...]] = ()
    subclass_hooks: ClassVar[list[Callable[[type], None]]] = []

    def __init_subclass__(cls) -> None:
        for hook in Node.subclass_hooks:
            hook(cls)
