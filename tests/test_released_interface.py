"""The names and signatures of release 0.1.0. They may be added to, but not removed or changed.

Never edit a listing here to make a test pass. Everything is reached through public names.
"""

import dataclasses
import inspect
import re
import runpy
import sys
import typing
from operator import attrgetter

import dask
import numpy as np
import pytest

import mgsolve as mg

# A name with parentheses is called, and one without is read. A default of ... stands for a private
# marker of an argument that was not given.
FUNCTIONS = """
cholesky(a, *, upper=False, errors="raise")
cluster(**options)
det(a, *, errors="raise")
devices(client=None)
eigh(a, UPLO="L", *, b=None, subset_by_index=None, errors="raise")
eigvalsh(a, UPLO="L", *, b=None, subset_by_index=None, errors="raise")
explain(operation, *args, **kwargs)
inv(a, *, errors="raise")
ledger(client=None)
lstsq(a, b, rcond=None, *, nan_policy="propagate", errors="raise")
matrix_rank(A, tol=None, hermitian=False, *, rtol=None, errors="raise")
pinv(a, rcond=None, hermitian=False, *, rtol=..., errors="raise")
polar(a, side="right", *, errors="raise")
progress(job)
qr(a, mode="reduced", *, errors="raise")
setup(client)
slogdet(a, *, errors="raise")
solve(a, b, *, assume_a="gen", lower=False, precision="full", errors="raise")
solve_triangular(a, b, trans=0, lower=False, unit_diagonal=False, *, errors="raise")
svd(a, full_matrices=True, compute_uv=True, hermitian=False, *, errors="raise")
svd_truncated(a, k, *, tol=None, seed=0, errors="raise")
svdvals(x, /, *, errors="raise")
local.cholesky(a)
local.eigh(a)
local.lu(a)
local.qr(a)
local.solve(a, b)
local.svd(a)
""".strip().splitlines()

FACTOR = "info; check(); persist(**options); report()"
CLASSES = {
    'Cholesky(a, upper=False, *, precision="full", errors="raise")': f"""{FACTOR}; L; inv();
        logdet(); rcond(); refine(b); solve(b); solve_lower(b, trans="N")""",
    'LU(a, *, precision="full", errors="raise")': f"""{FACTOR}; lu; piv; inv(); rcond();
        refine(b, trans="N"); slogdet(); solve(b, trans="N")""",
    'QR(a, *, errors="raise")': f"""{FACTOR}; R; Q(mode="reduced");
        apply_q(c, side="left", trans="N"); solve(b)""",
    'Eigh(a, UPLO="L", *, b=None, subset_by_index=None, errors="raise")': f"""{FACTOR};
        eigenvalues; eigenvectors""",
    'SVD(a, full_matrices=False, *, hermitian=False, errors="raise")': f"""{FACTOR}; U; S; Vh;
        rank(rcond=None); solve(b, rcond=None)""",
    "Context(stream=None)": """current(); __enter__(); stream; device; cublas; cublaslt; cusolver;
        cusolver_params; cusparse; cublaslt_workspace_limit; ok(); synchronize(); release();
        scratch(nbytes); pinned_scratch(nbytes)""",
    "DeviceError(call, status, gpu=None)": "",
    "LinAlgError(message, indices=(), info=())": "",
}

A, B = np.diag([3.0, 2.0, 1.0]), np.ones(3)

# People unpack these, so not even a field may be added.
TUPLES = {
    "eigh": (lambda: mg.eigh(A), "eigenvalues eigenvectors"),
    "lstsq": (lambda: mg.lstsq(A, B), "x residuals rank s"),
    "polar": (lambda: mg.polar(A), "u p"),
    "qr": (lambda: mg.qr(A), "Q R"),
    "slogdet": (lambda: mg.slogdet(A), "sign logabsdet"),
    "svd": (lambda: mg.svd(A), "U S Vh"),
    "svd_truncated": (lambda: mg.svd_truncated(A, 1), "U S Vh residuals"),
    "LU.slogdet": (lambda: mg.LU(A).slogdet(), "sign logabsdet"),
    **{
        f"{factor.__name__}.refine": (
            lambda factor=factor: factor(A, precision="mixed").refine(B),
            "x steps backward_error fell_back",
        )
        for factor in (mg.Cholesky, mg.LU)
    },
}
LOCAL_RESULTS = {"cholesky": 2, "eigh": 3, "lu": 3, "qr": 3, "solve": 2, "svd": 4}

OBJECTS = {
    "plan": (
        lambda: mg.explain(mg.LU, A),
        "strategy tile_size task_count peak_bytes workers device",
    ),
    "report": (lambda: mg.LU(A).report(), "counts indices info total failed"),
    "devices": (lambda: mg.devices()[0], "worker gpu problem"),
    "LinAlgError": (lambda: mg.LinAlgError("failed"), "indices info"),
    "DeviceError": (lambda: mg.DeviceError("call", "status"), "call status gpu"),
}
LEDGER_ENTRY = "name tasks done flops seconds flop_rate bytes_moved failures"
LEDGER_FAILURE = "task worker gpu error"
GPU = """name uuid ordinal total_memory compute_capability multiprocessor_count warp_size
    max_threads_per_block max_threads_per_multiprocessor shared_memory_per_block
    shared_memory_per_block_optin memory_pools_supported"""

SETTINGS = {"device": "auto", "tile-size": "auto", "max-tasks": 200_000, "worker-memory": "auto"}
COMMANDS = {
    "devices": [],
    "demo": ["--device auto", "--device gpu", "--device cpu", "--size 1", "--batch 3"],
}


