"""Kernels, which either run at once or are recorded as tasks.

A kernel applied to arrays runs at once. Applied to a reference it runs nothing, and gives a
reference to its result. So one loop over tiles is both the blocked algorithm, when its tiles are
references, and the body of a batched task, when its only tile is a chunk.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from mgsolve.backends.math_mode import MathMode, current_mode
from scheduler_plugins.keys import FULL_HEIGHT

Value = Any
"""An array, or a reference to one."""

Home = tuple[int, int]
"""The tile by which a task is placed."""

_serial = itertools.count()
_shape = operator.attrgetter("shape")


@dataclass(frozen=True, slots=True)
class Traits:
    """What the scheduling may know of a kernel. ``kernel`` explains each of these."""

    flops: Callable[..., float] | None = None
    trim: Callable[..., Any] | None = None
    inline: bool = False
    free: bool = False
    fresh: bool = False
    in_place: bool = False


@dataclass(eq=False, slots=True, weakref_slot=True)
class Node:
    """A call that will be a task, or, with a ``key``, a task that is already in the graph."""

    function: Callable[..., Any] | None = None
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    small: bool = False
    traits: Traits | None = None
    """Those of a kernel. Any other function only moves data, and runs without a back end."""
    mode: MathMode = MathMode.NATIVE
    home: Home | None = None
    steers: bool = False
    """Does it run a steered program?"""
    key: Any = None
    shape: tuple[int, int] | None = None
    """That of each matrix in its tile, if it makes one."""
    path: tuple[int, ...] = ()
    """Where its result lies within that of the task ``key``, if that ran a group of calls."""
    size: int | None = None
    """How many entries the task ``key`` gives for each matrix, where that is more than a tile."""
    hold: Any = None
    """What keeps its result on a worker, for as long as a running program refers to it."""
    serial: int = field(default_factory=_serial.__next__)
    inputs: list[Node] = field(init=False)

    def __post_init__(self) -> None:
        self.take(self.arguments)

    def take(self, arguments: tuple[Any, ...]) -> None:
        self.arguments, self.inputs = arguments, [x.node for x in arguments if type(x) is Ref]

    @property
    def entries(self) -> int:
        """How many entries of each matrix its task gives, or 0 if they are few or unknown."""
        return self.size or (math.prod(self.shape) if self.shape and not self.small else 0)

    def flops(self) -> float:
        """Count its flops for one real matrix, or 0 if its kernel does not say or reads no tile."""
        count = self.traits.flops if self.traits else None
        if count is None or None in map(_shape, self.inputs):
            return 0
        return count(*[x.node.shape if type(x) is Ref else x for x in self.arguments])


@dataclass(slots=True, eq=False)
class Ref:
    """A node's result, or the item or slice ``part`` of it."""

    node: Node
    part: Any = None

    @property
    def path(self) -> tuple[Any, ...]:
        """The indices that lead to it within the result of a task that has been written."""
        return self.node.path if self.part is None else (*self.node.path, self.part)

    @classmethod
    def to(cls, key: Any, part: Any = None, size: int | None = None) -> Ref:
        return cls(Node(key=key, size=size), part)


def kernel(
    outputs: int = 1,
    small: bool = False,
    flops: Callable[..., float] | None = None,
    trim: Callable[..., Any] | None = None,
    inline: bool = False,
    free: bool = False,
    stationary: bool = False,
    fresh: bool = False,
    in_place: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a pure function on arrays usable on references, which must be passed by position.

    Of several ``outputs`` only the first may be large. A ``small`` kernel has a small result, and
    runs as soon as it can, so that its inputs can be freed. ``flops`` takes the same positional
    arguments, with each tile's shape in its place; a first tile has the shape of the result. A
    kernel that makes a panel from a column and ``start`` may name the kernel that will ``trim`` its
    results to what the updates need. An ``inline`` kernel is so cheap that on a lone worker each of
    its readers may run it for itself. A ``free`` one as a rule returns its first argument, so it
    always joins the task of a lone reader. A ``stationary`` one carries the state of an iteration,
    and always runs on the same worker.

    A ``fresh`` result shares no memory with the arguments, as is so of every kernel with ``flops``.
    An ``in_place`` kernel overwrites its first argument where ``donation.py`` allows that.
    """
    traits = Traits(flops, trim, inline, free, fresh or flops is not None, in_place)
    home = (FULL_HEIGHT, 0) if stationary else None

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def run_or_record(*arguments: Any, **options: Any) -> Any:
            if Ref not in map(type, arguments):
                return function(*arguments, **options)
            given = _detach_small_parts(arguments)
            node = Node(run_or_record, given, options, small, traits, current_mode(), home)
            if (flops or free) and type(arguments[0]) is Ref:
                node.shape = arguments[0].node.shape
            return Ref(node) if outputs == 1 else tuple(Ref(node, i) for i in range(outputs))

        return run_or_record

    return decorate


def at_home(value: Value, home: Home) -> None:
    """Have the task of ``value`` run at this home, unless it has been written already."""
    if type(value) is Ref and value.node.key is None:
        value.node.home = home


def _detach_small_parts(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Pick out a later output in a task of its own, unless the call needs the first one anyway.

    Otherwise a task that reads an info code would pin, and pull over, the tile that came with it.
    """
    whole: list[Node] = []
    later: list[Node] = []
    for x in arguments:
        if type(x) is Ref and type(x.part) is int and not x.node.small:
            (later if x.part else whole).append(x.node)
    if not (apart := set(later).difference(whole)):
        return arguments
    return tuple(
        Ref(Node(operator.getitem, (Ref(x.node), x.part), small=True))
        if type(x) is Ref and type(x.part) is int and x.node in apart
        else x
        for x in arguments
    )
