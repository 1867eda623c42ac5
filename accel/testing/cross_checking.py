"""`cross_check`, which chooses the checks that suit what it is given, and runs them."""

from collections.abc import Iterator

import jax
import numpy as np
from numpy.typing import ArrayLike

from accel.testing.checks import Runnable, leaving_no_files
from accel.testing.families import family_agreement, family_checks
from accel.testing.methods import method_checks
from accel.testing.models import model_checks
from refimpl import GLM, Family, InputError, Integrator, Method, StateSpaceModel
from refimpl.model.inspector import Inspector, whole_number
from refimpl.model.rows import Inputs


def cross_check(
    *,
    method: Method | None = None,
    family: Family | None = None,
    model: GLM | StateSpaceModel | None = None,
    inputs: Inputs = None,
    y: ArrayLike | None = None,
    examples: int = 20,
    tolerance: float = 1e-6,
    seed: int | None = 0,
) -> list[str]:
    """Test your own method, family or model on problems that Hypothesis draws.

    It checks the conditions that the filter assumes, that the answer is exact where there is a
    closed form, and that `refimpl` and `accel` agree. It needs no test framework, computes in
    float64 whatever JAX is set to, prints nothing and leaves no files.

    Parameters
    ----------
    method
        A `SigmaPoints` rule, or an `Integrator` that `accel.register_twin` has a twin for. With a
        family or a model, it is also the method that filters them.
    family
        It needs only `mean`, `variance` and `log_density`, and `discrete = True` if y is a count.
        Any other formulas that it has are checked too.
    model
        A `GLM`, whose family is checked with it, or a `StateSpaceModel`. Without a method, the
        one is filtered by `MomentMatching`, and the other by the `EKF` and the `UKF`.
    inputs : (rows, ...), optional
        Example inputs for the model, of which the first 8 are used. A `StateSpaceModel` whose
        functions take an input needs them. A GLM's are otherwise drawn.
    y : (rows,) or (rows, m), optional
        Example observations, which are otherwise simulated. An `emission_log_density` is checked
        only if they are given.
    examples
        How many examples each check tries.
    tolerance
        How far two answers may differ: in posterior standard deviations for a mean, and as a
        share of the variance for a covariance.
    seed
        Chooses the examples. With None, each call tries new ones.

    Returns
    -------
    list of str
        The conditions that were checked, all of which hold.

    Raises
    ------
    AssertionError
        At the first condition that fails. The message names it, what was found, the cure, and
        the simplest example that shows it.
    InputError
        If the arguments are of the wrong kind, or do not go together.

    Examples
    --------
    >>> from refimpl import UKF, Poisson
    >>> passed = cross_check(method=UKF(), family=Poisson())
    """
    _check_subjects(method, family, model)
    if model is None and (inputs is not None or y is not None):
        raise InputError("inputs and y are examples for a model: pass model= too, or neither")
    whole_number("examples", examples, 1)
    tolerance = float(Inspector().positive_scalar("tolerance", tolerance))

    passed = []
    # The checks go where formulas overflow, and say so themselves if it matters.
    with jax.enable_x64(True), np.errstate(all="ignore"), leaving_no_files():
        for subject, checks in _plan(method, family, model, inputs, y, tolerance):
            for check in checks:
                check.run(type(subject).__name__, examples, seed)
                passed.append(check.condition)
    return passed


def _plan(
    method: Method | None,
    family: Family | None,
    model: GLM | StateSpaceModel | None,
    inputs: Inputs,
    y: ArrayLike | None,
    tolerance: float,
) -> Iterator[tuple[object, Iterator[Runnable]]]:
    """Each subject with its checks. The method is first, since the others' agreement uses it."""
    if method is not None:
        served = model.family if isinstance(model, GLM) else family
        predictors = None if served is None else int(np.prod(served.predictor_shape))
        yield method, method_checks(method, predictors, tolerance)
    if family is not None:
        yield family, family_checks(family, tolerance)
        yield family, iter([family_agreement(family, method, tolerance)])
    if model is not None:
        yield model, model_checks(model, method, inputs, y, tolerance)


def _check_subjects(method: object, family: object, model: object) -> None:
    if method is None and family is None and model is None:
        raise InputError("cross_check needs something to check: pass method=, family= or model=")
    if family is not None and model is not None:
        raise InputError("pass family= or model=, not both: a GLM's family is checked with it")
    if isinstance(model, GLM):
        family = model.family
    suited = Integrator if isinstance(model, StateSpaceModel) else Method
    for name, given, kinds in (
        ("method", method, (suited,)),
        ("family", family, (Family,)),
        ("model", model, (GLM, StateSpaceModel)),
    ):
        if given is not None and not isinstance(given, kinds):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            raise InputError(f"{name} must be an instance of {wanted}, not {given!r}")
