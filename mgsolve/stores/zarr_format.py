"""Write a factor's arrays to Zarr and read them back, in the format that the manual describes.

The arrays of each save go to a group of their own, and the root's attributes name that group only
once it is whole. So a save that is interrupted leaves whatever was there before.
"""

import itertools
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from mgsolve.flow.arrays import Chunks, Layer, blocks, layer_name
from mgsolve.flow.retile import edges, even_edges, sizes
from mgsolve.operands import rechunked
from mgsolve.plan.grids import evened

try:
    import zarr
    from zarr.codecs import Crc32cCodec
    from zarr.storage import WrapperStore
except ImportError as error:
    raise ImportError(
        'Saving and loading factors needs Zarr 3; install "mgsolve[zarr]".'
    ) from error

VERSION = 1

_KEY = "mgsolve"
_TRIANGLE = "L"  # This array's chunks above the diagonal are left out.
_CHUNK_BYTES = 128 << 20
_RESTORE = "Restore the store from a copy, or factor the matrix and save it again."


def save(
    store: Any, arrays: Mapping[str, da.Array], description: dict[str, Any], overwrite: bool
) -> None:
    """Have the workers write the ``arrays``, among which is "info", and then describe them."""
    root, name = _claim(_absolute(store), overwrite), f"arrays-{uuid.uuid4().hex[:12]}"
    group, batch_axes, writes = root.create_group(name), arrays["info"].ndim, {}
    for key, array in arrays.items():
        chunks = _regular_chunks(array, batch_axes)
        options = {"compressors": [Crc32cCodec()], "config": {"write_empty_chunks": True}}
        first = tuple(max(axis[0], 1) for axis in chunks)
        target = group.create_array(
            key, shape=array.shape, dtype=array.dtype, chunks=first, **options
        )
        writes[key] = _writes(rechunked(array, chunks), target, key == _TRIANGLE)
    for key, count in dask.compute(writes)[0].items():
        if group[key].nchunks_initialized < count:
            raise OSError(
                f"The workers wrote the array {key!r}, but its chunks are not in "
                f"{root.store_path}. Save to a store that they all share with this process, such "
                "as a network folder."
            )
    root.attrs[_KEY] = {"version": VERSION, "group": name, "arrays": list(arrays), **description}
    for old in [x for x in root.group_keys() if x != name and x.startswith("arrays-")]:
        del root[old]


def load(store: Any) -> tuple[dict[str, da.Array], dict[str, Any]]:
    """The arrays, which the workers will read, and the description."""
    try:
        root = zarr.open_group(_absolute(store), mode="r")
    except (FileNotFoundError, zarr.errors.ContainsArrayError) as error:
        raise FileNotFoundError(
            f"There is no saved factor in {store}. Pass a store that a factor's .save() has "
            "written; for plain arrays use Cholesky.from_factor or LU.from_factor."
        ) from error
    except ValueError as error:
        raise ValueError(f"The Zarr metadata in {store} cannot be read. {_RESTORE}") from error
    description = _description(root)
    strict, arrays = _Strict(root.store), {}
    for key in description["arrays"]:
        path = "/".join(filter(None, (root.path, description["group"], key)))
        try:
            source = zarr.open_array(strict, path=path, mode="r", zarr_format=3)
        except (OSError, ValueError) as error:
            raise OSError(
                f"The array {path} in {root.store} is missing or damaged. {_RESTORE}"
            ) from error
        arrays[key] = _reads(source, key == _TRIANGLE)
    return arrays, description


def _absolute(store: Any) -> Any:
    """Workers have working directories of their own."""
    local = isinstance(store, os.PathLike) or (isinstance(store, str) and "://" not in store)
    return os.path.abspath(os.path.expanduser(store)) if local else store


def _claim(store: Any, overwrite: bool) -> Any:
    """Open the root, which must be empty or ours, without changing anything else."""
    with suppress(FileExistsError):
        attributes: dict[str, Any] = {_KEY: {"version": VERSION, "group": None}}
        return zarr.open_group(store, mode="w-", zarr_format=3, attributes=attributes)
    try:
        root = zarr.open_group(store, mode="r+")
    except (FileNotFoundError, ValueError):
        root = None
    if root is None or _KEY not in root.attrs:
        raise FileExistsError(
            f"{store} holds something other than a saved factor, and that is never overwritten; "
            "choose another store, or delete this one yourself."
        )
    if not overwrite:
        raise FileExistsError(f"{store} holds a factor already; pass overwrite=True to replace it.")
    return root


