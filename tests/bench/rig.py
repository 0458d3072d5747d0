"""What is measured: private agents, and a private task-spooler."""

import contextlib
import os
import shutil
import socket
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from harness import Agent, Client, is_alive, wait_until
from harness.machine import Programs
from meters import seconds_to_run

SLOTS = 2
NODE = f"[node]\ncpus = {SLOTS}\nmemory = 4G\n"


@dataclass(frozen=True)
class Rig:
    build: Path
    quick: bool

    def size(self, full: int) -> int:
        return max(full // 10, 1) if self.quick else full

    @contextlib.contextmanager
    def agent(self, config: str = NODE) -> Iterator[Agent]:
        # With programs of its own, it shares no page of them with another agent.
        with tempfile.TemporaryDirectory(prefix="capsched-bench-") as copies:
            agent = Agent(Programs.copied(self.build, Path(copies)), config)
            try:
                agent.start()
                if agent.call("GetAbilities")["cgroups"] == "none":
                    raise RuntimeError("The agent got no cgroups, which would flatter it. Run as "
                                       "root; see docs/performance.md.")
                yield agent
            finally:
                try:
                    abandon_backlog(agent)
                finally:
                    agent.close()


def abandon_backlog(agent: Agent) -> None:
    """Ends what runs and stops the agent, which is quicker than cancelling all that waits."""
    def none_runs() -> bool:
        jobs = agent.call("ListJobs", state="running")["jobs"]
        for job in jobs:
            agent.call("Cancel", id=job["id"], now=True)
        return not jobs

    if agent.is_running():
        agent.call("Drain")
        wait_until(none_runs, "the running jobs to end")
        agent.stop()
        wait_until(lambda: not agent.processes(), "the keeper to end")


def own_pids(agent: Agent) -> list[int]:
    return [agent.pid, *agent.keeper_pids()]


def time_cli(client: Client, *arguments: object) -> float:
    with contextlib.chdir(client.work):
        return seconds_to_run([client.programs.capsched, *arguments], client.environment())


def fill_node(agent: Agent) -> int:
    """After this, jobs only wait."""
    job = agent.submit("--cpus", SLOTS, "sleep", "infinity")
    agent.wait_running(job)
    return job


def wait_all_running(client: Client, job: int, count: int) -> list[int]:
    """Returns the processes of the job's tasks, once there are that many."""
    def pids() -> list[int]:
        latest = [task["attempts"][-1] for task in client.job(job)["tasks"] if task["attempts"]]
        live = [each["pid"] for each in latest if each["pid"] and not each["ended"]]
        return live if len(live) == count else []

    return wait_until(pids, f"{count} tasks of job {job} to run", 120)


def program(name: str) -> str:
    path = shutil.which(name)
    if not path:
        raise RuntimeError(f"{name} is not installed. Run: packaging/install-deps bench")
    return path


class Spooler:
    def __init__(self, directory: str) -> None:
        self._tsp = program("tsp")
        self._environment = {"PATH": os.defpath, "TMPDIR": directory,
                             "TS_SOCKET": f"{directory}/socket"}
        self.time("-S", SLOTS)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._environment["TS_SOCKET"])
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.pid: int = struct.unpack("3i", peer)[0]

    def time(self, *arguments: object) -> float:
        return seconds_to_run([self._tsp, *arguments], self._environment)


@contextlib.contextmanager
def spooler() -> Iterator[Spooler]:
    with tempfile.TemporaryDirectory(prefix="capsched-bench-") as directory:
        server = Spooler(directory)
        try:
            yield server
        finally:
            server.time("-K")
            wait_until(lambda: not is_alive(server.pid), "task-spooler's server to end")
