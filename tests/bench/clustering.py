"""How fast tasks go through etcd."""

import contextlib
import dataclasses
import statistics
import tempfile
import time
from pathlib import Path
from typing import Iterator

from harness import Client, Cluster, Etcd, Node
from harness.machine import Programs
from launching import array_rate
from meters import cpu_seconds, medians
from report import Figure
from rig import SLOTS, Rig, time_cli

MEMBERS = 3
CANDIDATES = 3


def node_config(slots: int, may_lead: bool) -> str:
    return (f"[node]\ncpus = {slots}\nmemory = 4G\n"
            f"[cluster]\nmay-lead = {'yes' if may_lead else 'no'}\n")


@contextlib.contextmanager
def running_cluster(rig: Rig, nodes: int, slots: int, copies: int = CANDIDATES,
                    simulated: bool = False) -> Iterator[Cluster]:
    """A simulated agent is the real one, on a node whose tasks end as soon as they start."""
    with contextlib.ExitStack() as afterwards:
        directory = afterwards.enter_context(tempfile.TemporaryDirectory(prefix="capsched-bench-"))
        programs = Programs.copied(rig.build, Path(directory))
        if simulated:
            programs = dataclasses.replace(programs,
                                           capschedd=rig.build / "tests/bench/simulated-agent")
        etcd = afterwards.enter_context(contextlib.closing(Etcd(MEMBERS)))
        etcd.start()

        def adopt(node: Client) -> None:
            afterwards.callback(node.close)

        cluster = Cluster(programs, etcd, None, "", adopt)
        for number in range(nodes):
            cluster.add_node(node_config(slots, number < copies))
        cluster.wait_formed()
        yield cluster


def split(cluster: Cluster) -> tuple[Node, list[Node]]:
    """The leader, and the others."""
    (name,) = (each["name"] for each in cluster.nodes[0].json("nodes") if each["leader"])
    return cluster.node(name), [node for node in cluster.nodes if node.name != name]


def rate_and_costs(cluster: Cluster, tasks: int, what: str, beside: float) -> Iterator[Figure]:
    leader, others = split(cluster)
    parts = {"etcd": [member.process.pid for member in cluster.etcd.members if member.process],
             "the leader": [leader.pid], "the other agents": [node.pid for node in others]}
    before = {name: cpu_seconds(pids) for name, pids in parts.items()}
    rates = [array_rate(others[0], tasks) for _ in range(3)]
    yield Figure(f"Array of {tasks:,}, {what}", statistics.median(rates), "/s",
                 "one machine", beside)
    for name, pids in parts.items():
        yield Figure(f"- CPU time for each task, in {name}",
                     (cpu_seconds(pids) - before[name]) / (len(rates) * tasks) * 1e3, "ms")


def seconds_to_succeed(cluster: Cluster) -> float:
    """From killing the leader until a task that was submitted then has started."""
    leader, others = split(cluster)
    leader.kill()
    killed = time.time()
    job = others[0].submit("true")
    started = others[0].wait_state(job, "running", "succeeded", timeout=90)["started"]
    leader.start()
    return started - killed


def cluster(rig: Rig) -> Iterator[Figure]:
    tasks = rig.size(5_000)
    with rig.agent() as alone:
        one_machine = array_rate(alone, tasks)
        for slots in (SLOTS, 16):
            with running_cluster(rig, 3, slots) as three:
                yield from rate_and_costs(three, tasks, f"3 agents of {slots} slots", one_machine)
        with running_cluster(rig, 3, 2) as three:
            node = split(three)[1][0]
            for words in (["submit", "-o", "/dev/null"], ["run"]):
                ours, theirs = medians(rig.size(200),
                                       lambda: time_cli(node, *words, "/bin/true"),
                                       lambda: time_cli(alone, *words, "/bin/true"))
                yield Figure(f"capsched {words[0]} /bin/true, in a cluster", ours * 1e3, "ms",
                             "one machine", theirs * 1e3)
            yield Figure("From the leader's death to a new task's start, worst of 3",
                         max(seconds_to_succeed(three) for _ in range(3)), "s")


def hundred(rig: Rig) -> Iterator[Figure]:
    tasks, nodes = rig.size(10_000), max(rig.size(100), CANDIDATES)
    with rig.agent() as alone:
        one_machine = array_rate(alone, tasks // 2)
    for copies in (CANDIDATES, nodes):
        with running_cluster(rig, nodes, 16, copies, simulated=True) as many:
            yield from rate_and_costs(
                many, tasks, f"{nodes} simulated agents of 16 slots, {copies} may lead",
                one_machine)