def parse(entry):
    """Split an entry into its name and its parameters, which are None if it is not called."""
    name, called, parameters = entry.strip().removesuffix(")").partition("(")
    return name, parameters_of(eval(f"lambda {parameters}: None")) if called else None


def parameters_of(function):
    """List the parameters, without annotations or ``self``."""
    found = inspect.signature(function).parameters.values()
    return [
        x.replace(annotation=x.empty, default=... if type(x.default) is object else x.default)
        for x in found
        if x.name != "self"
    ]


def is_compatible(released, current):
    """Does every call that fitted the released parameters still mean the same?"""

    def positional(parameters):
        return [x.name for x in parameters if x.kind < x.KEYWORD_ONLY]

    names = {x.name for x in released}
    kept = [x for x in current if x.name in names]
    added = [x for x in current if x.name not in names]
    return (
        [(x.kind, str(x)) for x in kept] == [(x.kind, str(x)) for x in released]
        and positional(current)[: len(positional(released))] == positional(released)
        and all(x.default is not x.empty or str(x).startswith("*") for x in added)
    )


def assert_kept(owner, entry):
    name, released = parse(entry)
    found = attrgetter(name)(owner)
    if released is None:
        assert not callable(found), f"{name} was read, not called"
    else:
        assert is_compatible(released, parameters_of(found)), f"{entry.strip()} was released"


def lacking(value, names):
    return [name for name in names.split() if not hasattr(value, name)]


@pytest.mark.parametrize(
    ("current", "compatible"),
    [
        ("a, b=0, *, c=None", True),
        ("a, b=0, new=1, *, newer=2, c=None, **options", True),
        ("a, new=1, b=0, *, c=None", False),
        ("a, b=0, *, c=None, new", False),
        ("a, b=0", False),
        ("x, b=0, *, c=None", False),
        ("a, b=False, *, c=None", False),
        ("a, *, b=0, c=None", False),
        ("a, /, b=0, *, c=None", False),
    ],
)
def test_what_counts_as_compatible(current, compatible):
    assert is_compatible(parse("f(a, b=0, *, c=None)")[1], parse(f"f({current})")[1]) == compatible


def test_exported_names():
    names = [parse(entry)[0] for entry in [*FUNCTIONS, *CLASSES]]
    assert {"NOT_FINITE", *(name.partition(".")[0] for name in names)} <= set(mg.__all__)
    assert set(LOCAL_RESULTS) <= set(mg.local.__all__)


@pytest.mark.parametrize("entry", [*FUNCTIONS, *CLASSES], ids=lambda entry: parse(entry)[0])
def test_signatures_and_members(entry):
    assert_kept(mg, entry)
    for member in filter(None, CLASSES.get(entry, "").split(";")):
        assert_kept(getattr(mg, parse(entry)[0]), member)


@pytest.mark.parametrize("call", TUPLES)
def test_named_tuples(call):
    make, fields = TUPLES[call]
    assert list(make()._fields) == fields.split()


@pytest.mark.parametrize("name", LOCAL_RESULTS)
def test_local_results(name):
    results = getattr(mg.local, name)(*((A, B) if name == "solve" else (A,)))
    assert (len(results), results[-1].dtype) == (LOCAL_RESULTS[name], np.int32)


@pytest.mark.parametrize("kind", OBJECTS)
def test_returned_objects(kind):
    make, names = OBJECTS[kind]
    assert not lacking(make(), names)


def test_a_gpus_attributes():
    """There may be no GPU, so its class comes from the annotation."""
    gpu, _ = typing.get_args(typing.get_type_hints(type(mg.devices()[0]))["gpu"])
    assert set(GPU.split()) <= {field.name for field in dataclasses.fields(gpu)} | set(dir(gpu))


def test_the_ledger():
    with mg.cluster(processes=False, protocol="tcp", n_workers=1) as client:
        with dask.config.set({"mgsolve.tile-size": 2, "scheduler": client}):
            kept = mg.LU(A).persist()
            kept.check()
        client.sync(client.scheduler.unregister, address=min(client.nthreads()), stimulus_id="test")
        (entry,) = mg.ledger(client)
    assert not lacking(entry, LEDGER_ENTRY)
    assert list(entry.failures[0]._fields) == LEDGER_FAILURE.split()


def test_info_constants_and_exceptions():
    assert mg.NOT_FINITE == -1
    assert issubclass(mg.LinAlgError, np.linalg.LinAlgError)
    assert issubclass(mg.DeviceError, RuntimeError)


def test_settings_and_their_defaults():
    assert SETTINGS.items() <= dask.config.merge(*dask.config.defaults)["mgsolve"].items()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_command_line(command, monkeypatch, capsys):
    """``--help`` comes last, so the flags before it are parsed but nothing is run."""
    flags = " ".join(COMMANDS[command]).split()
    monkeypatch.setattr(sys, "argv", ["mgsolve", command, *flags, "--help"])
    with pytest.raises(SystemExit) as stopped:
        runpy.run_module("mgsolve", run_name="__main__")
    assert stopped.value.code == 0
    usage = capsys.readouterr().out.partition("\n\n")[0]
    assert set(flags[::2]) <= set(re.findall(r"--[\w-]+", usage))
    assert re.sub(r"\[.*?\]", "", usage).split() == ["usage:", "mgsolve", command], "all optional"
