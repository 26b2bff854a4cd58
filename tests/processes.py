"""Helpers for tests that start processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]


def environment(*first_on_path, **variables):
    path = [*map(str, first_on_path), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(path), **variables}


def without(folder, *packages):
    """An environment in which importing ``packages`` fails, in child processes too."""
    for package in packages:
        (folder / f"{package}.py").write_text(f"raise ImportError('{package} is blocked')\n")
    return environment(folder)


def python(*arguments, env=None, status=0):
    """Run Python to its end, and return all that it printed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=env or environment(), capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextmanager
def background(*arguments):
    process = subprocess.Popen([sys.executable, *map(str, arguments)], env=environment())
    try:
        yield process
    finally:
        process.terminate()
        process.wait()
