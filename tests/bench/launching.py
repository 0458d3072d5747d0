"""How fast tasks start and end."""

import time
from typing import Iterator

from harness import Client
from meters import medians, seconds_to_run
from report import Figure
from rig import SLOTS, Rig, program, spooler, time_cli


def array_rate(client: Client, tasks: int) -> float:
    started = time.perf_counter()
    job = client.submit("--array", f"1-{tasks}", "--output", "/dev/null", "/bin/true")
    client.cli("wait", job, timeout=600)
    elapsed = time.perf_counter() - started
    assert client.job(job)["task_counts"]["succeeded"] == tasks
    return tasks / elapsed


def xargs_rate(client: Client, tasks: int) -> float:
    """The client lends its directory and its environment."""
    lines = client.work / "lines"
    lines.write_text("x\n" * tasks)
    command = [program("xargs"), f"-P{SLOTS}", "-n1", "-a", lines, "/bin/true"]
    return tasks / seconds_to_run(command, client.environment())


def array(rig: Rig) -> Iterator[Figure]:
    tasks = rig.size(10_000)
    with rig.agent() as agent:
        ours, xargs = medians(3, lambda: array_rate(agent, tasks),
                              lambda: xargs_rate(agent, tasks))
    yield Figure(f"Array of {tasks:,} /bin/true", ours, "/s", f"xargs -P{SLOTS}", xargs)


def run(rig: Rig) -> Iterator[Figure]:
    with rig.agent() as agent, spooler() as peer:
        ours, tsp = medians(rig.size(500), lambda: time_cli(agent, "run", "/bin/true"),
                            lambda: peer.time("-nf", "/bin/true"))
    yield Figure("capsched run /bin/true", ours * 1e3, "ms", "tsp -nf", tsp * 1e3)
