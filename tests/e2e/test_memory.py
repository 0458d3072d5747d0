"""Who gives way when the machine runs out of memory. These use a real sshd and logind."""

import contextlib
import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from harness import cgroups, systemctl, wait_until
from logins import Logins, output_of
from tasks import MIB, python, shell

pytestmark = pytest.mark.needs("memory-guarantee")

GUARANTEED, BORROWED = -997, 1000
SLICE = cgroups.TOP / "capsched.slice"
QUEUES = """
[queue research]
capacity = 90%
default-for = @research

[queue default]
"""
# With no reserve the agent evicts nothing for pressure, and every kill is the kernel's.
SMALL_NODE = "[node]\ncpus = 20\nmemory = 1G\nreserved-memory = 0\n"
TAKE = """
def take(mebibytes):
    return mmap.mmap(-1, mebibytes << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
"""


def hold(logins, user, count, mebibytes):
    """Starts processes that take their memory in turn, and waits until each has it or is dead."""
    return list(map(int, logins.run(user, shlex.join(python(f"""{TAKE}
pids = []
for _ in range({count}):
    reader, writer = os.pipe()
    pids.append(os.fork())
    if not pids[-1]:
        held = take({mebibytes})
        os.close(writer)
        signal.pause()
    os.close(writer)
    os.read(reader, 1)
print(*pids)
"""))).split()))


def score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


def scores(attempt):
    return {score(pid) for pid in Path(attempt["cgroup"], "cgroup.procs").read_text().split()}


def available():
    return int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024


def forget_kills():
    """Counting the earlier ones would not do, since new reports push them out of the buffer."""
    output_of("dmesg", "--clear")


def killed_by_kernel():
    return [int(pid) for pid in re.findall(r"Killed process (\d+)", output_of("dmesg"))]


@pytest.fixture
def logins(service):
    with Logins(service.directory) as shells:
        yield shells


@pytest.fixture
def ballast(tmp_path, afterwards):
    """Fills the machine with memory that is nobody's, until so much is left, and frees it again."""
    output_of("mount", "-t", "tmpfs", "-o", "size=200%", "ballast", tmp_path)
    afterwards.callback(output_of, "umount", tmp_path)

    @contextlib.contextmanager
    def leaving(mebibytes):
        with (tmp_path / "ballast").open("w") as file:
            os.unlink(file.name)
            os.posix_fallocate(file.fileno(), 0, available() - mebibytes * MIB)
            yield

    return leaving


def test_a_guaranteed_job_outlives_a_login_but_not_its_own_limit(service, alice, bob, logins,
                                                                 ballast, record_property):
    service.reload(SMALL_NODE + QUEUES)
    job = service.submit("--mem", "460M", *python(f"""{TAKE}
signal.signal(signal.SIGUSR1, lambda *_: take(100))
held = take(410)
print(flush=True)
signal.pause()
"""), user=alice)
    logins.run(bob, "echo")
    wait_until(lambda: service.output(job), "the job to take its memory")
    forget_kills()
    with ballast(230):
        pids = hold(logins, bob, 4, 100)

    killed = killed_by_kernel()
    record_property("killed_of_login", len(killed))
    assert set(killed) <= set(pids) and 1 <= len(killed) <= 2
    os.kill(service.wait_running(job)["pid"], signal.SIGUSR1)
    attempt = service.wait_ended(job)
    assert attempt["reason"] == "out-of-memory" and "needed more than" in attempt["message"]


