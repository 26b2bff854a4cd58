"""A user's script on two GPUs, with a lazy call that each worker runs again as it starts."""

import numpy as np
from distributed import Client, Nanny, Scheduler, SpecCluster

import mgsolve as mg
from mgsolve.backends.cuda.runtime import driver
from tests.fake_driver import LARGE, SMALL, Machine

machine = Machine(LARGE, SMALL).install()
x = mg.solve(np.eye(3), np.ones(3))

if __name__ == "__main__":
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {
        names: {"cls": Nanny, "options": {"env": {"CUDA_VISIBLE_DEVICES": names}, **local}}
        for names in ("0,1", "1,0")
    }
    scheduler = {"cls": Scheduler, "options": local}
    with SpecCluster(workers, scheduler) as cluster, Client(cluster) as client:
        mg.setup(client)
        assert mg.capacity.capacity("auto").memory == SMALL.memory
        used = client.run(lambda: driver.gpus()[0].uuid)
    assert sorted(used.values()) == [LARGE.uuid, SMALL.uuid]
    assert "cuInit" not in machine.calls
    print("Each worker has its own GPU.")
