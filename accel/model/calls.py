"""What every public call of `accel` runs under."""

from collections.abc import Callable
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import jax

from accel.model.tracing import is_traced, is_tracing, watched

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")


def public_call(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """`function`, with full-precision products, under whatever transformation calls it.

    By default a GPU multiplies float32 matrices to about three digits. The setting here reaches
    every product that the call traces, in shared definitions and in users' functions too.
    """

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Output:
        with jax.default_matmul_precision("highest"):
            run = partial(_with_automatic_sharding, function, arguments, options)
            return watched(run, (arguments, options))

    return call


def _with_automatic_sharding(
    function: Callable[..., Output], arguments: tuple, options: dict[str, object]
) -> Output:
    """The call, with the sharding inside it left to XLA.

    `jax.make_mesh` makes sharding explicit, and JAX cannot `vmap` a scan over an explicit axis.
    """
    leaves, structure = jax.tree.flatten((arguments, options) if is_tracing() else ())
    traced = {place: leaf for place, leaf in enumerate(leaves) if is_traced(leaf)}
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in traced.values()]
    explicit = [mesh for mesh in meshes if mesh.explicit_axes]
    if not explicit:
        return function(*arguments, **options)

    def of_traced(traced: dict[int, jax.Array]) -> Output:
        filled = [traced.get(place, leaf) for place, leaf in enumerate(leaves)]
        arguments, options = jax.tree.unflatten(structure, filled)
        return function(*arguments, **options)

    with jax.sharding.use_abstract_mesh(explicit[0]):
        return jax.sharding.auto_axes(of_traced, out_sharding=jax.sharding.PartitionSpec())(traced)
