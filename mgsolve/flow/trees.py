"""Take nested records apart into their values and put them together again, as JAX's pytrees do.

A tree is a Record, a list or Tiles, with further trees or leaves within. Anything else is a leaf:
an array, a reference, None, or a tuple, which is one kernel's result.
"""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import Any, TypeVar

from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Tiles

Tree = TypeVar("Tree")

STATIC = {"static": True}
"""The metadata of a Record's field that is known when the graph is built, and so is no leaf."""


class Record:
    """The base of the dataclasses that are trees."""


def flatten(tree: Tree) -> tuple[list[Value], Tree]:
    """The leaves in the order of the fields, and the tree's skeleton, which has None for each."""
    leaves: list[Value] = []
    return leaves, map_leaves(leaves.append, tree)


def unflatten(skeleton: Tree, leaves: Iterable[Value]) -> Tree:
    """Undo ``flatten``."""
    rest = iter(leaves)
    return map_leaves(lambda _: next(rest), skeleton)


def map_leaves(change: Callable[[Value], Value], tree: Any) -> Any:
    """A tree of the same form, with ``change`` applied to each leaf."""
    if isinstance(tree, list):
        return type(tree)([map_leaves(change, item) for item in tree])
    if isinstance(tree, Tiles):
        tiles = replace(tree, values={})
        for position in sorted(tree.values):
            tiles[position] = change(tree[position])
        return tiles
    if isinstance(tree, Record):
        record: Any = tree
        names = [x.name for x in fields(record) if not x.metadata.get("static")]
        return replace(record, **{x: map_leaves(change, getattr(record, x)) for x in names})
    return change(tree)
