"""Does the work that its argument names through submitit, and prints what came of it."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import submitit  # type: ignore


def executor(**parameters: Any) -> Any:
    chosen = submitit.AutoExecutor(folder="logs")
    assert chosen.cluster == "slurm"
    chosen.update_parameters(mem_gb=0.5, **parameters)
    return chosen


def count_primes(below: int) -> list[Any]:
    count = sum(all(n % d for d in range(2, int(n ** 0.5) + 1)) for n in range(2, below))
    return [count, submitit.JobEnvironment().job_id, "CAPSCHED_JOB_ID" in os.environ]


def rank() -> list[int]:
    environment = submitit.JobEnvironment()
    return [environment.global_rank, environment.num_tasks]


class Training(submitit.helpers.Checkpointable):
    """Counts until it is stopped. Started from a checkpoint, it returns the count."""

    def __init__(self) -> None:
        self.steps = 0

    def __call__(self) -> dict[str, Any]:
        if self.steps:
            return {"steps": self.steps, "restarts": os.environ["SLURM_RESTART_COUNT"]}
        while True:
            self.steps += 1
            Path("training").touch()
            time.sleep(0.05)


def final_state(job: Any) -> str:
    while not job.watcher.is_done(job.job_id, mode="force"):
        time.sleep(0.1)
    return job.state


def map_array() -> dict[str, Any]:
    jobs = executor(slurm_array_parallelism=2).map_array(count_primes, [10, 100, 1000])
    return {"results": [job.result() for job in jobs], "states": list(map(final_state, jobs))}


def ranks() -> list[Any]:
    return executor(tasks_per_node=2).submit(rank).results()


def failure() -> dict[str, Any]:
    job = executor().submit(divmod, 1, 0)
    return {"error": str(job.exception()), "state": final_state(job)}


def train(**parameters: Any) -> dict[str, Any]:
    job = executor(**parameters).submit(Training())
    return {**job.result(), "id": job.job_id, "log": job.stdout(), "state": final_state(job)}


def timeout() -> dict[str, Any]:
    return train(timeout_min=1, slurm_signal_delay_s=45)


def reclaim() -> dict[str, Any]:
    return train(timeout_min=60)


print(json.dumps(globals()[sys.argv[1]]()))
