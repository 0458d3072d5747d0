"""How fast tasks start and end."""

import time
from pathlib import Path
from typing import Iterator

from harness import Client
from meters import medians, seconds_to_run
from report import Figure
from rig import SLOTS, Rig, program, spooler, time_cli

ARRAY_REPEATS = 5
# GNU parallel gets fewer tasks, to keep the run short.
PARALLEL_DIVISOR = 5
NO_ARGUMENT = {"xargs": "-I{}", "parallel": "-n0"}
CGROUPS = Path("/sys/fs/cgroup")


def array_rate(client: Client, tasks: int) -> float:
    started = time.perf_counter()
    job = client.submit("--array", f"1-{tasks}", "--output", "/dev/null", "/bin/true")
    client.cli("wait", job, timeout=600)
    elapsed = time.perf_counter() - started
    assert client.job(job)["task_counts"]["succeeded"] == tasks
    return tasks / elapsed


def peer_rate(client: Client, name: str, tasks: int) -> float:
    """Of xargs or parallel. The client lends its directory and its environment. The command gets
    no argument, since with one it would load the locale, which our tasks do not."""
    lines = client.work / "lines"
    lines.write_text("x\n" * tasks)
    command = [program(name), f"-P{SLOTS}", NO_ARGUMENT[name], "-a", lines, "/bin/true"]
    return tasks / seconds_to_run(command, client.environment())


def queue_cgroups(client: Client) -> list[Path]:
    """The parents of a task's own cgroups, one in each hierarchy where it gets one."""
    job = client.submit("cat", "/proc/self/cgroup")
    client.cli("wait", job)
    parents = []
    for line in client.output(job).splitlines():
        _, controllers, group = line.split(":", 2)
        mount = CGROUPS / (controllers or "unified")
        if group.endswith(f"/{job}.0.1"):
            parents.append(Path(f"{mount if mount.is_dir() else CGROUPS}{group}").parent)
    return parents


def bare_command(client: Client, build: Path, tasks: int) -> list[object]:
    return [build / "tests/bench/bare-launcher", tasks, min(SLOTS, tasks), *queue_cgroups(client)]


def compare_arrays(client: Client, build: Path, tasks: int, where: str = "") -> Iterator[Figure]:
    bare = bare_command(client, build, tasks)
    ours, xargs, parallel, limit = medians(
        ARRAY_REPEATS, lambda: array_rate(client, tasks), lambda: peer_rate(client, "xargs", tasks),
        lambda: peer_rate(client, "parallel", tasks // PARALLEL_DIVISOR),
        lambda: tasks / seconds_to_run(bare, client.environment()))
    measure = f"Array of {tasks:,} /bin/true{where}"
    yield Figure(measure, ours, "/s", f"xargs -P{SLOTS}", xargs)
    yield Figure(measure, ours, "/s", "GNU parallel", parallel)
    yield Figure("- A program that only gives each its cgroups", limit, "/s",
                 f"xargs -P{SLOTS}", xargs)


def array(rig: Rig) -> Iterator[Figure]:
    with rig.agent() as agent:
        yield from compare_arrays(agent, rig.build, rig.size(10_000))


def run(rig: Rig) -> Iterator[Figure]:
    with rig.agent() as agent, spooler() as peer:
        bare = bare_command(agent, rig.build, 1)
        ours, tsp, contained, uncontained = medians(
            rig.size(500), lambda: time_cli(agent, "run", "/bin/true"),
            lambda: peer.time("-nf", "/bin/true"),
            lambda: seconds_to_run(bare, agent.environment()),
            lambda: seconds_to_run(bare[:3], agent.environment()))
    yield Figure("capsched run /bin/true", ours * 1e3, "ms", "tsp -nf", tsp * 1e3)
    yield Figure("- tsp, and what cgroups add to a bare launch",
                 (tsp + contained - uncontained) * 1e3, "ms", "tsp -nf", tsp * 1e3)
