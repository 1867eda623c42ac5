"""Which programs XLA can compile for the CPU as one kernel, by the operations in them."""

import math

from jax.extend import core

from accel.linalg import LIBRARY_REDUCTION
from refimpl.model.arrays import Shape

_LIBRARY_PRODUCT = 8  # from this size up, XLA hands a matrix product to a library

_PLAIN_OPERATIONS = """
    abs add add_any and asinh atan atan2 broadcast_in_dim cbrt ceil clamp concatenate
    convert_element_type copy cos cosh digamma div dynamic_slice dynamic_update_slice empty empty2
    eq erf erfc exp exp2 expm1 floor gather ge gt integer_pow iota is_finite le lgamma log log1p
    logistic lt max min mul ne neg not or pad pow rem reshape rev round rsqrt select_n sign sin
    sinh slice split sqrt square squeeze stack stop_gradient sub tan tanh tile transpose unstack xor
    bitcast_convert_type igammac log2 one_minus_square polynomial regularized_incomplete_beta
    closed_call cond custom_jvp_call jit kernel platform_index remat2 scan while
""".split()  # noqa: SIM905
_REDUCTIONS = ("argmax", "argmin", *(f"reduce_{op}" for op in ("and", "max", "min", "or", "sum")))
_DTYPES = ("bool", "int32", "int64", "uint32", "uint64", "float32", "float64")


def fits(program: core.Jaxpr) -> bool:
    """Whether every operation in a program is known to compile inside one kernel."""
    return all(
        _operation_fits(equation) and all(map(fits, core.jaxprs_in_params(equation.params)))
        for equation in program.eqns
    )


def _operation_fits(equation: core.JaxprEqn) -> bool:
    name = equation.primitive.name
    if any(str(var.aval.dtype) not in _DTYPES for var in equation.outvars):  # type: ignore[attr-defined]
        return False
    shapes = [getattr(var.aval, "shape", ()) for var in equation.invars]
    if name in _REDUCTIONS:
        return math.prod(shapes[0]) < LIBRARY_REDUCTION
    if name != "dot_general":
        return name in _PLAIN_OPERATIONS
    if is_thin_product(shapes, equation.params["dimension_numbers"]):
        return True
    (contracted, _), (batched, _) = equation.params["dimension_numbers"]
    inner, batch = (math.prod(shapes[0][axis] for axis in axes) for axes in (contracted, batched))
    left, right = (math.prod(shape) // max(inner * batch, 1) for shape in shapes)
    if batch > 1 or left == right == 1:  # these become reductions
        small = min(left, right) == 1 or max(left, right, inner) < _LIBRARY_PRODUCT
        return small and batch * inner * left * right < LIBRARY_REDUCTION
    return min(left, right, inner) == 1 or max(left, right, inner) < _LIBRARY_PRODUCT


def is_thin_product(shapes: list[Shape], axes: tuple) -> bool:
    """Whether a product of matrices is long, but has so few terms that a kernel writes them out.

    A model with a small state and many outputs makes one at each Jacobian or set of sigma points.
    """
    (contracted, _), (batched, _) = axes
    if batched or len(contracted) != 1 or [len(shape) for shape in shapes] != [2, 2]:
        return False
    inner, sizes = shapes[0][contracted[0]], [math.prod(shape) for shape in shapes]
    is_long = max(*shapes[0], *shapes[1]) >= _LIBRARY_PRODUCT and min(*shapes[0], *shapes[1]) > 1
    return is_long and inner < _LIBRARY_PRODUCT and math.prod(sizes) < inner**2 * LIBRARY_REDUCTION


def branches(program: core.Jaxpr) -> bool:
    """Whether a program holds a condition or a loop of unknown length."""
    return any(
        equation.primitive.name in ("cond", "while")
        or any(map(branches, core.jaxprs_in_params(equation.params)))
        for equation in program.eqns
    )
