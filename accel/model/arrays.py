"""JAX's side of the shared array namespace, and of `numpy.random.Generator`."""

import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from refimpl.model.arrays import Array, Namespace, Scalar, Shape

Key: TypeAlias = jax.Array  # from `jax.random.key`
Tree = TypeVar("Tree")  # a pytree of arrays


class JaxNamespace(Namespace):
    """The namespace that family formulas see in `accel`."""

    numpy = jnp
    special = jax.scipy.special

    def softplus(self, a: Array) -> Array:
        return jnp.logaddexp(a, 0.0)

    def derivative(self, function: Callable[[Array], Array], a: Array) -> Array:
        return jax.jvp(function, (a,), (jnp.ones_like(a),))[1]

    def erfcx(self, x: Array) -> Array:
        """exp(x^2) erfc(x), finite and differentiable everywhere."""
        edge = tail_edge(x) / math.sqrt(2)
        near = jnp.clip(x, -edge, edge)
        far = mills_ratio(jnp.maximum(x, edge) * math.sqrt(2)) * math.sqrt(2 / math.pi)
        return jnp.where(x < edge, jnp.exp(near * near) * jax.lax.erfc(near), far)


JAX = JaxNamespace()


def tail_edge(like: Array) -> float:
    """The z past which the normal tail nears underflow, and `mills_ratio` is exact."""
    return 30.0 if like.dtype == jnp.float64 else 10.0


def mills_ratio(z: Array) -> Array:
    """Phi(-z) / phi(z) for large z, by its asymptotic series."""
    inverse = 1 / z
    square = inverse * inverse
    series: Scalar = 1.0
    for k in (13, 11, 9, 7, 5, 3, 1):
        series = 1 - k * square * series
    return inverse * series


def aligned(tree: Tree) -> Tree:
    """`tree`, with its large NumPy arrays on the 64-byte boundary from which JAX reads in place.

    JAX copies any other array itself, several times more slowly.
    """

    def align(array: Array) -> Array:
        if not isinstance(array, np.ndarray) or array.nbytes < 2**22:
            return array
        if array.ctypes.data % 64 == 0 and array.flags.c_contiguous:
            return array
        copy = aligned_zeros(array.shape, array.dtype)
        copy[...] = array
        return copy

    return jax.tree.map(align, tree)


def aligned_zeros(shape: Shape, dtype: DTypeLike) -> Array:
    """`np.zeros`, on that boundary."""
    space = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % 64)


def on_device(result: Tree) -> Tree:
    """`result`, with JAX arrays in place of NumPy's."""
    return jax.tree.map(
        lambda x: jax.device_put(x) if isinstance(x, np.ndarray | np.generic) else x, result
    )


def last_of(rows: Tree) -> Tree:
    """The last entry along the first axis of every array."""
    return jax.tree.map(lambda x: x[-1], rows)


def one_row(rows: Tree) -> Tree:
    """The shapes and types of one entry along the first axis of every array."""
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], like(x).dtype), rows)


def like(array: Array) -> jax.ShapeDtypeStruct:
    """The shape and type that an array has in JAX."""
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))


def is_list(value: object) -> bool:
    """Whether a part of a tree is a list, which users write for an array and so is a leaf."""
    return isinstance(value, list)


def as_key(seed: object) -> Key:
    """An integer seed as a JAX key; a key as it is."""
    return jax.random.key(seed) if isinstance(seed, int | np.integer) else seed


class Draws:
    """The methods of `numpy.random.Generator` that families use, on a JAX key."""

    def __init__(self, key: Key, dtype: np.dtype) -> None:
        self.key, self.dtype = key, dtype

    def split(self) -> Key:
        """A fresh key."""
        self.key, key = jax.random.split(self.key)
        return key

    def standard_normal(self, size: Shape = ()) -> Array:
        return jax.random.normal(self.split(), size, self.dtype)

    def random(self, size: Shape = ()) -> Array:
        return jax.random.uniform(self.split(), size, self.dtype)

    def gumbel(self, size: Shape = ()) -> Array:
        return jax.random.gumbel(self.split(), size, self.dtype)

    def standard_gamma(self, shape: Array) -> Array:
        return jax.random.gamma(self.split(), shape, dtype=self.dtype)

    def poisson(self, lam: Array) -> Array:
        return jax.random.poisson(self.split(), lam).astype(self.dtype)

    def binomial(self, n: ArrayLike, p: Array) -> Array:
        return jax.random.binomial(self.split(), jnp.asarray(n, self.dtype), p, dtype=self.dtype)
