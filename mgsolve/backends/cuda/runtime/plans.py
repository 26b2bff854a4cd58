"""A bounded cache of cuBLASLt's plans, which hold descriptors that must be destroyed."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

CAPACITY = 64


class Plan(Protocol):
    def destroy(self) -> None: ...


P = TypeVar("P", bound=Plan)


class PlanCache:
    """The plans that one thread has used most recently, and the workspace that each may take."""

    def __init__(self) -> None:
        self.workspace_limit = 32 << 20
        self._plans: OrderedDict[Hashable, Any] = OrderedDict()

    def values(self) -> list[Any]:
        return list(self._plans.values())

    def get(self, key: Hashable, make: Callable[[], P]) -> P:
        """Return the plan for ``key``. Making a new one may destroy the one used longest ago."""
        if key not in self._plans:
            self._plans[key] = make()
            if len(self._plans) > CAPACITY:
                self._plans.popitem(last=False)[1].destroy()
        self._plans.move_to_end(key)
        return self._plans[key]

    def clear(self) -> None:
        while self._plans:
            self._plans.popitem()[1].destroy()
