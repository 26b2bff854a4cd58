"""What several products with one operand have in common, such as its residues."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Shared:
    """A loop passes one of these along with an operand, to every product that reads it.

    The first product leaves here whatever it has derived from the operand, and the others find it.
    One that is part of a recorded call ``keeps`` nothing, because it lives as long as the graph.
    The task that runs a group of such calls gives them one of its own instead.
    """

    def __init__(self, keeps: bool = True) -> None:
        self.keeps = keeps
        self._found: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.keeps,)

    def get(self, name: Hashable, make: Callable[[], T]) -> T:
        """What ``make`` gave for this name. It must be complete, for other threads to use."""
        if not self.keeps:
            return make()
        with self._lock:
            if name not in self._found:
                self._found[name] = make()
            return self._found[name]


Sharing = tuple[Shared | None, Shared | None]
"""One for the left operand of a product, and one for the right."""

UNSHARED: Sharing = None, None


def part(shared: Shared | None, name: Hashable) -> Shared | None:
    """The Shared for one of several operands that are made from the same array."""
    return shared and shared.get(name, lambda: Shared(shared.keeps))
