"""A base for frozen dataclasses that cache what they derive."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, eq=False)
class Cached:
    def __getstate__(self) -> dict[str, object]:
        """The fields without the caches, so that using a model does not change its pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}
