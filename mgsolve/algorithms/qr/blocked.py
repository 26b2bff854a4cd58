"""A = Q R by Householder reflections on full-height block columns, with LAPACK's result."""

from dataclasses import dataclass

from mgsolve.algorithms.factored import SolvingFactors
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import Tiles
from mgsolve.kernels.gathering import share
from mgsolve.kernels.householder import geqrf, larfb
from mgsolve.kernels.status import first_failure


@dataclass(frozen=True)
class QRFactors(SolvingFactors):
    """The Q and R of s A D."""

    QR: Tiles
    """R, with the reflectors below its diagonal, as LAPACK's geqrf leaves them."""
    tau: list[Value]
    """The scalar factors of each panel's reflectors."""
    T: list[Value]
    """The triangular factors of each panel's block reflectors, I − V T Vᴴ."""
    info: Value
    anorm: Value
    scales: Value = None

    @property
    def grid(self) -> Tiles:
        return self.QR


def factor(A: Tiles, anorm: Value, scales: Value = None) -> QRFactors:
    """The right-looking loop, as LAPACK's geqrf has it. It uses A up."""
    taus, blocks = [], []
    for k, start in enumerate(A.columns[:-1]):
        if k and start >= A.rows[-1]:
            break  # The rest of a wide matrix is all R.
        A[0, k], tau, T = geqrf(A[0, k], start)
        taus.append(tau)
        blocks.append(T)
        shared = share(A[0, k])
        for j in range(k + 1, A.count):
            A[0, j] = larfb(A[0, j], A[0, k], T, start, "C", shared=shared)  # Qkᴴ Aj
    return QRFactors(A, taus, blocks, first_failure(anorm), anorm, scales)


def apply(
    F: QRFactors, B: list[Value], trans: str, span: tuple[int, int] | None = None
) -> list[Value]:
    """op(Q) B, where Q = Q0 Q1 …. For Q B, B may be the identity's columns within ``span``."""
    (x,), (left, right) = B, span or (None, F.QR.columns[-1])
    for k, T in list(enumerate(F.T))[:: 1 if trans == "C" else -1]:
        if k == 0 or F.QR.columns[k] < right:
            x = larfb(x, F.QR[0, k], T, F.QR.columns[k], trans, left=left)
    return [x]
