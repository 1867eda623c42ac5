"""What the command line keeps in a model file, beside the estimator."""

from dataclasses import asdict, dataclass, field
from typing import Self

from cmgf.columns.column import Column
from cmgf.commands.cursor import Cursor
from cmgf.commands.fingerprints import Ledger
from cmgf.commands.history import History
from cmgf.commands.options import FitOptions
from cmgf.commands.trials import Trial
from cmgf.estimators.building import Estimator
from cmgf.limits import MAX_COLUMNS
from cmgf.storage.archive import Document
from cmgf.tables.schema import Schema
from refimpl.model.errors import InputError

_KEY = "command_line"


@dataclass
class Notes:
    """`options` are those of `cmgf fit` that a resumed fit takes over.

    `passes` are those that learnt all the rows again: none, one of them shuffled, or more of EP.
    `trials` are those of the families that the target allowed, the chosen one first.
    """

    schema: Schema
    options: FitOptions = field(default_factory=FitOptions)
    history: History = field(default_factory=History)
    cursor: Cursor = field(default_factory=Cursor)
    ledger: Ledger = field(default_factory=Ledger)
    passes: int = 0
    looks_sorted: bool = False
    trials: list[Trial] = field(default_factory=list)

    def to_json(self) -> Document:
        """The estimator's `notes` argument."""
        parts = {"schema": asdict(self.schema), "history": vars(self.history)}
        parts |= {"cursor": vars(self.cursor), "ledger": self.ledger.to_json()}
        return {_KEY: {**vars(self), **parts}}

    @classmethod
    def of(cls, model: Estimator) -> Self:
        """The notes of a loaded model. One that was fitted in Python has only its columns."""
        if _KEY not in model.notes_:
            return cls(_schema_of(model))
        try:
            saved = dict(model.notes_[_KEY])
            saved.pop("last_time", None)  # which release 0.2 kept beside the model's own clock
            parts = {
                "schema": Schema.from_json(saved["schema"]),
                "history": History(**saved["history"]),
                "cursor": Cursor(**saved["cursor"]),
                "ledger": Ledger.from_json(saved.get("ledger")),
            }
            return cls(**{**saved, **parts})
        except (KeyError, TypeError) as error:
            raise InputError(f"the model's notes are damaged or too new ({error})") from None


@dataclass(frozen=True)
class KnownLevels:
    """All the levels that a model names, in any column."""

    model: Estimator

    def __contains__(self, level: object) -> bool:
        return any(level in term.by_name for term in self.model._state.encoder.categories.values())


def _schema_of(model: Estimator) -> Schema:
    classes = model.classes_.tolist() if hasattr(model, "classes_") else None
    if not (family := model._state.response.name):
        raise InputError("the model was given a Family object in Python: use it there")
    named = hasattr(model, "feature_names_in_")
    reading = model._state.encoder.reading
    kinds = model.column_kinds_ if model.n_features_in_ <= MAX_COLUMNS else {}
    features = [reading.columns.get(name, Column(name, "X", "number", "point")) for name in kinds]
    for column, term in model._state.encoder.categories.items() if kinds else ():
        features[column] = features[column].knowing(term.by_name)
    names = list(reading.all_names(tuple(kinds)))
    late = [name for name in kinds if named and name not in reading.first_names]
    return Schema(family, features, names, named, classes, reading.left_out, late=late)
