"""A stand-in for libcuda and NVML. As in CUDA, the first cuInit fixes which GPUs are visible."""

import os
import uuid
from types import SimpleNamespace
from typing import NamedTuple

from mgsolve.backends.cuda.runtime import driver, nvml, toolkit

GIB = 1 << 30
RESERVED = GIB // 2


class Gpu(NamedTuple):
    number: int
    memory: int
    capability: tuple = (9, 0)
    slices: tuple = ()
    kind: str = "GPU"

    @property
    def identity(self):
        return uuid.UUID(int=self.number << 120)

    @property
    def uuid(self):
        return f"{self.kind}-{self.identity}"

    @property
    def installed(self):
        return self.memory + RESERVED * (self.kind == "GPU")


LARGE, TWIN, SMALL = Gpu(1, 80 * GIB), Gpu(2, 80 * GIB), Gpu(3, 40 * GIB)
SLICE, OTHER_SLICE = Gpu(5, 19 * GIB // 2, kind="MIG"), Gpu(6, 19 * GIB, kind="MIG")
SLICED = Gpu(4, 80 * GIB, slices=(SLICE, OTHER_SLICE))
V100 = Gpu(7, 32 * GIB, (7, 0))


def put(pointer, value):
    pointer._obj.value = value
    return 0


class Machine:
    """Both libraries. ``answers`` has the status of calls that are to fail."""

    def __init__(self, *cards, cuda=13):
        self.cards, self.cuda = cards, cuda
        self.all = {x.number: x for card in cards for x in (card, *card.slices)}
        self.seen, self.calls, self.answers = None, [], {}

    def install(self, patch=setattr):
        package = "nvidia-cusolver" + "-cu12" * (self.cuda == 12)
        found = [SimpleNamespace(version="11.7.5.82" if self.cuda == 12 else "12.0.4.66")]
        packages = SimpleNamespace(distributions=lambda name: found * (name == package))
        patch(toolkit, "metadata", packages)
        for module in driver, nvml:
            patch(module, "_library", lambda: self)
        forget()
        return self

    def __getattr__(self, name):
        if not name.startswith(("cu", "nvml")):
            raise AttributeError(name)

        def call(*arguments):
            self.calls.append(name)
            if name in self.answers:
                return self.answers[name]
            body = getattr(self, f"_{name}", None)
            return body(*arguments) if body else 0

        return call

    def _cuInit(self, flags):
        if self.seen is None:
            named = {str(i): x for i, x in enumerate(self.cards)}
            names = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(named)).split(",")
            named |= {x.uuid: x for x in self.all.values()}
            self.seen = [(*named[name].slices, named[name])[0] for name in names]
        return 0

    def _cuDriverGetVersion(self, out):
        return put(out, 1000 * self.cuda)

    def _cuGetErrorName(self, status, out):
        return put(out, b"CUDA_ERROR")

    def _cuDeviceGetCount(self, out):
        return 3 if self.seen is None else put(out, len(self.seen))

    def _cuDeviceGet(self, out, ordinal):
        return put(out, ordinal)

    def _cuDeviceGetName(self, out, size, ordinal):
        return put(out, b"Stand-in")

    def _cuDeviceGetUuid_v2(self, out, ordinal):
        out.raw = self.seen[ordinal].identity.bytes
        return 0

    def _cuDeviceTotalMem_v2(self, out, ordinal):
        return put(out, self.seen[ordinal].memory)

    def _cuDeviceGetAttribute(self, out, number, ordinal):
        major, minor = self.seen[ordinal].capability
        return put(out, {75: major, 76: minor}.get(number, 1))

    def _cuDevicePrimaryCtxGetState(self, ordinal, flags, active):
        return put(active, 1)

    def _nvmlDeviceGetCount_v2(self, out):
        return put(out, len(self.cards))

    def _nvmlDeviceGetHandleByIndex_v2(self, index, out):
        return put(out, self.cards[index].number)

    def _nvmlDeviceGetUUID(self, handle, out, size):
        out.value = self.all[handle.value].uuid.encode()
        return 0

    def _nvmlDeviceGetMemoryInfo_v2(self, handle, out):
        gpu, memory = self.all[handle.value], out._obj
        memory.total, memory.reserved = gpu.installed, gpu.installed - gpu.memory
        return 0 if memory.version == 0x02000028 else 25

    def _nvmlDeviceGetCudaComputeCapability(self, handle, *outs):
        return sum(map(put, outs, self.all[handle.value].capability))

    def _nvmlDeviceGetMigMode(self, handle, mode, pending):
        return put(mode, 1) if self.all[handle.value].slices else 3

    def _nvmlDeviceGetMaxMigDeviceCount(self, handle, out):
        return put(out, 7)

    def _nvmlDeviceGetMigDeviceHandleByIndex(self, handle, index, out):
        slices = self.all[handle.value].slices
        return put(out, slices[index].number) if index < len(slices) else 6


def forget():
    for cached in driver._survey, nvml._cards, toolkit.largest_order:
        cached.cache_clear()
