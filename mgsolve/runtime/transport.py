"""UCX between the GPUs of one machine."""

import os
from importlib.util import find_spec
from typing import Any

_MAPPED_SHARE = 1 / 16  # of a GPU's memory, that its peers may keep alive between them


def choose(options: dict[str, Any], count: int, memory: int) -> None:
    """Put UCX in a LocalCUDACluster's ``options`` if it helps, and the user has not chosen.

    It has ``count`` workers, with ``memory`` bytes on the smallest GPU. UCX picks NVLink by itself.
    dask-cuda gives every process that speaks UCX a CUDA context, and so the client one on GPU 0.
    """
    chosen = "protocol" in options or options.get("security")
    if count > 1 and not chosen and find_spec("distributed_ucxx"):
        options["protocol"] = "ucx"
    implied = any(options.get(f"enable_{x}") for x in ("nvlink", "infiniband", "tcp_over_ucx"))
    if options.get("protocol") in ("ucx", "ucxx") or implied:
        # A block that a peer has mapped stays on the GPU after its owner has freed it.
        each = int(_MAPPED_SHARE * memory) // max(count - 1, 1)
        os.environ.setdefault("UCX_CUDA_IPC_CACHE_MAX_SIZE", f"{each >> 20}M")
        if options["host"] == "127.0.0.1":
            # Its listeners take no address, but they refuse what comes in on any other device.
            os.environ.setdefault("UCX_NET_DEVICES", "lo")
