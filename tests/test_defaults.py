"""Every function, at its defaults, beside NumPy or SciPy on seeded matrices of many kinds.

A matrix is whole numbers times a power of two, so its rank is exact in every dtype, and its answer
is known at any scale.
"""

from dataclasses import dataclass

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import mgsolve as mg
from tests.matrices import adjoint, assert_scaled, gaussian, host, ldexp, tiles


@dataclass(frozen=True)
class Case:
    dtype: str
    n: int
    aspect: float
    half_rank: bool
    mean: int
    scale: str
    stack: tuple
    tile: object
    seed: int

    def numbers(self, m, n, seed=0):
        wide = np.result_type(self.dtype, float)
        return (2 * gaussian((*self.stack, m, n), wide, 3 * self.seed + seed)).round()

    @property
    def rectangle(self):
        m, n = (
            (self.n, round(self.n / self.aspect))
            if self.aspect < 1
            else (self.n * self.aspect, self.n)
        )
        if not self.half_rank:
            return self.numbers(m, n) + self.mean + 8 * np.eye(m, n)
        rank = max(self.n // 2 - 1, 0)
        return self.numbers(m, rank) @ self.numbers(rank, n, 1) + self.mean

    @property
    def square(self):
        """Not singular."""
        return self.numbers(self.n, self.n) + self.mean + 8 * self.n * np.eye(self.n)

    @property
    def hermitian(self):
        a = self.rectangle[..., : self.n, : self.n]
        return a + adjoint(a)

    @property
    def definite(self):
        return self.square + adjoint(self.square)

    def scaled(self, *arrays):
        """The even exponent, and the arrays at that scale in chunks."""
        real, (_, bits) = np.finfo(self.dtype), np.frexp(max(abs(x).max() for x in arrays))
        ends = {"subnormal": real.minexp - real.nmant + 1, "top": real.maxexp - bits}
        middles = {"tiny": real.minexp // 2 - 20, "one": 0, "huge": real.maxexp // 2 + 20}
        power = int((ends | middles)[self.scale]) // 2 * 2
        lazy = (da.from_array(ldexp(x, power, self.dtype), self.rows(x)) for x in arrays)
        return power, *lazy

    def rows(self, x):
        return -1 if self.tile == "auto" else (*x.shape[:-2], max(x.shape[-2] // 3, 1), 3)

    def close(self, found, wanted, power, condition=1):
        assert_scaled(found, wanted, power, self.dtype, 100 * np.max(condition))


cases = st.builds(
    Case,
    dtype=st.sampled_from("fdFD"),
    n=st.sampled_from([1, 2, 4, 7]),
    aspect=st.sampled_from([1, 2, 9, 1 / 2, 1 / 9]),
    half_rank=st.booleans(),
    mean=st.sampled_from([0, 288]),
    scale=st.sampled_from(["subnormal", "tiny", "one", "huge", "top"]),
    stack=st.sampled_from([(), (2,)]),
    tile=st.sampled_from(["auto", "auto", 4, 64]),
    seed=st.integers(0, 1000),
)


def square_solves(c):
    a, b = c.square, c.numbers(c.n, 2, 2)
    (power, lazy, sides), condition = c.scaled(a, b), np.linalg.cond(a)
    for precision in "full", "mixed":
        c.close(mg.solve(lazy, sides, precision=precision), np.linalg.solve(a, b), 0, condition)
    c.close(mg.inv(lazy), np.linalg.inv(a), -power, condition)
    c.close(mg.solve_triangular(lazy, sides), scipy.linalg.solve_triangular(a, b), 0, condition)
    (sign, logarithm), found = np.linalg.slogdet(a), mg.slogdet(lazy)
    c.close(found.sign, sign, 0, condition)
    c.close(found.logabsdet, logarithm + c.n * power * np.log(2), 0, condition)
    c.close(mg.det(lazy), np.linalg.det(a), c.n * power, condition)


def cholesky(c):
    a, b = c.definite, c.numbers(c.n, 2, 2)
    (power, lazy, sides), condition = c.scaled(a, b), np.linalg.cond(a)
    c.close(mg.cholesky(lazy), np.linalg.cholesky(a), power // 2, condition)
    c.close(mg.solve(lazy, sides, assume_a="pos"), np.linalg.solve(a, b), 0, condition)


def qr(c):
    a = c.rectangle
    power, lazy = c.scaled(a)
    q, r = map(host, dask.compute(*mg.qr(lazy)))
    c.close(adjoint(q) @ q, np.broadcast_to(np.eye(c.n), (*c.stack, c.n, c.n)), 0)
    c.close(r, np.triu(adjoint(q) @ a), power)
    c.close((q @ (adjoint(q) @ a)).astype(c.dtype), a, 0)
    if not c.half_rank:
        c.close(r, np.linalg.qr(a).R, power, np.linalg.cond(a[..., : c.n]))


def least_squares(c):
    a = c.rectangle
    b, s = c.numbers(a.shape[-2], 2, 2), np.linalg.svdvals(a)
    rank, (power, lazy, sides) = np.linalg.matrix_rank(a), c.scaled(a, b)
    inverse = np.linalg.pinv(a, 1e-12)
    condition = np.maximum(s[..., 0] * np.linalg.norm(inverse, 2, (-2, -1)), 1)
    assert (host(mg.matrix_rank(lazy)) == rank).all()
    c.close(mg.pinv(lazy), inverse, -power, condition)
    for policy in "propagate", "omit":
        x, _, ranks, _ = dask.compute(*mg.lstsq(lazy, sides, nan_policy=policy))
        c.close(x, inverse @ b, 0, condition**2 if c.dtype in "dD" else 1)
        assert (rank == ranks.T).all()


def singular_values(c):
    a = c.rectangle
    (power, lazy), s = c.scaled(a), np.linalg.svdvals(a)
    u, found, vh = map(host, dask.compute(*mg.svd(lazy)))
    c.close(found, s, power)
    c.close((u[..., : c.n] * s[..., None, :] @ vh[..., : c.n, :]).astype(c.dtype), a, 0)
    c.close(mg.svdvals(lazy), s, power)
    c.close(mg.svd_truncated(lazy, k := -(-c.n // 2)).S, s[..., :k], power)


def eigenvalues(c):
    a, b = c.hermitian, c.definite
    (power, lazy, metric), w = c.scaled(a, b), np.linalg.eigvalsh(a)
    found, v = map(host, dask.compute(*mg.eigh(lazy)))
    c.close(found, w, power)
    c.close((v * w[..., None, :] @ adjoint(v)).astype(c.dtype), a, 0)
    c.close(mg.eigvalsh(lazy), w, power)
    c.close(mg.eigvalsh(lazy, b=metric), scipy.linalg.eigh(a, b)[0], 0, np.linalg.cond(b))


def polar(c):
    a = c.rectangle
    (power, lazy), (u, p) = c.scaled(a), scipy.linalg.polar(a)
    found = dask.compute(*mg.polar(lazy))
    c.close(found[1], p, power)
    c.close((host(found[0]) @ p).astype(c.dtype), a, 0)
    if not c.half_rank:
        c.close(found[0], u, 0, np.linalg.cond(a))


@pytest.mark.parametrize(
    "compare", [square_solves, cholesky, qr, least_squares, singular_values, eigenvalues, polar]
)
@settings(max_examples=50)
@given(cases)
def test_the_defaults_give_numpys_answers(device, compare, case):
    with tiles(case.tile):
        compare(case)
