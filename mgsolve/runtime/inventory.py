"""Which GPU each worker has."""

from dataclasses import dataclass

from dask.utils import format_bytes
from distributed import Client

from mgsolve import display
from mgsolve.backends.cuda import driver
from mgsolve.backends.cuda.context import load_bindings
from mgsolve.capacity import current_client
from mgsolve.errors import DeviceError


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


def devices(client: Client | None = None) -> DeviceTable:
    """Each worker's GPU, on ``client`` or the current one; with neither, this process's GPUs."""
    client = client or current_client()
    if client is None:
        gpus, problem = _look()
        return DeviceTable(WorkerDevice("local", gpu, problem) for gpu in gpus or (None,))
    found = sorted(client.run(_look).items())
    # A worker computes on the first GPU that it sees.
    return DeviceTable(
        WorkerDevice(name, next(iter(gpus), None), why) for name, (gpus, why) in found
    )


def _look() -> tuple[tuple[driver.Device, ...], str | None]:
    gpus: tuple[driver.Device, ...] = ()
    try:
        gpus = driver.gpus()
        if not gpus:
            return gpus, driver.why_no_gpu()
        load_bindings().versions()
    except DeviceError as error:
        return gpus, str(error)
    return gpus, None
