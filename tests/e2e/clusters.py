"""What the tests of clusters share."""

import contextlib
from pathlib import Path
from typing import Optional

from harness import Cluster, Node, VarlinkError, scaled, wait_until

LOST_AFTER = scaled(6)


def config(queues: str = "", cpus: int = 1, cluster: str = "") -> str:
    return (f"[node]\ncpus = {cpus}\nmemory = 2G\n"
            f"[cluster]\nlost-after = {LOST_AFTER:g}s\n{cluster}\n{queues}")


def nodes_of(node: Node) -> dict[str, dict]:
    """Empty while it has no leader to ask."""
    with contextlib.suppress(VarlinkError):
        return {each["name"]: each for each in node.call("ListNodes")["nodes"]}
    return {}


def wait_node_state(asked: Node, name: str, state: str) -> dict:
    def reached() -> Optional[dict]:
        record = nodes_of(asked).get(name)
        return record if record and record["state"] == state else None

    return wait_until(reached, f"{name} to be {state}")


def wait_all_active(cluster: Cluster) -> None:
    for node in cluster.nodes:
        wait_node_state(node, node.name, "active")


def leader_of(cluster: Cluster, asked: Optional[Node] = None) -> Node:
    listed = wait_until(lambda: nodes_of(asked or cluster.nodes[0]), "a leader to answer")
    return cluster.node(next(name for name, each in listed.items() if each["leader"]))


def followers_of(cluster: Cluster) -> list[Node]:
    leader = leader_of(cluster)
    return [node for node in cluster.nodes if node is not leader]


def submit_to(cluster: Cluster, target: Node, *arguments: object) -> int:
    """Runs a job on that node, by draining the others until it has started."""
    others = [node.name for node in cluster.nodes if node is not target]
    for name in others:
        target.cli("drain", name)
    job = target.submit(*arguments)
    wait_until(lambda: target.task(job)["attempts"], f"job {job} to start")
    for name in others:
        target.cli("undrain", name)
    return job


def attempts_of(node: Node, job: int, index: Optional[int] = None) -> list[tuple[str, str]]:
    return [(each["node"], each["reason"]) for each in node.task(job, index)["attempts"]]


class Pulse:
    """A file to which each attempt of a task appends its number, many times a second."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.command = ("sh", "-c",
                        f"while :; do echo $CAPSCHED_ATTEMPT >>{path}; sleep 0.03; done")

    def beats(self) -> list[int]:
        return list(map(int, self.path.read_text().split())) if self.path.exists() else []

    def wait_beating(self, attempt: int, count: int = 5) -> None:
        before = self.beats().count(attempt)
        wait_until(lambda: self.beats().count(attempt) >= before + count,
                   f"attempt {attempt} to run")

    def assert_no_overlap(self) -> None:
        beats = self.beats()
        assert beats == sorted(beats), "an attempt ran after the next one had started"
