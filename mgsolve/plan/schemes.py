"""How each factorization can be tiled, and what it costs."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Scheme:
    """Task counts are polynomials in the number of tiles across, from the constant term up."""

    triangle: bool
    """Square tiles of the lower triangle, or else full-height block columns."""
    tiles_per_task: int
    factor_tasks: tuple[float, ...]
    solve_tasks: tuple[float, ...]
    """For one block column of right-hand sides."""
    tree: bool = False
    """May a tall, skinny matrix be cut into blocks of rows instead?"""
    core: int = 0
    """How many n×n matrices one task holds, if the algorithm ends in a call that is not tiled."""
    lone_tile: int = 0
    """The fastest width for a large matrix on one GPU with memory to spare, if it is another."""
    grid: bool = False
    """All the square tiles of a matrix that is not wide, in place of block columns."""
    borrows: bool = False
    """Are the tiles only multiplied by, so that the user's own chunks will do?"""
    views: bool = False
    """May a tile be a view of the user's chunk? It may if no result keeps a loaded tile."""
    steered: float = 0
    """For a steered program, how many times the matrix's tiles it holds at most, input included."""


CHOLESKY = Scheme(True, 4, factor_tasks=(2, 7 / 3, 3 / 2, 1 / 6), solve_tasks=(1, 3, 1), views=True)
TRIANGLE = Scheme(True, 3, factor_tasks=(2, 3, 1), solve_tasks=(1, 5 / 2, 1 / 2))
LU = Scheme(False, 3, factor_tasks=(2, 7 / 2, 1 / 2), solve_tasks=(3, 2), lone_tile=6144)
MIXED_CHOLESKY = replace(CHOLESKY, views=False, solve_tasks=(12,), steered=3)
MIXED_LU = replace(LU, solve_tasks=(12,), lone_tile=4096, steered=3)
QR_COLUMNS = Scheme(False, 4, factor_tasks=(2, 5 / 2, 1 / 2), solve_tasks=(4, 2))
QR = replace(QR_COLUMNS, tree=True)

# cuSOLVER's workspace is four times the matrix for eigenvectors, and more for the SVD. The rest is
# the input, and the copies that are scaled, overwritten and kept for checking the result.
EIGH = Scheme(True, 2, factor_tasks=(2,), solve_tasks=(0,), core=9)
GENERALIZED_EIGH = replace(EIGH, core=11)
SVD = replace(QR, core=12)
HERMITIAN_SVD = replace(EIGH, core=SVD.core)

POLAR = Scheme(False, 18, factor_tasks=(0,), solve_tasks=(0,), grid=True, steered=7)
TRUNCATED = replace(POLAR, tiles_per_task=2, borrows=True, views=True, steered=2.25)


def divided(scheme: Scheme) -> Scheme:
    """The same by spectral divide and conquer."""
    scheme = SVD if scheme == HERMITIAN_SVD else scheme
    tiles = POLAR.tiles_per_task if scheme.triangle else scheme.tiles_per_task
    return replace(
        scheme, core=0, tree=False, tiles_per_task=tiles, steered=16 if scheme.triangle else 12
    )


TREE_TASKS_PER_BLOCK = 7
