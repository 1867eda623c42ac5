"""What can go wrong: exceptions, and the status codes that stand for them under `jax.jit`."""

from enum import IntEnum


class InputError(ValueError):
    """An argument is wrong. The message names it, the row and the cure."""


class LimitError(InputError):
    """The request is past a stated limit."""


class NumericalError(ValueError):
    """The computation broke down, and its numbers would mean nothing."""


class ConvergenceError(NumericalError):
    """An iteration did not settle within its budget."""


class Status(IntEnum):
    """The first fault that a run met. Compiled code cannot raise, so it reports one of these.

    Attributes
    ----------
    OK
        There was none.
    BAD_MODEL, BAD_INPUTS, BAD_OBSERVATIONS, BAD_ROW_OPTIONS
        That argument held a value which would have raised `InputError`.
    BREAKDOWN, NOT_CONVERGED
        In place of `NumericalError` and `ConvergenceError`.
    """

    OK = 0
    BAD_MODEL = 1
    BAD_INPUTS = 2
    BAD_OBSERVATIONS = 3
    BAD_ROW_OPTIONS = 4
    BREAKDOWN = 5
    NOT_CONVERGED = 6

    def error(self, where: str = "") -> ValueError:
        """Make the exception that this fault stands for.

        Parameters
        ----------
        where
            Words to put before its message.

        Returns
        -------
        InputError, NumericalError or ConvergenceError
        """
        kind, advice = _FAULTS[self]
        return kind(where + advice)


_FAULTS: dict[Status, tuple[type[ValueError], str]] = {
    Status.BAD_MODEL: (
        InputError,
        "a number in the model is not finite, or a variance is negative; "
        "call outside jit to learn which",
    ),
    Status.BAD_INPUTS: (InputError, "inputs holds NaN or inf; impute or drop those rows"),
    Status.BAD_OBSERVATIONS: (
        InputError,
        "y holds a value outside the model's support; call outside jit to learn the row",
    ),
    Status.BAD_ROW_OPTIONS: (
        InputError,
        "offsets, exposure, trials, weights or times holds a bad value; "
        "call outside jit to learn which",
    ),
    Status.BREAKDOWN: (
        NumericalError,
        "the belief stopped being a finite Gaussian. Check that the model's functions return "
        "finite means and valid covariances, that a family's log density is never NaN, and "
        "that a rule of your own has no negative weights. For a GLM, use MomentMatching(), "
        "standardise the columns, or give the prior as a SquareRootGaussian",
    ),
    Status.NOT_CONVERGED: (
        ConvergenceError,
        "the fit did not converge; allow more iterations, or use a less vague prior",
    ),
}
