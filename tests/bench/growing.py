"""Whether commands cost more than in proportion to their work."""

import contextlib
import json
import statistics
import subprocess
import threading
import time
from typing import Any, Callable, Iterator

from harness import Agent
from meters import KIB, cpu_seconds, medians, percentile
from pipeline import submit_many
from report import Figure
from rig import NODE, SLOTS, Rig, fill_node, program, time_cli
from storing import restart_seconds

SUBMIT_PAUSE_SECONDS = 0.05


def list_jobs(agent: Agent, goes_on: Callable[[], bool] = lambda: True) -> None:
    """Decodes only each page's `next_id`, so that the client takes no CPU from the agent."""
    first_id = 0
    with agent.connect() as connection:
        connection.socket.settimeout(600)
        while first_id is not None and goes_on():
            connection.send("ListJobs", {"first_id": first_id})
            end = b""
            while not end.endswith(b"\0"):
                chunk = connection.socket.recv(1 << 20)
                if not chunk:
                    raise ConnectionError("The agent closed the connection")
                end = (end + chunk[-100:])[-100:]
            first_id = json.loads(end.partition(b'"next_id":')[2].rstrip(b"}\0"))


def listing_cpu_seconds(agent: Agent) -> float:
    before = cpu_seconds([agent.pid])
    list_jobs(agent)
    return cpu_seconds([agent.pid]) - before


def listing(rig: Rig) -> Iterator[Figure]:
    many, few = rig.size(300_000), rig.size(30_000)
    with rig.agent() as large, rig.agent() as small:
        for agent, count in ((large, many), (small, few)):
            fill_node(agent)
            submit_many(agent, count)
        # The short listing is repeated before and after, so that drift hits both alike.
        short = [listing_cpu_seconds(small) for _ in range(2)]
        long = listing_cpu_seconds(large)
        short += [listing_cpu_seconds(small) for _ in range(2)]
    yield Figure(f"The agent's CPU time to list {many:,} waiting jobs", long, "s", f"{few:,}",
                 statistics.mean(short))


def peak_megabytes(agent: Agent, *arguments: object) -> float:
    """GNU time starts it, since a child's peak begins as its parent's size."""
    report = agent.cli("--format=%M", agent.programs.capsched, *arguments, program=program("time"),
                       stdout=subprocess.DEVNULL, timeout=600).stderr
    return int(report) * KIB / 1e6


def printing(rig: Rig) -> Iterator[Figure]:
    jobs, tasks = rig.size(100_000), rig.size(200_000)
    with rig.agent() as agent:
        fill_node(agent)
        array = agent.submit("--array", f"1-{tasks}", "/bin/true")
        for verb in (["history"], ["history", "--json"], ["show", "--json", str(array)]):
            yield Figure(f"Memory of {' '.join(verb[:2])}, one waiting array of {tasks:,}",
                         peak_megabytes(agent, *verb), "MB")
        submit_many(agent, jobs)
        for verb in (["jobs"], ["jobs", "--json"]):
            yield Figure(f"Memory of {' '.join(verb)}, {jobs:,} waiting jobs",
                         peak_megabytes(agent, *verb), "MB")


def change_alternate_tasks(agent: Agent, verb: str, count: int) -> float:
    job = agent.submit("--array", f"1-{count}", "/bin/true")
    if verb == "release":
        agent.cli("hold", job)
    seconds = time_cli(agent, verb, f"{job}.1-{count}:2")
    assert agent.call("GetJob", id=job, max_tasks=0)["job"]["task_counts"]["waiting"] == count // 2
    agent.cli("cancel", job)
    return seconds


def alternate(rig: Rig) -> Iterator[Figure]:
    many, few = rig.size(20_000), rig.size(2000)
    with rig.agent() as agent:
        fill_node(agent)
        for verb in ("cancel", "hold", "release"):
            long, short = medians(3, lambda: change_alternate_tasks(agent, verb, many),
                                  lambda: change_alternate_tasks(agent, verb, few))
            yield Figure(f"{verb} of every second task of {many:,}", long * 1e3, "ms",
                         f"of {few:,}", short * 1e3)


