"""The polar factor by the dynamically weighted Halley iteration of Nakatsukasa, Bai and Gygi.

A step maps each singular value x to x (a + b x²) / (1 + c x²). Nakatsukasa and Higham take it by
Cholesky while c ≤ 100, and by QR above. Here c is held to 100 instead, which still multiplies the
small values by 19. Three such steps cost what one by QR does, in a third of its memory.
"""

import math

import numpy as np

from mgsolve.algorithms import dispatch, pblas
from mgsolve.flow.record import Value
from mgsolve.flow.steering import now
from mgsolve.flow.tiles import Structure, Tiles
from mgsolve.kernels.dense import axpby, disturb

_LOWEST = 0.05  # the bound on the singular values for which c is 100
_RETRY = 1e-4
_MOST_STEPS = 60


def orthogonalize(X: Tiles, guess: float) -> Tiles | None:
    """The polar factor of an X that is not tall, or None if it does not converge. It uses X up.

    X is general or Hermitian, and so is the result. Its singular values must be at most about 1. It
    is quickest if the least is near ``guess``.
    """
    n, low, retry = X.rows[-1], guess, _RETRY
    eps = float(np.finfo(X.dtype).eps)
    close = math.sqrt(eps * math.sqrt(n)) / 2
    for step in range(_MOST_STEPS):
        G = pblas.product(X, X, "NC", Structure.HERMITIAN)
        defect = float(now(pblas.frobenius(G, shift=-1)).max(initial=0))
        if defect <= close:
            return _newton_schulz(X, G)
        bound = math.sqrt(max(1 - defect, 0))
        if low < 0.99 or defect <= math.sqrt(n) * (1 - low**2):
            low = max(low, bound)
        elif bound > 0.1:
            low = bound
        else:  # The guess was too high. Noise in the last bits lifts a singular value off 0.
            low, retry = retry, _RETRY**2
            X.values = _disturbed(X, 2 * eps / math.sqrt(X.columns[-1]), step).values
            del G
            continue
        a, b, c = _weights(max(low, _LOWEST))
        G = pblas.shifted(G, 1 / c)
        X.values = _halley(X, G, a, b, c).values
        low = min(low * (a + b * low**2) / (1 + c * low**2), 1)
        del G
    return None


def _disturbed(X: Tiles, level: float, seed: int) -> Tiles:
    return pblas.build(
        X.rows, X.columns, X, lambda i, j: disturb(X[i, j], level, (seed, i, j)), X.structure
    )


def _weights(low: float) -> tuple[float, float, float]:
    """Those that bring the interval from ``low`` to 1 the closest to 1."""
    d = (4 * (1 - low**2) / low**4) ** (1 / 3)
    root = math.sqrt(1 + d)
    a = root + math.sqrt(8 - 4 * d + 8 * (2 - low**2) / (low**2 * root)) / 2
    b = (a - 1) ** 2 / 4
    return a, b, a + b - 1


def _halley(X: Tiles, Z: Tiles, a: float, b: float, c: float) -> Tiles:
    """b/c X + (a − b/c)/c Z⁻¹ X, where Z = X Xᴴ + I/c."""
    F = dispatch.factor_cholesky(Z, in_range=True)

    def step(old: list[Value]) -> list[Value]:
        pairs = zip(old, dispatch.solve_cholesky(F, old), strict=True)
        return [axpby(x, y, times=b / c, plus=(a - b / c) / c) for x, y in pairs]

    return pblas.by_column(X, step, X.structure)


def _newton_schulz(X: Tiles, G: Tiles) -> Tiles:
    """X − (G − I) X / 2, which squares the defect and leaves little rounding of its own."""
    Y = pblas.product(pblas.shifted(G, -1), X, structure=X.structure)
    U = pblas.each(X, lambda i, j: axpby(X[i, j], Y[i, j], plus=-0.5))
    X.values.clear()
    return U
