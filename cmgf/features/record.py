"""A base for frozen dataclasses that cache what they derive."""

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True, eq=False)
class Cached:
    def __getstate__(self) -> dict[str, Any]:
        """The fields without the caches, so that using a model does not change its pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
