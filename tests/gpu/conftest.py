import pytest


@pytest.fixture
def launches(monkeypatch):
    """The names of our kernels, as they are started."""
    from mgsolve.backends.cuda.fused import teams
    from mgsolve.backends.cuda.runtime import launch

    def start(device, kernel, *rest, start=launch.start):
        names.append(kernel.name)
        start(device, kernel, *rest)

    names = []
    for module in launch, teams:
        monkeypatch.setattr(module, "start", start)
    return names


@pytest.fixture
def _no_pool(cupy):
    """Within a block of the pool, memcheck would not see an access past the end of an array."""
    pool = cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(None)
    yield
    cupy.cuda.set_allocator(pool)