def submit_all(agent: Agent, jobs: list[dict[str, Any]]) -> list[int]:
    """Over one pipelined connection. Each is /bin/true with these parameters."""
    plain = {"command": ["/bin/true"], "directory": str(agent.work), "environment": [],
             "output": "/dev/null"}
    with agent.connect() as connection:
        connection.socket.settimeout(600)

        def send_all() -> None:
            for job in jobs:
                connection.send("Submit", {**plain, **job})

        sender = threading.Thread(target=send_all, daemon=True)
        sender.start()
        ids = [connection.receive()["parameters"]["id"] for _ in jobs]
        sender.join()
    return ids


def run_dependents(agent: Agent, count: int, is_chain: bool) -> tuple[float, float]:
    """Returns the seconds to submit them, and then to run them. Each books the whole node, so
    they run one at a time whatever they wait for."""
    first = agent.submit("--hold", "/bin/true")
    started = time.perf_counter()
    ids = submit_all(agent, [{"after": [first + position * is_chain], "resources": {"cpus": SLOTS}}
                             for position in range(count)])
    submitted = time.perf_counter()
    assert ids == list(range(first + 1, first + 1 + count))
    agent.call("Release", id=first)
    last = agent.wait_ended(ids[-1], timeout=600)
    assert last and last["exit_code"] == 0
    return submitted - started, time.perf_counter() - submitted


def chain(rig: Rig) -> Iterator[Figure]:
    count = rig.size(10_000)
    with rig.agent() as agent:
        chained, fanned = run_dependents(agent, count, True), run_dependents(agent, count, False)
    for step, ours, other in zip(("Submitting", "Running"), chained, fanned):
        yield Figure(f"{step} a chain of {count:,} --after jobs", ours, "s", "all after one", other)


def queues(rig: Rig) -> Iterator[Figure]:
    count = rig.size(10_000)
    sections = "".join(f"[queue q{number}]\ncapacity = 0.01%\n" for number in range(count))
    with rig.agent(NODE + sections) as agent:
        agent.wait_running(agent.submit("--queue", "q0", "--cpus", SLOTS, "sleep", "infinity"))
        ids = submit_all(agent, [{"queue": f"q{number}"} for number in range(count)])
        seconds = statistics.median(restart_seconds(agent, ids[-1]) for _ in range(3))
    yield Figure(f"Restart to serving, {count:,} queues with a waiting job each", seconds, "s")


@contextlib.contextmanager
def listing_clients(agent: Agent, count: int) -> Iterator[None]:
    stopping = threading.Event()
    failures: list[Exception] = []

    def list_until_stopped() -> None:
        try:
            while not stopping.is_set():
                list_jobs(agent, lambda: not stopping.is_set())
        except (OSError, ValueError) as error:
            failures.append(error)

    clients = [threading.Thread(target=list_until_stopped, daemon=True) for _ in range(count)]
    for client in clients:
        client.start()
    try:
        yield
    finally:
        stopping.set()
        for client in clients:
            client.join()
    assert not failures, failures


def submit_seconds(agent: Agent, count: int) -> list[float]:
    def paused_submit() -> float:
        time.sleep(SUBMIT_PAUSE_SECONDS)
        return time_cli(agent, "submit", "/bin/true")

    return [paused_submit() for _ in range(count)]


def crowd(rig: Rig) -> Iterator[Figure]:
    jobs, clients, repeats = rig.size(20_000), 100, rig.size(50)
    with rig.agent() as agent:
        fill_node(agent)
        submit_many(agent, jobs)
        alone = submit_seconds(agent, repeats)
        with listing_clients(agent, clients):
            beside = submit_seconds(agent, repeats)
    measure = f"submit beside {clients} clients that list {jobs:,} jobs"
    for name, percent in (("slowest", 100), ("median", 50)):
        yield Figure(f"{measure}, {name} of {repeats}", percentile(beside, percent) * 1e3, "ms",
                     "alone", percentile(alone, percent) * 1e3)
