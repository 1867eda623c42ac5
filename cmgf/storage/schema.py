"""A learner as a document of the present version, and back.

Every key is spelt out in this package, since the keys are the format.
"""

from dataclasses import replace

from cmgf.learning.dropping import seen_once, without_levels
from cmgf.learning.horizon import Feedback
from cmgf.learning.learner import Learner
from cmgf.learning.options import Options
from cmgf.storage import states, targets, upkeep
from cmgf.storage.archive import Document
from cmgf.storage.checking import whole
from refimpl import Family


def described(learner: Learner, with_rows: bool) -> Document:
    """The document of a learner with no waiting events.

    Only `with_rows` does it hold any row, or name a level that only one row may have.
    """
    if not with_rows:
        learner = replace(learner, upkeep=learner.upkeep.without_rows())
        learner = without_levels(learner, seen_once([learner.state]))
    return {
        "parameters": described_options(learner.state.options),
        "response": targets.described(learner.state.response),
        **states.described(learner.state, with_rows),
        "feedback_wait": learner.feedback.wait,
        "upkeep": upkeep.described(learner.upkeep),
    }


def restored(document: Document, family: Family | None) -> Learner:
    """The learner that a document describes. `family` is the user's own, if it had one."""
    options = Options.checked(document["parameters"])
    state = states.restored(document, options, targets.restored(document["response"], family))
    feedback = Feedback(whole(document["feedback_wait"]))
    return Learner(state, upkeep.restored(document["upkeep"], state), feedback)


def described_options(options: Options) -> Document:
    return {
        "prior_variance": options.prior_variance,
        "drift": options.drift,
        "replay": options.replay,
        "fit_intercept": options.fit_intercept,
        "covariance": options.covariance,
    }
