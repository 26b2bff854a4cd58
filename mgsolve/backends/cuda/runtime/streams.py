"""Run work on a thread's own stream, or on several streams at once."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import cupy

from mgsolve.backends.cuda.runtime.bindings import guarded
from mgsolve.backends.cuda.runtime.memory import Borrower
from mgsolve.backends.cuda.runtime.resources import Resources
from mgsolve.backends.cuda.runtime.stack import Stack
from mgsolve.backends.protocol import T

STREAMS = 8
_LARGEST = 1536**2  # A matrix with more entries leaves little of the GPU idle.


def run(resources: Resources, work: Callable[[], T], *, wait: bool) -> T:
    """Call ``work`` with the stream of ``resources`` as the current one.

    With ``wait`` the results are complete on return. Without, they are ordered on the caller's
    stream.
    """
    with cupy.cuda.Device(resources.device.ordinal):
        name = getattr(work, "__name__", "a task")
        return guarded(f"A CUDA call in {name}", lambda: _on_stream(resources, work, wait))


def _on_stream(resources: Resources, work: Callable[[], T], wait: bool) -> T:
    stream, home = resources.stream, cupy.cuda.get_current_stream()
    if home.ptr == stream.ptr:
        try:
            return work()
        finally:
            if wait:
                stream.synchronize()
    borrower = Borrower(stream, home, resources.event)
    borrower.follow_home()
    try:
        with stream, cupy.cuda.using_allocator(borrower):
            return work()
    finally:
        if wait:
            stream.synchronize()
        else:
            home.wait_event(stream.record(resources.event))
        borrower.close()


def each_matrix(resources: Resources, a: Stack, work: Callable[[Resources, int], None]) -> None:
    """Call ``work(lane, i)`` for each matrix, in effect on the stream of ``resources``.

    A lane has a stream, handles and workspace of its own. Each gets a thread too, because many of
    cuSOLVER's routines make the host wait.
    """
    count = min(a.count, STREAMS) if a.m * a.n <= _LARGEST else 1
    if count == 1:
        for i in range(a.count):
            work(resources, i)
        return
    lanes, ready = resources.lanes(count), resources.stream.record()

    def serve(first: int) -> None:
        lane = lanes[first]
        with lane.on_device(), lane.stream:
            lane.stream.wait_event(ready)
            for i in range(first, a.count, count):
                work(lane, i)

    try:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(serve, range(count)))
    finally:
        for lane in lanes:
            resources.stream.wait_event(lane.stream.record())
