"""Scales a Dask cluster up, computes on it, scales it down, and prints what it saw."""

import json
import os
import subprocess
import time

from dask_jobqueue import SLURMCluster  # type: ignore
from distributed import Client  # type: ignore


def wait_for_jobs(count: int) -> list[str]:
    while len(rows := subprocess.check_output(["squeue", "-h", "-o", "%j %T %C %l"],
                                              text=True).splitlines()) != count:
        time.sleep(0.1)
    return rows


with SLURMCluster(cores=1, memory="1GB", walltime="00:10:00", log_directory="logs",
                  worker_extra_args=["--host", "127.0.0.1", "--no-dashboard"], nanny=False,
                  scheduler_options={"host": "127.0.0.1", "dashboard": False,
                                     "dashboard_address": "127.0.0.1:0"}) as cluster, \
        Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2)
    seen = {
        "rows": wait_for_jobs(2),
        "jobs": sorted(client.run(lambda: int(os.environ["CAPSCHED_JOB_ID"])).values()),
        "sum": client.submit(sum, client.map(lambda n: n * n, range(100))).result(),
    }
    cluster.scale(jobs=1)
    wait_for_jobs(1)
    seen["sum_on_one"] = client.submit(sum, range(10)).result()
    cluster.scale(jobs=0)
    wait_for_jobs(0)
print(json.dumps(seen))
