"""Move large arrays between the host and a GPU through pinned buffers, on several threads.

The driver's own copies of ordinary memory use one core, and reach a fifth of the link's rate. Each
thread here has a stream of its own, so its copies run beside the kernels of other tasks.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np

from mgsolve.backends.cuda.runtime.memory import pinned_bytes
from mgsolve.backends.host.pieces import PIECE_BYTES, THREADS, memory_order, pieces
from mgsolve.backends.protocol import Array

_POOL = ThreadPoolExecutor(THREADS, "mgsolve-transfer")
_thread = threading.local()


def upload(a: np.ndarray) -> Array:
    """Copy ``a`` to the current GPU, in the machine's byte order."""
    dtype = a.dtype.newbyteorder("=")
    if a.nbytes < 2 * PIECE_BYTES:
        return cupy.asarray(a.astype(dtype, copy=False))
    source = a.transpose(order := memory_order(a))
    out = cupy.empty(source.shape, dtype)

    def send(index: Any, buffer: np.ndarray, stream: Any) -> None:
        np.copyto(buffer, source[index])
        out[index].set(buffer, stream)

    _each_piece(source, out, send)
    return out.transpose(np.argsort(order).tolist())


def download(a: Array) -> np.ndarray:
    """Copy ``a`` to the host. The copy is column-major if all of ``a`` is, and else row-major."""
    if a.nbytes < 2 * PIECE_BYTES:
        return a.get(order="A")
    if a.flags.f_contiguous and not a.flags.c_contiguous:
        return download(a.T).T
    with a.device:
        source, out = cupy.ascontiguousarray(a), np.empty(a.shape, a.dtype)

        def fetch(index: Any, buffer: np.ndarray, stream: Any) -> None:
            np.copyto(out[index], source[index].get(stream, out=buffer))

        _each_piece(out, source, fetch)
    return out


class _Lane:
    """One thread's stream on one GPU, and two buffers: it fills one while the other is sent."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._buffers = [(pinned_bytes(PIECE_BYTES, False), self.stream.record()) for _ in range(2)]

    def move(self, work: Callable[[np.ndarray, Any], None], ready: Any) -> Any:
        """Call ``work`` with a free buffer and the stream, and return an event for its end."""
        self._buffers.reverse()
        buffer, free = self._buffers[0]
        free.synchronize()
        self.stream.wait_event(ready)
        work(buffer, self.stream)
        self._buffers[0] = buffer, (done := self.stream.record())
        return done


def _each_piece(host: np.ndarray, device: Array, move: Callable[..., None]) -> None:
    """Call ``move`` for every piece. Its copies come in order with the current stream's work."""
    ordinal, current = device.device.id, cupy.cuda.get_current_stream()
    ready = current.record()

    def serve(index: Any) -> Any:
        piece, lanes = host[index], vars(_thread)

        def work(buffer: np.ndarray, stream: Any) -> None:
            move(index, buffer[: piece.nbytes].view(device.dtype).reshape(piece.shape), stream)

        with cupy.cuda.Device(ordinal):
            if str(ordinal) not in lanes:
                lanes[str(ordinal)] = _Lane()
            return lanes[str(ordinal)].move(work, ready)

    moves = [_POOL.submit(serve, index) for index in pieces(host)]
    for done in moves:  # Even after an error, ``device`` must outlast the copies that are queued.
        if not done.exception():
            current.wait_event(done.result())
    for done in moves:
        done.result()
