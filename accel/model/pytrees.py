"""Makes every `Node` a JAX pytree, so that models and results pass through jit, vmap and grad."""

import jax

from refimpl.model.arrays import Node


def _register(cls: type[Node]) -> None:
    def flatten(node: Node) -> tuple[list, tuple]:
        fields = vars(node)
        fixed = tuple(
            (name, value)
            for name, value in fields.items()
            if name in cls.static or _is_structure(value)
        )
        names = dict(fixed)
        children = [value for name, value in fields.items() if name not in names]
        return children, (tuple(fields), fixed)

    def unflatten(structure: tuple, children: list) -> Node:
        # JAX fills trees with placeholders, which __init__ must not see.
        node, fixed, values = object.__new__(cls), dict(structure[1]), iter(children)
        vars(node).update(
            {name: fixed[name] if name in fixed else next(values) for name in structure[0]}
        )
        return node

    jax.tree_util.register_pytree_node(cls, flatten, unflatten)


def _is_structure(value: object) -> bool:
    """Text and plain functions are. A function that is a pytree of arrays is not."""
    if not callable(value):
        return isinstance(value, str)
    return any(callable(leaf) or isinstance(leaf, str) for leaf in jax.tree.leaves(value))


def _descendants(cls: type[Node]) -> set[type[Node]]:
    return {each for child in cls.__subclasses__() for each in (child, *_descendants(child))}


for _cls in _descendants(Node):
    _register(_cls)
Node.subclass_hooks.append(_register)
