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
from mgsolve.stores.base import Part, Reader, Store, Sweep, unknown_axes
from mgsolve.stores.batched import BatchedStore
from mgsolve.stores.blocked import BlockedStore
from mgsolve.stores.gate import Gate
from mgsolve.stores.report import Report, gather_report
from mgsolve.stores.selection import Selection


class Factor:
    """An immutable, lazy factorization of a matrix or of a stack."""

    _cause: Cause
    """What a positive info code means."""
    _errors: str
    _gpu: bool
    _row_major = False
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
        self._store = self._new_store([Part.matrix(a, layout) for a in arrays], layout)

    @classmethod
    def _new_store(cls, parts: list[Part], layout: Layout, base: Any = None) -> Store:
        kind = BlockedStore if layout.tile else BatchedStore
        return kind.build(cls.__name__.lower(), parts, layout, base)

    @classmethod
    def _of_arrays(
        cls, method: Method, layout: Layout, parts: list[Part], errors: str, **attributes: Any
    ) -> Self:
        """A factor whose method only puts these finished arrays into a record."""
        checks.errors(errors)
        factor, gpu = cls.__new__(cls), any(operands.holds_cupy(x.array) for x in parts)
        vars(factor).update(attributes, _cause=method.cause, _errors=errors, _gpu=gpu)
        factor._store = cls._new_store(parts, layout)
        return factor

    def _with(self, store: Store, **attributes: Any) -> Self:
        factor = copy.copy(self)
        vars(factor).update(attributes, _store=store)
        return factor

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (..., m, n) of the matrix or stack that was factored."""
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype:
        """The dtype in which it was factored."""
        return self._layout.dtype

    def __getitem__(self, index: Any) -> Self:
        """The factors of some matrices of the stack, which are not factored again.

        The index acts on the batch axes, with integers, slices, and one list or mask.
        """
        return self._with(self._store.select(Selection.of(index, self._layout.batch)))

    def compute(self, **options: Any) -> Self:
        """Factor now, and bring the result to this process. Options are ``dask.compute``'s."""
        return dask.compute(self, **options)[0]

    def save(self, store: Any, overwrite: bool = False) -> None:
        """Write the factor to Zarr, for ``mg.load``. It returns once all is written.

        ``store`` is a path, a URL or a Zarr store that every worker can write to. One that holds a
        factor raises FileExistsError, unless ``overwrite`` is set. An interrupted save leaves the
        old factor whole.
        """
        from mgsolve.stores import zarr_format

        overwrite = checks.flag("overwrite", overwrite)
        if unknown_axes(self._layout.batch):
            raise ValueError(
                "The batch has unknown chunk sizes, so its shape cannot be saved; call "
                ".compute_chunk_sizes() on the matrices before you factor them."
            )
        arrays = {
            "info": self._store.codes(gpu=False),
            **self._with(self._store, _gpu=False, _errors="nan", _row_major=True)._arrays(),
        }
        description = {"class": type(self).__name__, "errors": self._errors, **self._description()}
        zarr_format.save(store, arrays, description, overwrite)

    def _arrays(self) -> dict[str, da.Array]:
        """What is saved besides the codes."""
        raise NotImplementedError

    def _description(self) -> dict[str, Any]:
        """What ``_restored`` must know besides the arrays."""
        return {}

    def _note(self, label: str, reader: Reader, dtype: Any = float) -> da.Array:
        """A number for each matrix, which stands even if that has failed."""
        return self._store.read(
            label, reader, (), Gate("ignore", "", True, np.dtype(dtype), self._gpu)
        )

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
        return f"<{self._title} of shape {self.shape}, {layout.dtype}, {layout.variant.name}>"

    def _repr_html_(self) -> str:
        layout = self._layout
        tiles = f"{len(layout.rows) - 1} × {layout.across}"
        tiles += f", of up to {layout.height:,} × {layout.columns[1]:,}"
        rows = [("shape", self.shape), ("dtype", layout.dtype), ("strategy", layout.variant.name)]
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
    def _real_dtype(self) -> np.dtype:
        return np.finfo(self._layout.dtype).dtype

    def _read(
        self, label: str, reader: Reader, core: Chunks, dtype: Any, allow_singular: bool = False
    ) -> da.Array:
        gate = Gate(self._errors, self._cause, allow_singular, np.dtype(dtype), self._gpu)
        return self._store.read(label, reader, core, replace(gate, row_major=self._row_major))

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
        b = operands.right_hand_side(b, self.shape)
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
        return self._with(self._store.holding(tasks))

    def _gathered(self, values: list[Any]) -> Self:
        """The factor with its data in its own graph, in the input's type of array."""

        def fetch(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(fetch, value))
            return value if value is None or isinstance(value, Record) else move(value, self._gpu)

        return self._holding(dict(zip(self.__dask_keys__(), map(fetch, values), strict=True)))
