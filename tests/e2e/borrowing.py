"""What the tests of suspension, paging out and growth share."""

import signal
from typing import Optional

import pytest

from harness import Agent, Client, wait_until
from tasks import python

FOREVER = ("sleep", "1000")


def until_told(mebibytes: int, name: str = "go") -> tuple[str, ...]:
    """Takes that much memory, and prints a checksum of it then, and again once the file exists."""
    return python(
        "import zlib\n"
        "def say():\n"
        "    total = 0\n"
        "    for block in held: total = zlib.crc32(block, total)\n"
        "    print(total, flush=True)\n"
        f"held = [os.urandom(64) * (1 << 14) for _ in range({mebibytes})]\n"
        f"say()\nwhile not os.path.exists('{name}'): time.sleep(0.05)\nsay()")


def wait_holding(client: Client, job: int) -> None:
    wait_until(lambda: client.output(job), f"job {job} to hold its memory")


def assert_unharmed(client: Client, job: int) -> dict:
    """For a job of until_told() that has been told. Returns its only attempt."""
    client.wait_ended(job)
    attempts = client.task(job)["attempts"]
    assert [(each["reason"], each["exit_code"]) for each in attempts] == [("exited", 0)], attempts
    before, after = client.output(job).splitlines()[:2]
    assert int(before) == int(after)
    return attempts[0]


def reasons_of(client: Client, job: int) -> list[Optional[str]]:
    return [each["reason"] for each in client.task(job)["attempts"]]


def why(client: Client, job: int) -> str:
    return " ".join(client.call("Why", id=job)["sentences"])


def require_crash_points(agent: Agent) -> None:
    if b"CAPSCHED_CRASH_AT" not in agent.programs.capschedd.read_bytes():
        pytest.skip("needs a build with crash points, as make test's is")


def crash_at_each(agent: Agent, *points: str) -> None:
    """Has each agent in turn die at the next point, and then starts one that lives."""
    for point in points:
        agent.launch({"CAPSCHED_CRASH_AT": point})
        assert agent.wait_exit() == -signal.SIGKILL, point
    agent.start()
