"""Inputs that come as a dict or a tuple of arrays, each with the rows on its first axis."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Self

from refimpl.model.arrays import Array, Node, Shape

Rebuild = Callable[[Sequence[Array]], object]


@dataclasses.dataclass(frozen=True, eq=False)
class InputTree(Node):
    """The arrays, and the function that puts them back in their containers.

    It is indexed and iterated by rows, as one array of inputs would be.
    """

    leaves: tuple[Array, ...]
    rebuild: Rebuild

    @property
    def tree(self) -> object:
        """The inputs as the user's functions take them."""
        return self.rebuild(self.leaves)

    @property
    def shape(self) -> Shape:
        """(rows,)."""
        return self.leaves[0].shape[:1]

    def __getitem__(self, index: int | slice | None) -> Self:
        return type(self)(tuple(leaf[index] for leaf in self.leaves), self.rebuild)

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self.leaves[0])))


def flattened(tree: object) -> tuple[list[object], Rebuild]:
    """The arrays in nested dicts, tuples and dataclasses, and the function that undoes this."""
    leaves: list[object] = []
    _mapped(leaves.append, tree)

    def rebuild(arrays: Sequence[Array]) -> object:
        remaining = iter(arrays)
        return _mapped(lambda _: next(remaining), tree)

    return leaves, rebuild


def _mapped(function: Callable[[object], object], tree: object) -> object:
    if tree is None:
        return None
    if isinstance(tree, Mapping):
        return {name: _mapped(function, part) for name, part in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)(_mapped(function, part) for part in tree)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        parts = {name: _mapped(function, part) for name, part in vars(tree).items()}
        return dataclasses.replace(tree, **parts)
    return function(tree)
