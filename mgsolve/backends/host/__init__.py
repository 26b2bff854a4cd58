"""The back end for machines without a GPU."""

from mgsolve.backends.host.backend import HostBackend

HOST = HostBackend()
