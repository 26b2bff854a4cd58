"""What all factors share: the failure model, and being a Dask collection."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, Self

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from mgsolve import checks, display, errors, operands
from mgsolve.algorithms.dispatch import by_shortcut
from mgsolve.algorithms.factored import Shortcut, Solver
from mgsolve.backends import move
from mgsolve.errors import Cause
from mgsolve.flow.arrays import Chunks
from mgsolve.flow.retile import sizes
from mgsolve.flow.trees import Record
from mgsolve.plan import limits
from mgsolve.plan.grids import most
from mgsolve.plan.layout import ASK_FOR_LESS, Layout
from mgsolve.plan.planner import plan
from mgsolve.plan.variants import Method
from mgsolve.stores.base import Reader, Store, Sweep
from mgsolve.stores.batched import BatchedStore
from mgsolve.stores.blocked import BlockedStore
from mgsolve.stores.gate import Gate
from mgsolve.stores.report import Report, gather_report


class Factor:
    """An immutable, lazy factorization of a matrix or of a stack."""

    _cause: Cause
    """What a positive info code means."""
    _errors: str
    _gpu: bool
    _shortcut: Shortcut | None = None
    _store: Store
    """It is set last, and from then on nothing can be changed."""

    @classmethod
    def _only_for(cls, shortcut: Shortcut | None, *arguments: Any, **options: Any) -> Self:
        """A factor of which only the results of the ``shortcut`` will be read.

        A stack of whole matrices then keeps no factor, wherever the back end has that routine.
        """
        factor = cls.__new__(cls)
        factor._shortcut = shortcut
        cls.__init__(factor, *arguments, **options)
        return factor

    def _start(
        self, method: Method, arrays: list[da.Array], errors: str, dtype: np.dtype | None = None
    ) -> None:
        """Plan the ``method`` for these matrices, which are chunked alike, and build its graph."""
        checks.errors(errors)
        dtype = checks.working_dtype(a=arrays[0]) if dtype is None else dtype
        self._build(method, arrays, errors, plan(method.variants, arrays[0].chunks, dtype))

    def _build(self, method: Method, arrays: list[da.Array], errors: str, layout: Layout) -> None:
        self._cause, self._errors = method.cause, errors
        self._gpu = any(map(operands.holds_cupy, arrays))
        if self._shortcut and layout.batch and not layout.tile:
            factor = partial(by_shortcut, shortcut=self._shortcut, factor=layout.variant.algorithm)
            layout = replace(layout, variant=replace(layout.variant, algorithm=factor))
        kind = BlockedStore if layout.tile else BatchedStore
        self._store = kind.build(type(self).__name__.lower(), arrays, layout)

    @property
    def info(self) -> da.Array:
        """Each matrix's code: 0, LAPACK's positive one, or NOT_FINITE. It never raises."""
        return self._store.codes(self._gpu)

    def persist(self, **options: Any) -> Self:
        """Start factoring, and keep the result on the workers. Options are ``dask.persist``'s."""
        return dask.persist(self, **options)[0]

    def report(self) -> Report:
        """Gather the counts of each info code, and the first failed positions."""
        return gather_report(self._store.codes(gpu=False), self._cause)

    def check(self) -> None:
        """Raise LinAlgError if any matrix has a nonzero code, whatever ``errors`` is."""
        report = self.report()
        if report.failed:
            raise errors.failure(report.indices, report.info, report.failed, self._cause)

    def __repr__(self) -> str:
        layout = self._layout
        return f"<{self._title} of shape {self._shape}, {layout.dtype}, {layout.variant.name}>"

    def _repr_html_(self) -> str:
        layout = self._layout
        tiles = f"{len(layout.rows) - 1} × {layout.across}"
        tiles += f", of up to {layout.height:,} × {layout.columns[1]:,}"
        rows = [("shape", self._shape), ("dtype", layout.dtype), ("strategy", layout.variant.name)]
        rows += [("tiles", tiles)] if layout.tile else [("chunks", f"{layout.blocks:,}")]
        rows += [("on failure", f'errors="{self._errors}"')]
        return display.card(self._title, display.table(rows))

    @property
    def _title(self) -> str:
        return type(self).__name__

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "_store"):
            self._refuse_change()
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> NoReturn:
        self._refuse_change()

    def _refuse_change(self) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; make a new one.")

    @property
    def _layout(self) -> Layout:
        return self._store.layout

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def _real_dtype(self) -> np.dtype:
        return np.finfo(self._layout.dtype).dtype

    def _read(
        self, label: str, reader: Reader, core: Chunks, dtype: Any, allow_singular: bool = False
    ) -> da.Array:
        gate = Gate(self._errors, self._cause, allow_singular, np.dtype(dtype), self._gpu)
        return self._store.read(label, reader, core, gate)

    def _read_matrix(self, label: str, reader: Reader, allow_singular: bool = False) -> da.Array:
        core = sizes(self._layout.rows), sizes(self._layout.columns)
        return self._read(label, reader, core, self._layout.dtype, allow_singular)

    def _read_columns(self, label: str, reader: Reader, columns: tuple[int, ...]) -> da.Array:
        """A result with the factor's rows, each block column of which costs about one solve."""
        layout = self._layout
        tasks = layout.blocks * (len(columns) - 1) * layout.solve_tasks
        size = most(layout.batch) * layout.height * columns[1] * layout.dtype.itemsize
        advice = ASK_FOR_LESS if columns[-1] > layout.n else ""
        limits.admit(layout, tasks, layout.tile_bytes + size, advice)
        return self._read(label, reader, (sizes(layout.rows), sizes(columns)), layout.dtype)

    def _solve(self, solver: Solver, b: Any) -> da.Array:
        return self._sweep(Sweep(solver, self._layout.rows, self._layout.rows), b)

    def _sweep(self, sweep: Sweep, b: Any) -> da.Array:
        b = operands.right_hand_side(b, self._shape)
        dtype = checks.working_dtype(a=self._layout, b=b)
        gate = Gate(self._errors, self._cause, False, dtype, self._gpu or operands.holds_cupy(b))
        return self._store.solve(sweep, b, gate)

    # Dask's collection protocol. Sharing the arrays' optimizer lets Dask optimize a factor and its
    # results as one graph.

    __dask_optimize__ = vars(da.Array).get("__dask_optimize__")
    __dask_scheduler__ = staticmethod(dask.threaded.get)

    def __dask_graph__(self) -> HighLevelGraph:
        return self._store.layer.graph

    def __dask_layers__(self) -> tuple[str]:
        return (self._store.layer.name,)

    def __dask_keys__(self) -> list[Any]:
        return self._store.keys()

    def __dask_tokenize__(self) -> Any:
        return self._store.layer.name, self._errors, self._gpu

    def __dask_postpersist__(self) -> tuple[Callable[..., Self], tuple[()]]:
        return self._holding({})._holding, ()

    def __dask_postcompute__(self) -> tuple[Callable[..., Self], tuple[()]]:
        return self._holding({})._gathered, ()

    def _holding(self, tasks: Mapping[Any, Any], rename: Any = None) -> Self:
        if rename:
            raise NotImplementedError(
                "A factor's keys cannot be renamed; clone its results instead."
            )
        factor = copy.copy(self)
        object.__setattr__(factor, "_store", self._store.holding(tasks))
        return factor

    def _gathered(self, values: list[Any]) -> Self:
        """The factor with its data in its own graph, in the input's type of array."""

        def fetch(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(fetch, value))
            return value if value is None or isinstance(value, Record) else move(value, self._gpu)

        return self._holding(dict(zip(self.__dask_keys__(), map(fetch, values), strict=True)))