def test_borrowed_tasks_go_first_and_then_whoever_is_furthest_over(service, alice, bob, logins,
                                                                   ballast, record_property):
    service.reload(SMALL_NODE + QUEUES)
    job = service.submit("--mem", "128M", "sleep", "1000", user=bob)
    borrowed = service.wait_running(job)["pid"]
    leaver = service.wait_running(service.submit("--mem", "9M", "sleep", "1000", user=alice))["pid"]
    [large] = hold(logins, alice, 1, 120)
    login_shell = logins.run(bob, "echo $$")
    small = hold(logins, bob, 20, 20)
    forget_kills()

    with ballast(200):
        wait_until(lambda: min(map(score, small)) > 0, "the scores to be raised")
        assert (score(large), score(login_shell)) == (0, 0)
        systemctl("stop", "capsched.service")
        assert set(map(score, small)) == {0}
    assert killed_by_kernel() == []

    systemctl("start", "capsched.service")
    # What leaves a guaranteed task loses its score, which also shows that the logins are known.
    assert score(leaver) == GUARANTEED
    session = Path(f"/proc/{large}/cgroup").read_text().strip().removeprefix("0::/")
    (cgroups.TOP / session / "cgroup.procs").write_text(str(leaver))
    wait_until(lambda: score(leaver) == 0, "the score to go")

    with ballast(-150):
        pass
    first, *others = killed_by_kernel()
    others = set(others) - {borrowed}  # the kernel names it again when it ends the whole task
    record_property("killed_of_login", len(others))
    assert first == borrowed
    assert set() < others < set(small)
    attempt = wait_until(lambda: (a := service.task(job)["attempts"][0]).get("reason") and a)
    assert attempt["reason"] == "node-pressure" and "ran out of memory" in attempt["message"]
    assert service.job(job)["state"] in ("waiting", "running")


def test_scores_follow_a_tasks_class_and_the_configuration(service, bob):
    service.reload(SMALL_NODE + QUEUES)
    tree = shell("cat /proc/self/oom_score_adj; sleep 1000 & sleep 1000 & wait")
    first, second = (service.submit("--mem", "64M", *tree, user=bob) for _ in range(2))
    assert [int(wait_until(lambda: service.output(job))) for job in (first, second)] == \
        [GUARANTEED, BORROWED]
    attempt = service.wait_running(second)
    service.restart()
    service.cli("cancel", first)
    wait_until(lambda: scores(attempt) == {GUARANTEED}, "the promotion")
    service.reload(SMALL_NODE + QUEUES.replace("90%", "99%"))
    wait_until(lambda: scores(attempt) == {BORROWED}, "the demotion")
    service.reload(SMALL_NODE + "outside-use = no\n" + QUEUES)
    wait_until(lambda: scores(attempt) == {0}, "the scores to go")


def test_a_guaranteed_task_keeps_its_page_cache_unless_the_admin_says(service, alice, ballast,
                                                                      afterwards, record_property):
    service.reload(SMALL_NODE + QUEUES)
    job = service.submit("--mem", "150M", *shell(
        "truncate -s 100M data && dd if=data of=/dev/null bs=1M status=none; echo; sleep 1000"),
        user=alice)
    stat = Path(service.wait_running(job)["cgroup"], "memory.stat")

    def protected():
        return [int((unit / "memory.low").read_text()) // MIB
                for unit in (SLICE, SLICE / "capsched-tasks.service")]

    def kept_after_streaming():
        output_of(*shell(f"cd {service.work} && truncate -s 1G stream && "
                         "dd if=stream of=/dev/null bs=1M status=none && rm stream"))
        return int(re.search(r"^file (\d+)", stat.read_text(), re.M)[1]) // MIB

    wait_until(lambda: service.output(job) and min(protected()) >= 150, "the protection")
    assert protected()[1] < 250
    # A tenth of the machine is never protected, so that much must be left beside the booking.
    with ballast(600):
        kept = kept_after_streaming()
        record_property("kept_mib", kept)
        assert kept >= 95, f"with {protected()} MiB protected"

        afterwards.callback(systemctl, "revert", "capsched.slice")
        systemctl("set-property", "capsched.slice", "MemoryLow=1M")
        kept = kept_after_streaming()
        record_property("kept_unprotected_mib", kept)
        assert kept < 80

    service.submit("--mem", "300M", "sleep", "1000", user=alice)
    wait_until(lambda: protected()[1] >= 450, "the protection to follow the bookings")
    assert protected()[0] == 1
    systemctl("stop", "capsched.service")
    assert protected() == [1, 0]
