"""The ``mgsolve`` command."""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import metadata

import dask
from dask.utils import format_bytes

from mgsolve import demo
from mgsolve.backends.cuda.runtime import driver
from mgsolve.backends.cuda.runtime.loader import load_bindings
from mgsolve.errors import DeviceError
from mgsolve.runtime.inventory import try_out

_CORE = "mgsolve", "dask", "distributed", "numpy", "scipy"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="mgsolve", description="Dense linear algebra for Dask on many GPUs."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("devices", help="list each GPU and library, and run a kernel on each GPU")
    show = commands.add_parser("demo", help="solve a large system and a large stack on a cluster")
    show.add_argument("--device", choices=("auto", "gpu", "cpu"), help="default: mgsolve.device")
    show.add_argument("--size", type=_at_least(1), help="order of the system (default: by machine)")
    show.add_argument("--batch", type=_at_least(3), help="matrices in the stack (likewise)")
    options = parser.parse_args(arguments)
    try:
        if options.command == "devices":
            _list_devices()
        else:
            with dask.config.set({"mgsolve.device": options.device} if options.device else {}):
                demo.run(options.size, options.batch)
    except (DeviceError, ValueError) as error:
        print(f"mgsolve: {error}", file=sys.stderr)
        return 1
    return 0


def _list_devices() -> None:
    """Having no GPU is no error. Having one that cannot be used is, after all else is printed."""
    _print_versions({name: metadata.version(name) for name in _CORE})
    if not driver.gpus():
        print(f"No usable GPU: {driver.why_no_gpu()}. mgsolve will run on LAPACK.")
        return
    for gpu in driver.gpus():
        major, minor = gpu.compute_capability
        print(
            f"GPU {gpu.ordinal}: {gpu}, {format_bytes(gpu.total_memory)}, "
            f"{gpu.multiprocessor_count} multiprocessors, compute capability {major}.{minor}"
        )
    with suppress(DeviceError):  # Trying a GPU meets it again, and gives the remedy.
        _print_versions(load_bindings().versions())
    installed = (found.version for found in metadata.distributions(name="dask-cuda"))
    _print_versions({"dask-cuda": next(installed, "not installed")})
    for gpu in driver.gpus():
        try_out(gpu)
        print(f"GPU {gpu.ordinal} compiled and ran a kernel.")


def _print_versions(versions: dict[str, str]) -> None:
    for name, version in versions.items():
        print(f"{name:<14} {version}")


def _at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be {least} or more")
        return int(text)

    return count
