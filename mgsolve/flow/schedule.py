"""How the tasks of one call get through the workers and their memory."""

from dataclasses import dataclass

IN_ORDER = 1 << 30
"""A ``side`` that puts all tiles in one group, so that the calls run in the recorded order."""


@dataclass(frozen=True)
class Grouping:
    """The limits on a group of calls that run as one task, counted for one real matrix."""

    flops: float
    call_flops: float
    """The flops that take as long as a call does by itself."""
    entries: float
    """How many entries of matrices the task may hold, or on several workers may make."""
    threads: int
    """How many of its calls may run at once."""
    look_ahead: int = 0
    """On several workers, how many columns after the panel are updated in tasks of their own."""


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
    grouping: Grouping | None = None
    """If this is set and its limits can be kept, the calls are grouped into a few tasks."""
