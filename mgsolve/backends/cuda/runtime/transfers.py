"""Move large arrays between the host and a GPU through pinned buffers, on several threads.

The driver's own copies of ordinary memory use one core, and reach a fifth of the link's rate. Each
thread here has a stream of its own, so its copies run beside the kernels of other tasks.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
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
        stream.synchronize()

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


def _each_piece(host: np.ndarray, device: Array, move: Callable[..., None]) -> None:
    """Call ``move`` for every piece, once the current stream has finished with ``device``."""
    ordinal, ready = device.device.id, cupy.cuda.get_current_stream().record()

    def serve(index: Any) -> None:
        with cupy.cuda.Device(ordinal):
            lanes, piece = vars(_thread), host[index]
            if str(ordinal) not in lanes:
                stream = cupy.cuda.Stream(non_blocking=True)
                lanes[str(ordinal)] = pinned_bytes(PIECE_BYTES, insist=False), stream
            buffer, stream = lanes[str(ordinal)]
            stream.wait_event(ready)
            move(index, buffer[: piece.nbytes].view(device.dtype).reshape(piece.shape), stream)

    moves = [_POOL.submit(serve, index) for index in pieces(host)]
    wait(moves)
    for done in moves:
        done.result()
