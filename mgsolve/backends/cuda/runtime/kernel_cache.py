"""Compiled kernels on disk. A file that is damaged, or cannot be read or written, is a miss."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 1 << 30
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def load(key: str) -> bytes | None:
    path = _path(key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # Those that were used longest ago go first.
    binary, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    return binary if hashlib.sha256(binary).digest() == checksum else None


def store(key: str, binary: bytes) -> None:
    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Other workers may be compiling the same text, and should not see half a file.
        with tempfile.NamedTemporaryFile(prefix="mgsolve-", dir=path.parent, delete=False) as draft:
            draft.write(binary + hashlib.sha256(binary).digest())
        os.replace(draft.name, path)
        _evict(path.parent)


def _path(key: str) -> Path:
    folder = os.path.expanduser(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache"))
    return Path(folder, f"mgsolve-{hashlib.sha256(key.encode()).hexdigest()[:32]}.cubin")


def _evict(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.glob("mgsolve-*")]
    room = _MOST_BYTES
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
