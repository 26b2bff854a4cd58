"""The CUDA templates compile, and the table of their shapes is whole. Neither needs a GPU."""

import os
from pathlib import Path

import numpy as np
import pytest

import mgsolve as mg
from mgsolve.backends.cuda.fused import choices
from mgsolve.backends.cuda.runtime import kernel_cache

pytest.importorskip("cuda.bindings", reason="NVRTC is installed on Linux only")

from mgsolve.backends.cuda.runtime import compiler

HOPPER, TURING = ((9, 0), 227 << 10), ((7, 5), 64 << 10)
REGRESSION = {"N": 4, "TEAM": 1, "HEIGHT": 8, "THREADS": 64, "OUTPUT": 2}
REGRESSION |= {"A_TYPE": 1, "B_TYPE": 0, "W_TYPE": 1, "A_ORDER": 3, "B_ORDER": 0, "W_ORDER": 1}
PLAIN = {
    **{f"auxiliary/{name}": {} for name in ("copy", "rescale", "sums")},
    **{f"blocked/{name}": {} for name in ("stedc", "swaps")},
    "blocked/getf2": {"ROWS": 2, "WIDTH": 8, "MOST_THREADS": 512},
    "blocked/latrd": {"PANEL": 16},
    "blocked/trsm": {"ORDER": 64, "MOST_THREADS": 128, "CONTIGUOUS": True, "CONJUGATED": True},
    "blocked/updates": {"WIDTH": 16},
    "blocked/trsv": {"THREADS": 256},
    "fused/determinant": {},
    "fused/matmul": {"DEPTH": 3, "WIDTH": 3},
    "fused/regression": REGRESSION,
    "int8/residues": {"MODULI": 8, "TILED": True},
    "int8/hopper": {"PLANES": 15},
    "libraries/getrfnp": {},
    "libraries/householder": {},
    "libraries/pivots": {},
    "libraries/probes": {"PROBES": 3},
    "low_precision/fp16_gemm": {"TERMS": 3, "LEFT": True},
    "low_precision/panel_lu": {"THREADS": 384, "WIDTH": 64},
    "streaming_tsqr": {"HEIGHT": 24},
}
FUSED = {
    **{name: [{}] for name in ("cholesky", "potrf", "lu", "inverse", "det", "expm", "jitter")},
    **{name: [{}] for name in ("rank", "pinv", "pinv_by_svd")},
    **{name: [{"WIDTH": 1}, {"WIDTH": 4}] for name in ("solve", "posv", "substitute")},
    **{name: [{"VECTORS": True}, {"VECTORS": False}] for name in ("qr", "eigh", "hegv", "svd")},
    "eig": [{"VECTORS": True}, {"VECTORS": False}],
    "principal": [{"LOGARITHM": True}, {"LOGARITHM": False}],
    "polar": [{"LEFT_SIDE": True}, {"LEFT_SIDE": False}],
}


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def compiled(name, dtype, constants, capability=HOPPER[0]):
    return compiler.cubin(compiler.source(name, np.dtype(dtype), constants), capability)


def test_every_template_with_a_kernel_is_listed_here():
    root = Path(mg.backends.cuda.__file__).parent
    texts = {
        file.relative_to(root).with_suffix("").as_posix(): file.read_text("utf-8")
        for file in root.rglob("*.cu*")
    }
    fused = {name for name, text in texts.items() if "\nKERNEL(" in text}
    assert fused == {f"fused/{name}" for name in FUSED}
    assert {name for name, text in texts.items() if '\nextern "C"' in text} == set(PLAIN)


@pytest.mark.parametrize("name", PLAIN)
def test_plain_templates_compile(name, dtype):
    if name.startswith("low_precision/"):
        dtype = "F" if dtype.kind == "c" else "f"
    if name == "fused/regression":
        dtype = np.result_type(dtype, float)
    assert compiled(name, dtype, PLAIN[name]).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize(
    ("dtype", "n", "gpu", "variant"),
    [
        ("complex128", 1, HOPPER, -1),
        ("float64", 3, HOPPER, 0),
        ("float32", 13, HOPPER, -1),
        ("complex64", 40, HOPPER, 0),
        ("float64", 96, TURING, -1),
    ],
    ids=["a number", "a thread", "part of a warp", "a block", "outside shared memory"],
)
def test_fused_templates_compile(name, dtype, n, gpu, variant):
    shape = choices.choose(name, np.dtype(dtype), n, n) or (
        choices.Shape(256, 256, 16) if name == "expm" else choices.Shape(96, 96, 8)
    )
    constants = choices.constants(shape, n, n, gpu[1]) | FUSED[name][variant]
    assert b"workspace_bytes" in compiled(f"fused/{name}", dtype, constants, gpu[0])


def test_a_kernel_is_compiled_once_for_each_text_and_gpu(monkeypatch, cache):
    first = compiled("fused/determinant", "f", {})
    assert (
        len(
            {
                first,
                compiled("fused/determinant", "d", {}),
                compiled("fused/determinant", "f", {}, (8, 0)),
            }
        )
        == 3
    )
    monkeypatch.delattr(compiler, "_compile")
    assert compiled("fused/determinant", "f", {}) == first
    assert len(list(cache.iterdir())) == 3


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[:99] + b"\xff" * 9 + x[108:]]
)
def test_a_damaged_file_is_compiled_again(cache, damage):
    first = compiled("fused/determinant", "f", {})
    (file,) = cache.iterdir()
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert compiled("fused/determinant", "f", {}) == first
    assert file.read_bytes() == whole


def test_a_folder_that_cannot_be_written_is_done_without(cache):
    cache.touch()  # Unlike a folder's permissions, a file in its place also stops root.
    assert compiled("fused/determinant", "f", {}).startswith(b"\x7fELF")


def test_the_cache_drops_the_kernels_used_longest_ago_and_none_of_cupys(monkeypatch, cache):
    monkeypatch.setattr(kernel_cache, "_MOST_BYTES", 2500)
    for age, key in enumerate("ab"):
        kernel_cache.store(key, bytes(1000))
        os.utime(kernel_cache._path(key), (age, age))
    (cache / "theirs.cubin").write_bytes(bytes(9000))
    kernel_cache.load("a")
    kernel_cache.store("c", bytes(1000))
    assert [key for key in "abc" if kernel_cache.load(key)] == ["a", "c"]
    assert (cache / "theirs.cubin").exists()


def test_a_compiler_error_is_a_device_error_with_the_log(cache):
    with pytest.raises(mg.DeviceError, match='"HEIGHT" is undefined'):
        compiled("streaming_tsqr", "d", {})
    assert not cache.exists()


@pytest.mark.parametrize("name", FUSED)
def test_every_size_gets_a_shape_that_the_templates_take(name, dtype):
    sides = [*range(1, 34), 50, 128, 200, 256, 512, 513]
    sizes = [(m, n) for m in sides for n in sides if m == n or name in ("qr", "svd")]
    shapes = {size: choices.choose(name, dtype, *size) for size in sizes}
    assert all(shape for size, shape in shapes.items() if max(size) <= 32)
    assert shapes[513, 513] is None
    assert name != "potrf" or choices.choose(name, dtype, 64, 64)  # The blocked Cholesky needs it.
    for team, threads, blocking, resident in filter(None, shapes.values()):
        assert threads % 32 == 0
        assert min(blocking, resident) > 0
        assert threads == team if team > 32 else 32 % team == 0
