"""A matrix or its factor in a few groups of block columns, so that a pass is a few tasks."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mgsolve.algorithms.cholesky import CholeskyFactors
from mgsolve.algorithms.lu import LUFactors
from mgsolve.algorithms.refinement import group_products
from mgsolve.algorithms.refinement.low_precision import InvertedCholeskyFactors
from mgsolve.algorithms.refinement.sweeps import sweep_cholesky, sweep_lu
from mgsolve.flow.record import Value
from mgsolve.flow.tiles import CyclicList, Structure, Tiles
from mgsolve.kernels.tiles import symmetrize


@dataclass(frozen=True)
class ColumnGroups:
    """How the block columns between the edges ``columns`` fall into at most ``count`` groups."""

    columns: tuple[int, ...]
    hermitian: bool
    count: int

    @property
    def runs(self) -> list[range]:
        """The block columns of each group, which hold about as many entries."""
        n, across = max(self.columns[-1], 1), len(self.columns) - 1
        shares = [1 - (1 - x / n) ** (2 if self.hermitian else 1) for x in self.columns]
        inner = (bisect.bisect_left(shares, (i + 1) / self.count) for i in range(self.count - 1))
        cuts = sorted({0, across, *(min(cut, across) for cut in inner)})
        return [range(*pair) for pair in itertools.pairwise(cuts)]

    def of_matrix(self, A: Tiles) -> CyclicList:
        """The column groups of A."""
        if not self.hermitian:
            return self._gather(A, lambda j: [A[0, j]])
        return self._gather(A, lambda j: [symmetrize(A[j, j]), *self._below(A, j)])

    def of_factor(self, F: CholeskyFactors | InvertedCholeskyFactors | LUFactors) -> CyclicList:
        """The column groups of a factor, whose tiles may be narrower than the matrix's."""
        if isinstance(F, LUFactors):
            return self._gather(F.LU, lambda j: [F.permutations[j], F.LU[0, j]])
        return self._gather(F.L, lambda j: [F.L[j, j], *self._below(F.L, j)])

    def tiles(self, matrix: list[Value], dtype: object) -> Tiles:
        """Undo ``of_matrix``."""
        if self.hermitian:
            A = Tiles(self.columns, self.columns, dtype, Structure.HERMITIAN)
        else:
            A = Tiles((0, self.columns[-1]), self.columns, dtype)
        for column_group, run in zip(matrix, self.runs, strict=True):
            for j in run:
                for down, i in enumerate(range(j, A.count) if self.hermitian else [0]):
                    A[i, j] = group_products.tile_of(column_group, j - run.start, down)
        return A

    def multiply(self, matrix: list[Value], x: Value, trans: str) -> list[Value]:
        """The parts of op(A) x."""
        product = group_products.multiply_hermitian if self.hermitian else group_products.multiply
        return [
            product(column_group, x, start=start, trans=trans)
            for column_group, start in self._each(matrix)
        ]

    def solve(self, factor: list[Value], x: Value, trans: str, inverted: bool) -> Value:
        """op(A)⁻¹ x. The diagonal tiles of a Cholesky factor may be ``inverted``."""
        sweep, each = partial(sweep_lu, trans=trans), self._each(factor)
        if self.hermitian:
            sweep = partial(sweep_cholesky, inverted=inverted)
        for forward in True, False:
            for column_group, start in each if forward else reversed(each):
                x = sweep(column_group, x, start=start, forward=forward)
        return x

    def _each(self, values: list[Value]) -> list[tuple[Value, int]]:
        return list(zip(values, (self.columns[run.start] for run in self.runs), strict=True))

    def _below(self, A: Tiles, j: int) -> list[Value]:
        return [A[i, j] for i in range(j + 1, A.count)]

    def _gather(self, A: Tiles, panel: Callable[[int], list[Value]]) -> CyclicList:
        cuts = [*(A.columns.index(self.columns[run.start]) for run in self.runs), A.count]
        groups = ([panel(j) for j in range(*pair)] for pair in itertools.pairwise(cuts))
        made = (
            group_products.column_group(*itertools.chain(*x), lengths=tuple(map(len, x)))
            for x in groups
        )
        return CyclicList(made)
