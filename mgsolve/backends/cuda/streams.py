"""Run a routine that takes one matrix on several streams at once."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from mgsolve.backends.cuda.stack import Stack

if TYPE_CHECKING:
    from mgsolve.backends.cuda.context import Context

STREAMS = 8
_LARGEST = 1536**2  # A matrix with more entries leaves little of the GPU idle.


def each_matrix(context: Context, a: Stack, work: Callable[[Context, int], None]) -> None:
    """Call ``work(lane, i)`` for each matrix, in effect on ``context``'s stream.

    A lane is a Context with a stream, handles and workspace of its own. Each gets a thread too,
    because many of cuSOLVER's routines make the host wait.
    """
    count = min(a.count, STREAMS) if a.m * a.n <= _LARGEST else 1
    if count == 1:
        for i in range(a.count):
            work(context, i)
        return
    context._helpers += [context.__class__() for _ in range(count - len(context._helpers))]
    lanes, ready = context._helpers[:count], context.stream.record()

    def serve(first: int) -> None:
        lane = lanes[first]
        with lane._on_device(), lane.stream:
            lane.stream.wait_event(ready)
            for i in range(first, a.count, count):
                work(lane, i)

    try:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(serve, range(count)))
    finally:
        for lane in lanes:
            context.stream.wait_event(lane.stream.record())
