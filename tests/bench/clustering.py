"""How fast tasks go through etcd."""

import contextlib
import dataclasses
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator

from harness import Client, Cluster, Etcd, Node
from harness.machine import Programs
from launching import array_rate
from meters import cpu_seconds, medians
from played_nodes import PlayedNodes
from report import Figure
from rig import SLOTS, Rig, time_cli

MEMBERS = 3
CANDIDATES = 3
MANY_SLOTS = 16


def node_config(slots: int, may_lead: bool) -> str:
    return (f"[node]\ncpus = {slots}\nmemory = 4G\n"
            f"[cluster]\nmay-lead = {'yes' if may_lead else 'no'}\n")


@contextlib.contextmanager
def running_cluster(rig: Rig, nodes: int, slots: int, copies: int = CANDIDATES,
                    simulated: bool = False, members: int = MEMBERS) -> Iterator[Cluster]:
    """A simulated agent is the real one, on a node whose tasks end as soon as they start."""
    with contextlib.ExitStack() as afterwards:
        directory = afterwards.enter_context(tempfile.TemporaryDirectory(prefix="capsched-bench-"))
        programs = Programs.copied(rig.build, Path(directory))
        if simulated:
            programs = dataclasses.replace(programs,
                                           capschedd=rig.build / "tests/bench/simulated-agent")
        etcd = afterwards.enter_context(contextlib.closing(Etcd(members)))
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


def rate_and_costs(cluster: Cluster, alone: Client, tasks: int, what: str,
                   repeats: int = 3) -> Iterator[Figure]:
    leader, others = split(cluster)
    parts = {"etcd": [member.process.pid for member in cluster.etcd.members if member.process],
             "the leader": [leader.pid], "the other agents": [node.pid for node in others]}
    seconds = dict.fromkeys(parts, 0.0)

    def cluster_rate() -> float:
        before = {name: cpu_seconds(pids) for name, pids in parts.items()}
        rate = array_rate(others[0], tasks)
        for name, pids in parts.items():
            seconds[name] += cpu_seconds(pids) - before[name]
        return rate

    revision = cluster.etcd.revision()
    ours, theirs = medians(repeats, cluster_rate, lambda: array_rate(alone, tasks))
    yield Figure(f"Array of {tasks:,}, {what}", ours, "/s", "one machine", theirs)
    yield Figure("- Transactions for each task",
                 (cluster.etcd.revision() - revision) / (repeats * tasks))
    for name in parts:
        yield Figure(f"- CPU time for each task, in {name}",
                     seconds[name] / (repeats * tasks) * 1e3, "ms")


def seconds_to_succeed(cluster: Cluster) -> float:
    """From killing the leader until a task that was submitted then has started."""
    leader, others = split(cluster)
    leader.kill()
    killed = time.time()
    job = others[0].submit("true")
    started = others[0].wait_state(job, "running", "succeeded", timeout=90)["started"]
    leader.start()
    return started - killed


def command_times(node: Node, alone: Client, repeats: int) -> Iterator[Figure]:
    for words in (["submit", "-o", "/dev/null"], ["run"]):
        ours, theirs = medians(repeats, lambda: time_cli(node, *words, "/bin/true"),
                               lambda: time_cli(alone, *words, "/bin/true"))
        yield Figure(f"capsched {words[0]} /bin/true, in a cluster", ours * 1e3, "ms",
                     "one machine", theirs * 1e3)


def cluster(rig: Rig) -> Iterator[Figure]:
    tasks = rig.size(1_500)
    with rig.agent() as alone:
        with running_cluster(rig, 3, SLOTS) as three:
            yield from rate_and_costs(three, alone, tasks, f"3 agents of {SLOTS} slots")
            yield from command_times(split(three)[1][0], alone, rig.size(100))
            yield Figure("From the leader's death to a new task's start, worst of 3",
                         max(seconds_to_succeed(three) for _ in range(3)), "s")
        with running_cluster(rig, 3, SLOTS, members=1) as three:
            yield from rate_and_costs(three, alone, tasks,
                                      f"3 agents of {SLOTS} slots, one member of etcd")
        with running_cluster(rig, 3, MANY_SLOTS) as three:
            yield from rate_and_costs(three, alone, tasks, f"3 agents of {MANY_SLOTS} slots")


@contextlib.contextmanager
def full_cluster(rig: Rig, nodes: int) -> Iterator[Callable[[int, int], float]]:
    """Gives a function that turns tasks over, and returns the leader's CPU seconds for each."""
    with running_cluster(rig, 1, MANY_SLOTS, simulated=True, members=1) as one:
        (leader,) = one.nodes
        with contextlib.closing(PlayedNodes(one.etcd.members[0], leader, nodes - 1)) as played:
            job = leader.submit("--array", "1-100000", "--output", "/dev/null", "sleep")
            played.take_orders((nodes - 1) * MANY_SLOTS)
            ended = 0

            def turn_over(reports: int, tasks_in_each: int) -> float:
                nonlocal ended
                before = cpu_seconds([leader.pid])
                for _ in range(reports):
                    played.end_tasks(tasks_in_each)
                ended += reports * tasks_in_each
                return (cpu_seconds([leader.pid]) - before) / (reports * tasks_in_each)

            yield turn_over
            assert leader.job(job)["task_counts"]["succeeded"] == ended


def leader_costs(rig: Rig) -> Iterator[Figure]:
    few, many = rig.size(100), rig.size(1_000)
    with full_cluster(rig, few) as small, full_cluster(rig, many) as large:
        for tasks, reports in ((1, rig.size(200)), (MANY_SLOTS, rig.size(40))):
            ours, theirs = medians(5, lambda: large(reports, tasks), lambda: small(reports, tasks))
            yield Figure(f"The leader's CPU time for each task, {many:,} nodes that end {tasks} "
                         "at a time", ours * 1e3, "ms", f"{few} nodes", theirs * 1e3)


def hundred(rig: Rig) -> Iterator[Figure]:
    tasks, nodes = rig.size(5_000), max(rig.size(100), CANDIDATES)
    with rig.agent() as alone:
        for copies in (CANDIDATES, nodes):
            with running_cluster(rig, nodes, MANY_SLOTS, copies, simulated=True) as many:
                yield from rate_and_costs(
                    many, alone, tasks,
                    f"{nodes} simulated agents of {MANY_SLOTS} slots, {copies} may lead", repeats=1)
    yield from leader_costs(rig)
