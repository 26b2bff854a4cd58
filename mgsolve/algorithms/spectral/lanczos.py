"""Lanczos's process on one vector, with full reorthogonalization."""

from mgsolve.backends import backend_of
from mgsolve.backends.protocol import Array
from mgsolve.flow.record import kernel
from mgsolve.kernels.cuts import stack
from mgsolve.kernels.dense import squares


@kernel()
def extend(earlier: tuple[Array, Array] | None, v: Array, *image: Array) -> tuple[Array, Array]:
    """The basis and its image, with ``v`` and its own, which comes in blocks of rows."""
    xp, new = backend_of(v).xp, (v, stack(*image))
    if earlier is None:
        return new
    return xp.concatenate([earlier[0], new[0]], -1), xp.concatenate([earlier[1], new[1]], -1)


@kernel()
def following(state: tuple[Array, Array]) -> Array:
    """The next vector. It is zero once the basis spans an invariant subspace."""
    basis, image = state
    backend, v, lengths = backend_of(basis), image[..., -1:], []
    for _ in range(2):
        v = v - backend.matmul(basis, backend.matmul(basis, v, transa="C"))
        lengths.append(squares(v, 0))
    return backend.xp.where(lengths[1] > lengths[0] / 4, normalize(v), 0)


@kernel()
def normalize(v: Array) -> Array:
    return v / squares(v, 0) ** 0.5


@kernel(small=True)
def projection(state: tuple[Array, Array]) -> Array:
    return backend_of(state[0]).matmul(*state, transa="C")
