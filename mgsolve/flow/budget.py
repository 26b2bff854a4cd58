"""The limit on the tasks of one call."""

from mgsolve import settings

LARGER_CHUNKS = "Rechunk the input into larger chunks"


def admit_tasks(tasks: int, remedy: str) -> None:
    """Call this before listing tiles or chunks, of which there may be billions."""
    if tasks > (limit := settings.max_tasks()):
        raise ValueError(
            f"This would take {tasks:,} tasks or more, past the limit of {limit:,}. {remedy}, or "
            "raise mgsolve.max-tasks."
        )
