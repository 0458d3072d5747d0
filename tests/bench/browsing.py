"""What the page of `capsched web` costs beside a long backlog and history."""

import contextlib
import itertools
import statistics
import threading
import time
from typing import Iterator

from harness import Agent
from meters import MIB
from pages import Web
from reclaiming import (DEADLINE_SECONDS, SMALL_TASKS, SPIN_UNTIL_KILLED, claim_guarantee,
                        wait_all_spinning)
from report import Figure
from rig import SLOTS, Rig
from storing import load

PAGES = 50
REPEATS = 5
DAY = 86400
# The backlog waits at the ceiling of `default`, so the other two queues share the rest.
CONFIG = (f"[node]\ncpus = {2 * SLOTS}\nmemory = 4G\n"
          f"[defaults]\nreclaim-within = {DEADLINE_SECONDS}s\n"
          "[queue default]\ncapacity = 50%\nmax-capacity = 50%\n"
          "[queue owner]\ncapacity = 25%\n[queue borrower]\ncapacity = 25%\n")

Requests = list[tuple[str, float]]


def views(ended: int, last: int) -> dict[str, Requests]:
    """The paths that each asks for, and the seconds after which the page asks again."""
    def jobs(query: str) -> Requests:
        return [(f"api/jobs?all=1&{query}", 3), ("api/now", 60)]

    def history(seconds: int) -> Requests:
        return [(f"api/history?seconds={seconds}", 60 if seconds > 3600 else 10),
                (f"api/usage?seconds={seconds}", seconds / 120)]

    own: dict[str, Requests] = {
        "Now": [("api/now", 2)],
        "Jobs, the newest": jobs("order=id&descending=1"),
        "Jobs, by name": jobs("order=name"),
        "Jobs, a rare name, by start": jobs("order=started&search=sweep-4999"),
        "An ended job": [(f"api/job?id={ended // 2}", 2)],
        "A waiting job": [(f"api/job?id={last}", 2)],
        "History of an hour": history(3600),
        "History of a week": history(7 * DAY),
        "History of 90 days": history(90 * DAY),
    }
    return {name: [("api/health", 2), *requests] for name, requests in own.items()}


@contextlib.contextmanager
def serving(agent: Agent) -> Iterator[Web]:
    """A new server, which has kept no answer."""
    server = Web(agent)
    try:
        yield server
    finally:
        server.stop()


class Poller(threading.Thread):
    """Makes one of a page's requests, and repeats it until the page is closed."""

    def __init__(self, server: Web, path: str, period: float, closed: threading.Event) -> None:
        super().__init__(daemon=True)
        self._server, self._path, self._period, self._closed = server, path, period, closed
        self._has_succeeded = False
        self.start()

    def run(self) -> None:
        while True:
            reply = self._server.request(self._path)
            assert reply.status == 200, reply.text
            if self._closed.wait(self._period):
                self._has_succeeded = True
                return

    def finish(self) -> None:
        self.join()
        assert self._has_succeeded, f"A request for {self._path} failed"


@contextlib.contextmanager
def open_pages(server: Web, pages: list[Requests]) -> Iterator[None]:
    """Leaving waits for each request to have been answered at least once."""
    closed = threading.Event()
    pollers = [Poller(server, path, period, closed) for page in pages for path, period in page]
    try:
        yield
    finally:
        closed.set()
    for poller in pollers:
        poller.finish()


def seconds_to_load(agent: Agent, requests: Requests) -> float:
    with serving(agent) as server:
        started = time.perf_counter()
        with open_pages(server, [requests]):
            pass
        return time.perf_counter() - started


def web(rig: Rig) -> Iterator[Figure]:
    ended, waiting = rig.size(1_000_000), rig.size(100_000)
    state = f"{waiting:,} waiting and {ended:,} ended"
    small = {"resources": {"cpus": SLOTS / SMALL_TASKS, "memory": 16 * MIB}}
    each_view = views(ended, ended + 1 + waiting)
    margins: list[tuple[float, float]] = []
    with rig.agent(CONFIG) as agent:
        load(agent, ended, waiting, "--spread")
        for name, requests in each_view.items():
            seconds = statistics.median(seconds_to_load(agent, requests) for _ in range(REPEATS))
            yield Figure(f"The page's data: {name}, {state}", seconds * 1e3, "ms")

        borrower = agent.submit_raw(*SPIN_UNTIL_KILLED, queue="borrower", output="/dev/null",
                                    array={"first": 1, "last": SMALL_TASKS}, **small)
        pages = list(itertools.islice(itertools.cycle(each_view.values()), PAGES))
        with serving(agent) as server, open_pages(server, pages):
            while len(margins) < rig.size(1000):
                wait_all_spinning(agent, borrower)
                margins += claim_guarantee(agent, small)
    yield Figure(f"Deadlines of 1 s missed in {len(margins):,} reclaims, with {PAGES} pages open",
                 sum(min(pair) < 0 for pair in margins))
    recorded, printed = (min(column) for column in zip(*margins))
    yield Figure("Least margin to those deadlines, by the task's clock", printed * 1e3, "ms",
                 "by the agent's", recorded * 1e3)
