"""UCX between the GPUs of one machine."""

import os
import sys
from importlib.util import find_spec
from typing import Any

from distributed import Worker


def choose(options: dict[str, Any], visible: int) -> None:
    """Put UCX in a LocalCUDACluster's ``options`` if it helps, and the user has not chosen.

    UCX picks NVLink by itself. dask-cuda's enable_nvlink would also give the client a CUDA context.
    """
    named = options.get("CUDA_VISIBLE_DEVICES")
    named = named.split(",") if isinstance(named, str) else named
    count = options.get("n_workers") or (len(named) if named else visible)
    chosen = "protocol" in options or options.get("security")
    if count > 1 and not chosen and find_spec("distributed_ucxx"):
        options["protocol"] = "ucx"
    if options.get("protocol") in ("ucx", "ucxx") and options["host"] == "127.0.0.1":
        # Its listeners take no address, but they refuse what comes in on any other device.
        os.environ.setdefault("UCX_NET_DEVICES", "lo")


def receive_into_cupy(worker: Worker) -> None:
    """Otherwise each transfer allocates and frees with the driver, unseen by the memory limit."""
    import cupy

    if worker.address.startswith("ucx") and (ucxx := sys.modules.get("distributed_ucxx.ucxx")):
        vars(ucxx)["device_array"] = lambda nbytes: cupy.empty(nbytes, "u1")
