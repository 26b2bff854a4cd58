"""Which GPU each worker has."""

from dataclasses import dataclass
from typing import Any

from dask.utils import format_bytes
from distributed import Client

from mgsolve import display
from mgsolve.backends.cuda.runtime import driver
from mgsolve.backends.cuda.runtime.loader import load_bindings
from mgsolve.capacity import current_client
from mgsolve.errors import DeviceError

_TRIAL = 'extern "C" __global__ void trial() {}'


@dataclass(frozen=True)
class WorkerDevice:
    """One worker, by its address or as "local", and its GPU.

    ``gpu`` has the attributes of ``Context.device``, and is None without one. ``problem`` says why
    the worker cannot compute on a GPU, and is None if it can.
    """

    worker: str
    gpu: driver.Device | None
    problem: str | None


class DeviceTable(list[WorkerDevice]):
    """A list that shows as a table."""

    _HEADER = "worker", "GPU", "memory", "UUID", "problem"

    def _rows(self) -> list[tuple[str, ...]]:
        def about(gpu: driver.Device | None) -> tuple[str, ...]:
            return (gpu.name, format_bytes(gpu.total_memory), gpu.uuid) if gpu else ("none", "", "")

        return [(x.worker, *about(x.gpu), x.problem or "") for x in self]

    def __repr__(self) -> str:
        return display.text_table([self._HEADER, *self._rows()])

    def _repr_html_(self) -> str:
        return display.table(self._rows(), self._HEADER)


def devices(client: Client | None = None) -> Any:
    """List each worker's GPU, and say whether it can compute.

    A kernel is compiled and run on each GPU, which initializes CUDA there but leaves no context.

    Parameters
    ----------
    client : distributed.Client, optional
        The default is the current one. With none, this process's GPUs are listed.

    Returns
    -------
    devices : list, or for an asynchronous client something to await
        Each entry has a ``worker``, its ``gpu`` or None, and a ``problem`` or None. A GPU that is
        missing or broken raises nothing: ``problem`` says what is wrong.

    Examples
    --------
    >>> mg.devices()[0].worker
    'local'
    """
    client = client or current_client()
    if client is None:
        return DeviceTable(WorkerDevice("local", *entry) for entry in _look())

    async def ask() -> DeviceTable:
        found = await client.run(_look, 1)  # A worker computes on the first GPU that it sees.
        return DeviceTable(WorkerDevice(name, *found[name][0]) for name in sorted(found))

    return client.sync(ask)


def try_out(gpu: driver.Device) -> None:
    """Load the libraries, and compile and run one kernel. The error says what to install."""
    bindings = load_bindings()
    try:
        bindings.versions()
    except DeviceError as error:
        raise driver.missing_package(error.call, error.status, gpu) from None
    from mgsolve.backends.cuda.runtime import compiler

    compiler.require_support(gpu)
    driver.run_once(gpu, compiler.cubin(_TRIAL, gpu.compute_capability), "trial")


def _look(most: int | None = None) -> list[tuple[driver.Device | None, str | None]]:
    try:
        gpus = driver.gpus()[:most]
    except DeviceError as error:
        return [(None, str(error))]
    return [(gpu, _problem(gpu)) for gpu in gpus] if gpus else [(None, driver.why_no_gpu())]


def _problem(gpu: driver.Device) -> str | None:
    try:
        try_out(gpu)
    except DeviceError as error:
        return str(error)
    return None
