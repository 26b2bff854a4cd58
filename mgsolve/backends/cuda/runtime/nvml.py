"""What NVML says about this machine's GPUs.

Initializing CUDA fixes which GPUs a process sees. A worker imports the user's script before Dask
gives it its own GPU, so whatever can run then must ask here and not the driver.
"""

import ctypes
import functools
import os
from typing import Any, NamedTuple

from mgsolve.backends.cuda.runtime import driver

_NOT_SUPPORTED, _NO_PERMISSION, _NOT_FOUND, _DRIVER_NOT_LOADED = 3, 4, 6, 9
_UUID_BYTES = 96


class Gpu(NamedTuple):
    """A card, or a MIG slice of one."""

    uuid: str
    total_memory: int
    """The bytes that CUDA can use, which on a chip without memory of its own are the host's."""
    compute_capability: tuple[int, int] = (0, 0)


class _Card(NamedTuple):
    whole: Gpu
    installed: int
    slices: tuple[Gpu, ...]


class _Memory(ctypes.Structure):
    """nvmlMemory_v2_t."""

    _fields_ = (
        ("version", ctypes.c_uint),
        *((name, ctypes.c_ulonglong) for name in ("total", "reserved", "free", "used")),
    )


def visible(names: str | None = None) -> list[Gpu]:
    """List the GPUs in ``names`` or CUDA_VISIBLE_DEVICES. As for CUDA, a bad name ends the list."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES") if names is None else names
    if names in ("", "-1"):
        return []
    cards = list(_cards())
    if os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        # CUDA counts from the fastest card, which is taken to be the largest.
        cards.sort(key=lambda card: -card.installed)
    numbered = [card.slices[0] if card.slices else card.whole for card in cards]
    if names is None:
        return numbered
    by_uuid = {card.whole.uuid: gpu for card, gpu in zip(cards, numbered, strict=True)}
    by_uuid |= {gpu.uuid: gpu for card in cards for gpu in card.slices}
    found = []
    for name in map(str.strip, names.split(",")):
        if name.isdecimal():
            matches = numbered[int(name) :][:1]
        else:
            matches = [gpu for uuid, gpu in by_uuid.items() if name and uuid.startswith(name)]
        if len(matches) != 1:
            break
        found += matches
    return found


def installed_memory() -> list[int]:
    """Count the bytes on each whole card, with those that the driver keeps for itself."""
    return [card.installed for card in _cards()]


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libnvidia-ml.so.1")


@functools.cache
def _cards() -> tuple[_Card, ...]:
    try:
        _library()
    except OSError:
        driver.expect_no_gpu("libnvidia-ml.so.1")
        return ()
    if not _call("nvmlInit_v2", absent=_DRIVER_NOT_LOADED):
        return ()
    count = ctypes.c_uint()
    _call("nvmlDeviceGetCount_v2", ctypes.byref(count))
    handles = _handles("nvmlDeviceGetHandleByIndex_v2", count=count.value, absent=_NO_PERMISSION)
    return tuple(map(_card, handles))


def _card(handle: ctypes.c_void_p) -> _Card:
    major, minor = ctypes.c_int(), ctypes.c_int()  # They stay 0 where NVML will not say.
    _library().nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
    capability = major.value, minor.value
    slices = tuple(_describe(x, capability)[0] for x in _slices(handle))
    return _Card(*_describe(handle, capability), slices)


def _slices(card: ctypes.c_void_p) -> list[ctypes.c_void_p]:
    mode, pending, count = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_uint()
    if _library().nvmlDeviceGetMigMode(card, ctypes.byref(mode), ctypes.byref(pending)) or not mode:
        return []
    _call("nvmlDeviceGetMaxMigDeviceCount", card, ctypes.byref(count))
    call = "nvmlDeviceGetMigDeviceHandleByIndex"
    return _handles(call, card, count=count.value, absent=_NOT_FOUND)


def _handles(call: str, *parent: ctypes.c_void_p, count: int, absent: int) -> list[ctypes.c_void_p]:
    handles = enumerate(ctypes.c_void_p() for _ in range(count))
    return [x for i, x in handles if _call(call, *parent, i, ctypes.byref(x), absent=absent)]


def _describe(handle: ctypes.c_void_p, capability: tuple[int, int]) -> tuple[Gpu, int]:
    uuid = ctypes.create_string_buffer(_UUID_BYTES)
    _call("nvmlDeviceGetUUID", handle, uuid, _UUID_BYTES)
    memory = _Memory(version=2 << 24 | ctypes.sizeof(_Memory))
    status = _library().nvmlDeviceGetMemoryInfo_v2(handle, ctypes.byref(memory))
    if status == _NOT_SUPPORTED:
        memory.total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    elif status != _NO_PERMISSION:  # A container with a slice may not ask about the whole card.
        _check("nvmlDeviceGetMemoryInfo", status)
    return Gpu(uuid.value.decode(), memory.total - memory.reserved, capability), memory.total


def _call(call: str, *arguments: Any, absent: int | None = None) -> bool:
    """Call NVML, and return False if it answers with the status ``absent``."""
    status = getattr(_library(), call)(*arguments)
    if status != absent:
        _check(call, status)
    return not status


def _check(call: str, status: int) -> None:
    if status:
        raise driver.unusable(call, f"NVML error {status}", "Check the driver with nvidia-smi")
