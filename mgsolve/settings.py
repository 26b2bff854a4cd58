"""mgsolve's entries in Dask's configuration. Each is read when a graph is built."""

from contextlib import suppress
from numbers import Integral
from typing import Any

import dask
from dask.utils import parse_bytes

from mgsolve import checks

dask.config.update_defaults(
    {
        "mgsolve": {
            "device": "auto",
            "emulation": "auto",
            "tile-size": "auto",
            "max-tasks": 200_000,
            "worker-memory": "auto",
        }
    }
)


def device() -> str:
    value = dask.config.get("mgsolve.device")
    checks.option("mgsolve.device", value, ("auto", "gpu", "cpu"))
    return value


def emulation() -> bool:
    """May large products run on the int8 tensor cores?"""
    value = dask.config.get("mgsolve.emulation")
    value = "off" if value is False else value  # YAML reads a bare off as False.
    checks.option("mgsolve.emulation", value, ("auto", "off"))
    return value == "auto"


def tile_size() -> int | None:
    """The forced tile size, or None where the planner chooses."""
    value = dask.config.get("mgsolve.tile-size")
    return None if value == "auto" else _positive("tile-size", value, ' or "auto"')


def max_tasks() -> int:
    return _positive("max-tasks", dask.config.get("mgsolve.max-tasks"))


def worker_memory() -> int | None:
    """The bytes to plan for on each worker, or None where the workers are asked."""
    value = dask.config.get("mgsolve.worker-memory")
    if value == "auto":
        return None
    with suppress(ValueError, AttributeError):
        value = parse_bytes(value)
    return _positive("worker-memory", value, ', a size such as "80GB" or "auto"')


def _positive(name: str, value: Any, alternatives: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(
            f"mgsolve.{name}={value!r} is not an option; use a positive integer{alternatives}."
        )
    return int(value)