def _description(root: Any) -> dict[str, Any]:
    found, where = root.attrs.get(_KEY), root.store_path
    if not (isinstance(found, dict) and isinstance(found.get("version"), int)):
        raise ValueError(
            f"{where} is a Zarr group, but not a saved factor. For plain arrays use "
            "Cholesky.from_factor or LU.from_factor."
        )
    if found["version"] > VERSION:
        raise ValueError(
            f"{where} has format version {found['version']}, and this mgsolve reads only up to "
            f"version {VERSION}; upgrade mgsolve."
        )
    if not found.get("group"):
        raise ValueError(
            f"{where} is incomplete, because its save was interrupted or is still running. Save "
            "the factor again, with overwrite=True."
        )
    return found


def _regular_chunks(array: da.Array, batch_axes: int) -> Chunks:
    """The array's own chunks, made even and halved until they are small, along the batch first."""
    sides = [max(evened(axis)[0], 1) for axis in array.chunks]
    while np.prod(sides) * array.itemsize > _CHUNK_BYTES:
        axes = [i for i in range(batch_axes) if sides[i] > 1] or range(array.ndim)
        longest = max(axes, key=sides.__getitem__)
        sides[longest] = -(-sides[longest] // 2)
    return tuple(sizes(even_edges(*pair)) for pair in zip(array.shape, sides, strict=True))


def _regions(chunks: Chunks, triangle: bool) -> list[tuple[tuple[int, ...], Any, bool]]:
    """Each chunk's index, its slices, and whether it is stored."""
    spans = (itertools.starmap(slice, itertools.pairwise(edges(axis))) for axis in chunks)
    return [
        (
            index,
            own,
            all(x.start < x.stop for x in own) and not (triangle and own[-1].start >= own[-2].stop),
        )
        for index, own in zip(blocks(chunks), itertools.product(*spans), strict=True)
    ]


def _writes(array: da.Array, target: Any, triangle: bool) -> da.Array:
    """The number of chunks written, as a lazy array that writes them."""
    name, tasks = f"save-{uuid.uuid4().hex}", dict[Any, Task]()
    for index, region, stored in _regions(array.chunks, triangle):
        if stored:
            key = f"chunk-{name}", *index
            tasks[key] = Task(key, _write, target, region, TaskRef((array.name, *index)))
    tasks[name,] = Task((name,), _count, *map(TaskRef, tasks))
    return Layer.on(name, tasks, Layer.of(array)).array((), int)


def _write(target: Any, region: tuple[slice, ...], chunk: np.ndarray) -> None:
    target[region] = chunk


def _count(*written: None) -> np.ndarray:
    return np.asarray(len(written))


def _reads(source: Any, triangle: bool) -> da.Array:
    chunks = tuple(
        sizes(even_edges(*pair)) for pair in zip(source.shape, source.chunks, strict=True)
    )
    name = layer_name("load", str(source.store_path))
    tasks = {
        (name, *index): Task((name, *index), _read, source, region, stored)
        for index, region, stored in _regions(chunks, triangle)
    }
    return Layer.on(name, tasks).array(chunks, source.dtype)


def _read(source: Any, region: tuple[slice, ...], stored: bool) -> np.ndarray:
    if not stored:
        return np.zeros([x.stop - x.start for x in region], source.dtype)
    try:
        return np.asarray(source[region])
    except ValueError as error:
        start = tuple(x.start for x in region)
        raise OSError(
            f"The chunk at {start} of {source.path} in {source.store._store} is damaged: its "
            f"checksum is wrong. {_RESTORE}"
        ) from error


class _Strict(WrapperStore[Any]):
    """A store in which a missing chunk is an error. Zarr itself would read it as zeros."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (value := await super().get(key, prototype, byte_range)) is None:
            raise FileNotFoundError(f"{key} is missing from {self._store}. {_RESTORE}")
        return value
