"""How the tasks of one call get through the workers and their memory."""

from dataclasses import dataclass

IN_ORDER = 1 << 30
"""A ``side`` that puts all tiles in one group, so that the calls run in the recorded order."""


@dataclass(frozen=True)
class Schedule:
    """The planner makes it, and ``tasks.py`` and ``steering.py`` follow it."""

    device: str
    workers: int = 1
    alone: bool = False
    """Is it all on one worker and in its memory, so that the fewest tasks are the best?"""
    look_ahead: bool = False
    """Are panels relayed round the workers, which each work only a few columns ahead?"""
    side: int = 0
    """The tiles along a side of the group that is kept in memory, or 0 if all of them fit."""
