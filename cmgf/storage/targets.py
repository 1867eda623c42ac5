"""The `response` of a document: a classifier's labels, or a regressor's family."""

from cmgf.responses.base import Response
from cmgf.responses.classes import Classes
from cmgf.responses.labels import Labels
from cmgf.responses.table import REGRESSIONS, regression_of
from cmgf.storage.archive import Document
from refimpl import Bernoulli, Binomial, Family, InputError, NegativeBinomial, Normal, Poisson

# The families that a file can make, with the attributes that are their arguments, in order.
_BUILT_IN: dict[str, tuple[type[Family], tuple[str, ...]]] = {
    "Bernoulli": (Bernoulli, ("link",)),
    "Binomial": (Binomial, ("trials", "link")),
    "NegativeBinomial": (NegativeBinomial, ("dispersion",)),
    "Normal": (Normal, ("noise",)),
    "Poisson": (Poisson, ()),
}


class FamilyNeededError(InputError):
    """The file is of a family that the user wrote, which no file can hold."""


def described(response: Response) -> Document:
    if response.labels:
        return {"classes": response.labels.known, "declared": response.labels.declared}
    family = response.parameter
    if isinstance(family, str):
        return {"family": family}
    name = type(family).__name__
    kind, attributes = _BUILT_IN.get(name, (None, ()))
    if type(family) is not kind:
        return {"own_family": name}
    values = (getattr(family, attribute) for attribute in attributes)
    return {"built_in": name, "arguments": [x if isinstance(x, str) else float(x) for x in values]}


def restored(document: Document, family: Family | None) -> Response:
    """`family` is needed for a user's own, and ignored for any other."""
    if "classes" in document:
        Labels.of(document["classes"], declared=True)
        return Classes(Labels(tuple(document["classes"]), bool(document["declared"])))
    if "family" in document:
        return REGRESSIONS[document["family"]]
    if "built_in" in document:
        return regression_of(_BUILT_IN[document["built_in"]][0](*document["arguments"]))
    name = document["own_family"]
    if type(family).__name__ != name:
        raise FamilyNeededError(
            f"the model's family is your own {name!r}, and a file holds no code: open it in Python "
            "with cmgf.load(path, family=...), giving the family that it was fitted with"
        )
    return regression_of(family)
