"""How a method describes each of its ways to factor a matrix, so that the planner can choose."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Literal

from mgsolve.errors import Cause
from mgsolve.flow.tiles import Structure

Strategy = Literal["batched", "blocked", "tree", "single", "steered"]


class Tiling(Enum):
    """How the matrices are cut up. Each tiling suits only some input."""

    WHOLE = "whole"
    """Each chunk of whole matrices is one task's only tile. The input must come in such chunks."""
    ONE_TILE = "one tile"
    """Each matrix is gathered on one worker."""
    SQUARES = "squares"
    COLUMNS = "columns"
    """Block columns of full height."""
    ROWS = "rows"
    """Blocks of rows, for TSQR. The matrix must be tall and skinny."""
    CHUNKS = "chunks"
    """The input's own chunks, which must be evenly wide, and few or else large."""


@dataclass(frozen=True)
class Storage:
    """The Tiles that an algorithm is given."""

    tiling: Tiling
    structure: Structure = Structure.GENERAL
    views: bool = False
    """May a tile be a view of the user's chunk? It may if no result keeps a loaded tile."""
    read_only: bool = False
    """Are the tiles only multiplied by, so that a user's chunk will do where it lies?"""
    lone_tile: int = 0
    """The fastest width for a large matrix on one GPU with memory to spare, if it is another."""
    emulated_tiles: tuple[int, ...] = ()
    """The widths to try for emulation's sake, on one GPU that is fast without it."""
    one_call_seconds: float = 0
    """Up to this much arithmetic, a lone GPU is faster with the whole matrix as one tile."""


@dataclass(frozen=True)
class Cost:
    """What a variant needs of memory and of the scheduler.

    Task counts are polynomials from the constant term up, in the number of tiles across, or for
    blocks of rows in the number down.
    """

    tiles_per_task: int
    factor_tasks: tuple[float, ...]
    """For a steered program, what it submits at once."""
    solve_tasks: tuple[float, ...] = ()
    """For one block column of right-hand sides."""
    workspace: int = 0
    """How many whole matrices one task holds, if it makes a call that is not tiled.

    After a QR of a tall matrix, these have the size of R.
    """
    eigensolver: bool = False
    """Is that call cuSOLVER's eigh or SVD, which stop at some order?"""
    steering: Steering | None = None
    cubes: float = 0
    """About how many flops a real square matrix takes, over n³, or 0 if that is not known."""
    emulated: int = 0
    """How many panels' worth of residues are kept at once, or 0 if no product is emulated."""


@dataclass(frozen=True)
class Steering:
    """What a steered program needs besides."""

    matrices: float
    """How many times the matrix's tiles it holds at most, its input included."""
    recursion: Recursion | None = None
    grouped: bool = False
    """Are its calls grouped on several workers? A product's would gather much of both operands."""


@dataclass(frozen=True)
class Recursion:
    """Spectral divide and conquer, which splits a Hermitian matrix until one call can take it."""

    split: Cost
    """What a split costs, in Hermitian square tiles."""
    workspace: int
    """How many matrices that call holds."""


@dataclass(frozen=True)
class Variant:
    """One way to factor. The planner takes a method's first variant that fits."""

    name: Strategy
    """What ``mg.explain`` calls it."""
    storage: Storage
    algorithm: Callable[..., Any]
    """Takes the Tiles of each matrix operand, and gives a Factorization."""
    cost: Cost
    arguments: Callable[[Any], dict[str, Any]] | None = None
    """Makes the algorithm's further keyword arguments from the Layout, if it takes any."""


@dataclass(frozen=True)
class Method:
    """A factorization as the planner and the gate know it."""

    variants: tuple[Variant, ...]
    cause: Cause
    """What a positive info code means."""


def batched(tiled: Variant, algorithm: Callable[..., Any] | None = None) -> Variant:
    """A variant that runs the ``tiled`` one's algorithm, or another, in one task per chunk."""
    # Besides its input, a task holds the factor, and an iteration its working copies.
    copies = 4 if tiled.cost.workspace else 2
    cost = Cost(copies, (1,), (1,), tiled.cost.workspace, tiled.cost.eigensolver)
    cost = replace(cost, emulated=tiled.cost.emulated)
    storage = Storage(Tiling.WHOLE, tiled.storage.structure)
    algorithm = algorithm or tiled.algorithm
    return replace(tiled, name="batched", storage=storage, algorithm=algorithm, cost=cost)


def one_call(
    algorithm: Callable[..., Any],
    workspace: int,
    structure: Structure = Structure.GENERAL,
    eigensolver: bool = False,
    emulated: int = 0,
) -> tuple[Variant, Variant]:
    """The variants of an algorithm that needs its matrices whole: batched, or else gathered."""
    cost = Cost(2, (2,), (6,), workspace, eigensolver, emulated=emulated)
    single = Variant("single", Storage(Tiling.ONE_TILE, structure), algorithm, cost)
    return batched(single), single
